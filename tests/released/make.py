"""Make the files in 41941ee/, and record what the release answers about them.

This runs only against commit 41941ee, and imports that commit's modules: do not update it when code moves.
Copy this folder into a checkout of that commit, install the checkout, and run there:

    python -m tests.released.make OUT
"""

# ruff: noqa: I001  (the modules that it imports need not exist here)

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
from pydicom import dcmread, uid

from fourview import __file__ as package_file
from tests.released import observing
from tests.released.observing import AT_REST, COMMIT, wait_for_delivery
from tests.released.tiny_backbone import BACKBONE, fourview_here
from tests.support.archives import storescp
from tests.support.commands import json_lines, wait_for
from tests.support.phantoms import changed, rejection_note
from tests.support.ports import free_port

SHAPE = (112, 88)
GATEWAY_EPOCH = 1735732800  # noon on 1 January 2025, so that the state's times are past on every machine


def main(out):
    checkout = Path(package_file).parents[2]
    described = subprocess.check_output(["git", "describe", "--always", "--dirty"], cwd=checkout, text=True)
    if not described.startswith(COMMIT) or "dirty" in described:
        sys.exit(f"this script runs only against commit {COMMIT}, not {described.strip()}")
    (out / "answers").mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(out):
        write_studies()
        for make in (make_runs, make_repository, make_journal, make_indexes, make_views, make_gateway):
            answers = make(Path(scratch))
            name = make.__name__.removeprefix("make_")
            Path(f"answers/{name}.json").write_text(json.dumps(answers, indent=1) + "\n")


def small_exam(seed, lesions, visit):
    """Return a small 8-bit image for each view."""
    from fourview_training.mammogram import mammogram
    from fourview_training.phantoms import draw_exam

    images = {}
    for phantom in draw_exam(seed, lesions):
        pixels = cv2.resize(phantom.pixels.copy(), SHAPE[::-1], interpolation=cv2.INTER_AREA) >> 4
        images[phantom.view] = mammogram(pixels, phantom.view, visit, bits=8)
        images[phantom.view].file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    return images


def write_studies():
    from fourview.manifest import Entry, write_manifest
    from fourview_training.mammogram import Visit

    entries = []
    for number, (lesions, views) in enumerate([("L", 4), ("R", 4), ("L", 4), ("R", 4), ("L", 2)], 1):
        visit, folder = Visit(f"STORED-{number}"), Path(f"studies/{number}")
        folder.mkdir(parents=True)
        for view, image in list(small_exam(8000 + number, lesions, visit).items())[:views]:
            image.save_as(path := folder / f"{view}.dcm", enforce_file_format=True)
            label = int(view[0] in lesions)
            entries.append(Entry(visit.patient_id, visit.study_uid, path, view, label, {"source": "phantom"}))
    write_manifest(entries, Path("manifest.csv"))


def settings(**values):
    return [part for name, value in values.items() for part in ("--set", f"{name}={value}")]


def make_runs(scratch):
    from fourview_training.phantoms import write_data_set

    data = ["--data", write_data_set(scratch / "training", range(24), SHAPE)]
    untrained = settings(backbone=BACKBONE, pretrained="false")
    fourview_here(
        "pretrain",
        *data,
        "--out",
        "pretraining",
        *untrained,
        *settings(patch_size=48, epochs=2, batch_size=16),
    )
    recipe = settings(
        view_size=64,
        epochs=8,
        learning_rate=0.01,
        head_learning_rate=0.01,
        attention_learning_rate=0.003,
        validation_share=0.2,
        mixed_precision="false",
    )
    options = [*data, *recipe, "--cache", scratch / "cache"]
    fourview_here("train", "fvnet", "--out", "runs/fvnet", *options, *untrained)
    fourview_here("train", "dualview", "--out", scratch / "first", *options, *untrained)
    thawed = settings(frozen_stages=1, frozen_norms="false")
    fourview_here("train", "dualview", "--out", "runs/dualview", *options, *thawed, "--init", "pretraining")

    answers = {}
    for model in ("fvnet", "dualview"):
        options = ["--data", "manifest.csv", "--out", scratch / model, "--cache", scratch / "cache"]
        summary = json.loads(fourview_here("evaluate", f"runs/{model}", *options, "--json"))
        answers[model] = {"summary": summary, "scores": observing.read_predictions(scratch / model)}
    return answers


