import json
import re
from pathlib import Path

import httpx
import numpy as np
import pytest
import yaml

from fourview.models.scoring import make_result
from fourview.result import BreastScore, Selection
from fourview_gateway.monitoring.metrics import Metrics
from tests.support.archives import Archive
from tests.support.commands import background, peer, run, wait_for
from tests.support.phantoms import exam
from tests.support.ports import free_port
from tests.support.service import Service

ROOT = Path(__file__).parents[2]
MONITORING = ROOT / "deploy/monitoring"
RULES = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]


def test_every_alert_has_a_unit_test_and_a_runbook_line():
    run("promtool", "test", "rules", MONITORING / "alerts_test.yml")
    for file in (MONITORING / "alerts_test.yml", ROOT / "docs/monitoring.md"):
        assert [rule["alert"] for rule in RULES if rule["alert"] not in file.read_text()] == []


def test_prometheus_scrapes_both_and_every_query_finds_its_metrics(repository, tmp_path):
    token, port = "a-token-of-some-length", free_port()
    with (
        Archive() as archive,
        Service(tmp_path, repository, destinations=[archive.address], http_token=token) as service,
    ):
        service.send(*exam().values())
        archive.wait()
        (tmp_path / "token").write_text(token)
        config = (ROOT / "deploy/compose/prometheus.yml").read_text()
        for shipped, here in {
            "gateway:8080": f"127.0.0.1:{service.settings.http_port}",
            "triton:8002": f"127.0.0.1:{service.settings.triton_metrics_port}",
            "/run/secrets/token": tmp_path / "token",
            "alerts.yml": MONITORING / "alerts.yml",
            "15s": "1s",
        }.items():
            config = config.replace(shipped, str(here))
        (tmp_path / "prometheus.yml").write_text(config)
        options = [f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data"]
        with background([peer("prometheus"), *options, f"--web.listen-address=127.0.0.1:{port}"], port):

            def query(expression):
                response = httpx.get(
                    f"http://127.0.0.1:{port}/api/v1/query", params={"query": expression}, trust_env=False
                )
                return response.json()["data"]["result"] if response.status_code != 503 else []

            wait_for(lambda: len(query("sum_over_time(up[1m]) >= 2")) == 2)
            panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
            assert [panel["title"] for panel in panels if not query(panel["targets"][0]["expr"])] == []
            for rule in RULES:
                assert all(query(name) for name in re.findall(r"fourview_\w+", rule["expr"])), rule["alert"]
        exposed = service.http.get("/metrics", auth=("", token)).text
        run("promtool", "check", "metrics", input=exposed)


@pytest.mark.parametrize(("shift", "fires"), [(0, False), (1, True), (-1, True)])
def test_shifted_scores_fire_the_drift_alert(engine, tmp_path, shift, fires):
    def draw(count, shift):
        return 1 / (1 + np.exp(-random.normal(shift - 2, 1, count)))

    random, metrics = np.random.default_rng(0), Metrics()
    card = engine.cards["fvnet"].model_copy(
        update={"score_percentiles": np.percentile(draw(200, 0), range(101)).tolist()}
    )
    for pair in draw(400, shift).reshape(-1, 2):
        breasts = {
            s: BreastScore(score=v, model="fvnet", percentile=card.percentile(v))
            for s, v in zip("LR", pair, strict=True)
        }
        metrics.count_result(make_result(Selection(study_uid=""), breasts, False), 0)

    names = ("fourview_score_drift_ratio", "fourview_score_drift_breasts")
    series = [
        {"series": n, "values": f"{metrics.registry.get_sample_value(n, {'model': 'fvnet'})}x20"}
        for n in names
    ]
    rule = next(rule for rule in RULES if rule["alert"] == "FourviewScoreDrift")
    expected = [{"exp_labels": rule["labels"], "exp_annotations": rule["annotations"]}] * fires
    case = {
        "input_series": series,
        "alert_rule_test": [{"eval_time": "10m", "alertname": rule["alert"], "exp_alerts": expected}],
    }
    (tmp_path / "test.yml").write_text(
        yaml.dump({"rule_files": [str(MONITORING / "alerts.yml")], "tests": [case | {"interval": "1m"}]})
    )
    run("promtool", "test", "rules", tmp_path / "test.yml")
