"""What can be checked without a container engine or a cluster."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest
import yaml

from fourview_gateway.settings import load_settings
from tests.support import service
from tests.support.archives import Archive
from tests.support.commands import FOURVIEW, background, fourview, run
from tests.support.phantoms import exam
from tests.support.ports import free_port

DEPLOY = Path(__file__).parents[2] / "deploy"
TOKEN = "0123456789abcdef"
REQUIRED = ["gateway.secret=fourview", "gateway.allowedCallers={PACS@192.0.2.7}", "triton.modelsClaim=models"]


def compose(profile, *more):
    files = [word for name in ("compose.yaml", *more) for word in ("-f", DEPLOY / "compose" / name)]
    variables = os.environ | {"MODELS": "/srv/models", "TOKEN": TOKEN, "ALLOW_DEMO_MODEL": "true"}
    done = run("docker-compose", *files, "--profile", profile, "config", "--format", "json", env=variables)
    return json.loads(done.stdout)["services"]


def helm(*values, check=True):
    return run(
        "helm",
        "template",
        "site",
        DEPLOY / "helm/fourview",
        *(f"--set={value}" for value in values),
        check=check,
    )


def start_command(name):
    command = json.loads(re.search(r"^CMD (.*)", (DEPLOY / f"Dockerfile.{name}").read_text(), re.M)[1])
    assert command[0] == "fourview"
    return [FOURVIEW, *command[1:]]


@pytest.mark.parametrize("name", ["gateway", "triton"])
def test_hadolint(name):
    run("hadolint", "--failure-threshold", "warning", DEPLOY / f"Dockerfile.{name}")


@pytest.mark.parametrize("profile", ["cpu", "gpu"])
def test_compose_publishes_on_loopback_and_triton_only_on_request(profile):
    services = compose(profile)
    assert {port["host_ip"] for found in services.values() for port in found.get("ports", ())} == {
        "127.0.0.1"
    }
    assert "ports" not in services[f"triton-{profile}"]
    assert len(compose(profile, "triton-ports.yaml")[f"triton-{profile}"]["ports"]) == 2
    mounted = [
        volume["source"]
        for found in services.values()
        for volume in found["volumes"]
        if volume["type"] == "bind"
    ]
    assert [path for path in mounted if not Path(path).exists()] == ["/srv/models"]


@pytest.mark.parametrize(
    "values",
    [
        [],
        [
            "gateway.destinations={PACS@192.0.2.7:104}",
            "gateway.settings.retention_hours=24",
            "gateway.serviceType=LoadBalancer",
            "triton.plansClaim=plans",
            *(
                f"allow.{name}[0].ipBlock.cidr=192.0.2.0/24"
                for name in ("dicom", "http", "tritonClients", "metrics")
            ),
        ],
    ],
)
def test_the_chart_is_valid_and_its_settings_load(values, tmp_path, monkeypatch):
    (tmp_path / "all.yaml").write_text(helm(*REQUIRED, *values).stdout)
    checked = run("kubernetes-validate", "--strict", tmp_path / "all.yaml")
    assert (checked.stdout + checked.stderr).count("INFO") == 7
    (gateway,) = [
        item
        for item in yaml.safe_load_all((tmp_path / "all.yaml").read_text())
        if item["kind"] == "StatefulSet"
    ]
    for variable in gateway["spec"]["template"]["spec"]["containers"][0]["env"]:
        monkeypatch.setenv(variable["name"], variable["value"])
    settings = load_settings(http_token=TOKEN)
    assert (settings.engine, settings.retention_hours) == ("grpc://site-triton:8001", 24 if values else 72)


def test_a_new_triton_pod_needs_no_spare_gpu_and_finds_the_plans():
    items = yaml.safe_load_all(helm(*REQUIRED, "triton.plansClaim=plans").stdout)
    (triton,) = [item["spec"] for item in items if item["kind"] == "Deployment"]
    assert triton["strategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}
    pod = triton["template"]["spec"]
    (container,) = pod["containers"]
    assert {"name": "cache", "persistentVolumeClaim": {"claimName": "plans"}} in pod["volumes"]
    assert {"name": "cache", "mountPath": "/cache"} in container["volumeMounts"]
    assert triton["progressDeadlineSeconds"] > 10 * container["startupProbe"]["failureThreshold"]


@pytest.mark.parametrize("name", ["gateway", "triton"])
@pytest.mark.parametrize("tensorrt", ["10.13.3.9", "10.13.3.9+cuda13.0"])
def test_the_images_install_pinned_versions_that_exist(name, tensorrt):
    recipe = (DEPLOY / f"Dockerfile.{name}").read_text()
    arguments = re.search(r"pip install (.*) \\", recipe)[1]
    words = run("env", f"TRT_VERSION={tensorrt}", "sh", "-c", f"echo {arguments}").stdout.split()
    assert words[words.index("--constraint") + 1] == "/source/constraints.txt"
    assert ("tensorrt==10.13.3.9" in words) == (name == "triton")


def test_the_chart_names_a_missing_value():
    assert "modelsClaim" in helm(*REQUIRED[:2], check=False).stderr


def test_the_containers_start_commands_with_the_shipped_settings(repository, tmp_path, monkeypatch):
    """Only addresses and folders are changed, to ones on this machine."""
    for name, value in compose("cpu")["gateway"]["environment"].items():
        monkeypatch.setenv(name, value)
    assert load_settings().engine == "grpc://triton:8001"
    with service.triton(repository, start_command("triton")) as triton, Archive() as archive:
        here = {
            "engine": f"grpc://127.0.0.1:{triton.grpc}",
            "destinations": archive.address,
            "state": tmp_path,
        }
        here |= {f"{kind}_host": "127.0.0.1" for kind in ("dicom", "http")} | {
            "dicom_port": free_port(),
            "http_port": free_port(),
        }
        for name, value in here.items():
            monkeypatch.setenv(f"FOURVIEW_{name.upper()}", str(value))
        with background(start_command("gateway"), here["http_port"]):
            study_uid = service.Client(load_settings()).send(*exam().values(), title="ORTHANC")
            assert archive.wait().StudyInstanceUID == study_uid


def test_the_systemd_units_command_is_one_that_we_have():
    _, *arguments = shlex.split(
        re.search(r"^ExecStart=(.*)", (DEPLOY / "fourview.service").read_text(), re.M)[1]
    )
    assert "/etc/fourview.toml: No such file" in fourview(*arguments, fails=True).stderr