def scores(repository):
    """Return the results for `studies`, with paths that are relative to the working directory."""
    results = json_lines("score", "studies", "--repository", repository)
    return json.loads(json.dumps(results).replace(f"{Path.cwd()}/", ""))


def make_repository(scratch):
    # As on a processor without bf16, so that every machine runs these models in FP32.
    with mock.patch("fourview_export.publish.available_precisions", lambda: ["f32"]):
        fourview_here(
            "export", "runs/fvnet", scratch / "first", "runs/dualview", "--repository", "repository"
        )
    rolled_back = shutil.copytree("repository", scratch / "rolled-back")
    fourview_here("rollback", "dualview", "--repository", rolled_back)
    return {"active": scores("repository"), "rolled_back": scores(rolled_back)}


def make_journal(scratch):
    observing.score_into_journal(Path.cwd())
    return [json.loads(line) for line in Path("scores.jsonl").read_text().splitlines()]


def make_indexes(scratch):
    from fourview_training.phantoms import write_data_set

    answers = {}
    for signature, count in (("dualview", 13), ("curvelet", 4)):
        index, options = f"indexes/{signature}.db", ["--repository", "repository"]
        data = write_data_set(scratch / signature, range(100, 100 + count), SHAPE)
        fourview_here("similar", "build", index, "--data", data, "--signature", signature, *options)
        answers[signature] = json_lines("similar", "query", index, "studies", *options)
    return answers


def make_views(scratch):
    from fourview.card import Preprocessing
    from fourview.pixels.preprocess import load_view
    from fourview_training.mammogram import Visit, mammogram
    from fourview_training.phantoms import draw_exam

    Path("views").mkdir()
    for phantom in draw_exam(8100, "LR"):
        if phantom.view in ("LCC", "RMLO"):
            pixels = cv2.resize(phantom.pixels.copy(), (130, 160), interpolation=cv2.INTER_AREA)
            image = mammogram(pixels, phantom.view, Visit())
            image.save_as(f"views/{phantom.view}.dcm", enforce_file_format=True)
    views = {}
    for name in observing.VIEW_CASES:
        preprocessing = observing.write_view_case(name, Path(), scratch / name)
        views[name] = load_view(scratch / name, Preprocessing(**preprocessing))
    np.savez_compressed("views/golden.npz", **{name: view.pixels for name, view in views.items()})
    return {name: {"placement": v.placement.model_dump(), "voi": v.voi} for name, v in views.items()}


def make_gateway(scratch):
    real_time, shift = time.time, time.time() - GATEWAY_EPOCH
    with mock.patch("time.time", lambda: real_time() - shift):  # before the gateway's tables are imported
        from fourview.engines.in_process import InProcessEngine

        engine = InProcessEngine(Path("repository").absolute())
        # A heat-map capture of the usual size is 6 MB.
        with mock.patch("fourview_gateway.pictures._CELL", (24, 30)):
            uids = fill_state(Path("state").absolute(), engine, scratch)
        answers = read_state(Path("state").absolute(), engine, uids)
    answers["afterwards"] = continue_state(shutil.copytree("state", scratch / "state"), engine, uids, scratch)
    return answers


