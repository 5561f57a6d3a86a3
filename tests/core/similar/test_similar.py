import shutil
from dataclasses import replace

import cv2
import pytest
from playwright.sync_api import expect

from fourview.data.manifest import read_manifest, write_manifest
from fourview.errors import FourviewError
from fourview.similar.index import Index
from fourview.similar.indexing import index_manifest
from fourview.similar.signatures import Curvelets
from fourview_training.data.phantoms import write_data_set
from tests.support import service
from tests.support.browser import chromium
from tests.support.commands import fourview, json_lines
from tests.support.phantoms import exam
from tests.support.versions import add_version


@pytest.fixture(scope="module")
def index(demo, demo_repository, tmp_path_factory):
    path = tmp_path_factory.mktemp("similar") / "index.db"
    printed = fourview(
        "similar", "build", path, "--data", demo / "unseen/manifest.csv", "--repository", demo_repository
    ).stdout
    assert "Added 80 breasts" in printed and "dualview version 1" in printed
    return path


def test_query_and_evaluate(index, demo, demo_repository, tmp_path):
    options = ["--repository", demo_repository]
    (similar,) = json_lines("similar", "query", index, demo / "unseen/1001", *options, "--pictures", tmp_path)
    assert [similar["breasts"][side]["shares"]["malignant"] > 0.5 for side in "LR"] == [True, False]
    assert "PHANTOM-1001" not in {
        case["patient_id"] for found in similar["breasts"].values() for case in found["cases"]
    }
    assert cv2.imread(similar["picture"]).any()
    assert "% malignant" in fourview("similar", "query", index, demo / "study", *options).stdout
    (report,) = json_lines("similar", "evaluate", index, "--data", demo / "unseen/manifest.csv", *options)
    assert report["auc"] > 0.95 and len(report["methods"]) == 6 and report["majority_rate"] == 0.625


def test_an_index_of_another_version_is_refused(index, demo, demo_repository, tmp_path):
    add_version(models := shutil.copytree(demo_repository, tmp_path / "models"), "dualview")
    assert (
        "not dualview version 2"
        in fourview("similar", "query", index, demo / "study", "--repository", models, fails=True).stderr
    )
    assert "give its --repository" in fourview("similar", "query", index, demo / "study", fails=True).stderr
    with pytest.raises(FourviewError, match="not curvelet"):
        index_manifest(demo / "unseen/manifest.csv", index, Curvelets())


def test_an_index_grows_without_moving_what_it_holds(tmp_path):
    first, both = write_data_set(tmp_path, range(3)), tmp_path / "index.db"
    assert index_manifest(first, both, Curvelets()) == 6
    before = Index(both).sides["L"].vectors
    entries = read_manifest(first)
    write_manifest(entries + read_manifest(write_data_set(tmp_path / "more", range(3, 5))), first)
    assert index_manifest(first, both, Curvelets()) == 4
    write_manifest([replace(entry, extra={"source": "Phantom."}) for entry in entries], first)
    assert index_manifest(first, both, Curvelets()) == 0
    assert (Index(both).sides["L"].vectors[:, :3] == before).all()
    with pytest.raises(FourviewError, match="not a database"):
        Index(first)


def test_the_study_page_shows_similar_cases(index, demo_engine, tmp_path):
    with service.gateway(tmp_path, demo_engine, similar_index=index) as gateway, chromium() as browser:
        study_uid = gateway.wait(gateway.send(*exam("R").values()))["study_uid"]
        found = gateway.http.get("/api/similar", params={"study_uid": study_uid}).json()
        assert found["breasts"]["R"]["shares"]["malignant"] > 0.5
        page = browser.new_page()
        page.goto(f"{gateway.settings.http_url}/studies/{study_uid}")
        expect(page.locator("#similar")).to_contain_text("Right breast:", timeout=30_000)
        expect(page.locator("#similar img")).to_have_js_property("naturalWidth", 1122, timeout=30_000)
        page.screenshot(path=tmp_path / "page.png", full_page=True)