def fill_state(state, engine, scratch):
    """Run the gateway several times, to leave a study in each condition. Return their UIDs by name."""
    from fourview_training.mammogram import Visit
    from tests.support import service
    from tests.support.engines import Faulty

    uids = {}

    def study(name, lesions=""):
        visit = Visit(f"PATIENT-{name.upper()}")
        uids[name] = visit.study_uid
        images = small_exam(8200 + len(uids), lesions, visit)
        return [changed(image, AccessionNumber=f"ACC-{name.upper()}") for image in images.values()]

    def start(engine=engine, **changes):
        return service.gateway(state, engine, **changes)

    with storescp(scratch / "delivered") as port:
        up = {"destinations": [f"ARCHIVE@127.0.0.1:{port}"]}
        with start(**up, retention_hours=0) as gateway:
            gateway.wait(gateway.send(*study("expired", "L")), images_removed=True)

        with start(**up, send_heat_maps=True) as gateway:
            first, *others = study("retaken")
            wait_for_delivery(gateway, gateway.send(first, *others))
            visit = Visit(first.PatientID, first.StudyInstanceUID, first.SeriesInstanceUID)
            retake = small_exam(8300, "L", visit)["LCC"]
            gateway.send(changed(retake, InstanceNumber=11, AccessionNumber=first.AccessionNumber))
            wait_for_delivery(gateway, uids["retaken"], revision=2)

        with start(**up) as gateway:
            dose = changed(
                study("dose")[0], SOPClassUID=uid.XRayRadiationDoseSRStorage, Modality="SR", PixelData=None
            )
            wait_for_delivery(gateway, gateway.send(dose))

            images = study("rejected", "R")
            wait_for_delivery(gateway, gateway.send(*images))
            wait_for_delivery(gateway, gateway.send(rejection_note(images[0])), revision=2)

            images = study("backfilled", "R")
            gateway.http.put("/api/backfills", params={"study_uid": uids["backfilled"]})
            wait_for_delivery(gateway, gateway.send(*images))
            gateway.http.put("/api/backfills", params={"study_uid": uids["backfilled"], "pulled": True})

            wait_for_delivery(gateway, gateway.send(*study("deleted")))
            gateway.http.delete(f"/api/studies/{uids['deleted']}")

        failing = Faulty(engine)
        failing._run = lambda card, views: engine.infer(card, views)._replace(logit=np.full((1, 2), np.nan))
        with start(failing, **up, longest_retry_seconds=0.05) as gateway:
            wait_for_delivery(gateway, gateway.send(*study("set_aside", "L")))

    down = {"destinations": [f"ARCHIVE@127.0.0.1:{free_port()}"]}
    with start(**down, send_heat_maps=True) as gateway:
        gateway.send(*study("waiting", "R"))
        wait_for(lambda: gateway.wait(uids["waiting"])["revisions"][0]["deliveries"][0]["failures"] >= 2)

    with start(**down, quiet_seconds=300, incomplete_seconds=300) as gateway:
        gateway.wait(gateway.send(*study("scored", "L")), state="scored")
        *three, fourth = study("receiving", "R")
        fourth.save_as("fourth_view.dcm", enforce_file_format=True)
        gateway.send(*three)
        wait_for(lambda: len(gateway.study(uids["receiving"])["views"]) == 3)
    return uids


def read_state(state, engine, uids):
    from tests.support import service

    with service.gateway(state, engine, **AT_REST) as gateway:
        return {
            "uids": uids,
            "studies": {name: gateway.study(uids[name]) for name in uids if name != "deleted"},
            "searches": {
                query: [study["study_uid"] for study in gateway.http.get(f"/api/studies?{query}").json()]
                for query in observing.SEARCHES
            },
            "csv": gateway.http.get("/api/studies.csv").text,
            "audit": gateway.http.get("/api/audit").json(),  # last, since each look is audited
        }


def continue_state(state, engine, uids, scratch):
    """Return what the release does with a copy of the state once its destination is up."""
    from tests.support import service

    with storescp(scratch / "afterwards", "+B") as port:
        changes = AT_REST | {"quiet_seconds": 0.3, "destinations": [f"ARCHIVE@127.0.0.1:{port}"]}
        with service.gateway(state, engine, **changes) as gateway:
            gateway.send(dcmread("fourth_view.dcm"))
            gateway.http.post(f"/api/studies/{uids['set_aside']}/rescore")
            revisions = {"waiting": 1, "scored": 1, "receiving": 1, "set_aside": 2}
            studies = {name: wait_for_delivery(gateway, uids[name], n) for name, n in revisions.items()}
    return {
        "results": {name: studies[name]["revisions"][-1]["result"] for name in ("receiving", "set_aside")},
        "waiting_digests": observing.received_digests(scratch / "afterwards", uids["waiting"]),
    }


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
