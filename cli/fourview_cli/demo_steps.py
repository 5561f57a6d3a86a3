"""Run the steps of `fourview demo`: train on phantoms, serve, send a study and print its report."""

import queue
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmread, uid
from pynetdicom import AE, build_context, evt
from sklearn.metrics import roc_auc_score

from fourview.data.manifest import read_manifest
from fourview.errors import FourviewError
from fourview.result import DEMO_NOTICE, RESEARCH_NOTICE
from fourview.system.progress import messages
from fourview.triton.installation import find_triton
from fourview.triton.process import free_ports
from fourview.types import Side, View
from fourview_cli.running import running_service, stop_signal
from fourview_export.publish import publish
from fourview_gateway.outbound.report import read_scores
from fourview_gateway.peers.addresses import Node
from fourview_gateway.peers.association import associate
from fourview_gateway.settings import Settings
from fourview_training.data.phantoms import write_data_set, write_exam
from fourview_training.data.samples import load_samples
from fourview_training.fitting.predict import predict
from fourview_training.fitting.train import train
from fourview_training.recipes.recipe import MODELS, load_recipe
from fourview_training.runs import Run, RunRecord, is_finished

_TRAINING_SEEDS, _UNSEEN_SEEDS, _SENT_SEED = range(160), range(1000, 1040), 2000
_PORTS = ("dicom_port", "http_port", "triton_http_port", "triton_grpc_port", "triton_metrics_port")
# The further studies of `--keep`: each one's sides with a lesion, and the views that are sent.
_MORE_STUDIES = (
    ((), tuple(View)),
    ((Side.L,), tuple(View)),
    ((Side.L, Side.R), tuple(View)),
    ((Side.L,), Side.L.views),
    ((), (View.LCC, View.RCC)),
)


def build_models(folder: Path, overrides: Sequence[str]) -> Path:
    """Train and export both models, and return the repository. An earlier demo's runs are used again."""
    recipes = {model: load_recipe(model, "demo", overrides) for model in MODELS}
    repository, cache = folder / "model_repository", folder / "cache"
    manifest = write_data_set(folder / "phantoms", _TRAINING_SEEDS)
    unseen = read_manifest(write_data_set(folder / "unseen", _UNSEEN_SEEDS))
    for model, recipe in recipes.items():
        out = folder / "runs" / model
        if (out / "run.json").exists() and RunRecord.load(out).recipe != recipe:
            raise FourviewError(f"{folder} holds a demo with other options; choose another --dir")
        if not is_finished(out):
            train(model, manifest, out, recipe, cache=cache)
        run = Run.load(out)
        samples = load_samples(unseen, run.card, cache)
        auc = roc_auc_score(
            np.ravel([sample.labels for sample in samples]), predict(run.network(), samples).ravel()
        )
        print(f"{model}: AUC {auc:.3f} on {len(_UNSEEN_SEEDS)} unseen phantom exams", flush=True)
        if not (repository / model).exists():
            publish(run, repository)
    return repository


def serve_and_send(folder: Path, repository: Path, keep: bool) -> None:
    """Start a gateway and an archive, send a phantom study, and print the report that comes back."""
    reports: queue.Queue[Dataset] = queue.Queue()

    def on_report(event: evt.Event) -> int:
        (folder / "report.dcm").write_bytes(event.encoded_dataset())
        reports.put(dcmread(folder / "report.dcm"))
        return 0

    archive = AE("ARCHIVE")
    archive.add_supported_context(uid.ComprehensiveSRStorage)
    archive_port, *ports = free_ports(1 + len(_PORTS))
    archive.start_server(
        ("127.0.0.1", archive_port), block=False, evt_handlers=[(evt.EVT_C_STORE, on_report)]
    )
    state = Path(tempfile.mkdtemp(prefix="state-", dir=folder))
    settings = Settings.model_validate(
        dict(zip(_PORTS, ports, strict=True))
        | {"repository": repository, "state": state, "engine": _engine(), "allow_demo_model": True}
        | {"destinations": [f"ARCHIVE@127.0.0.1:{archive_port}"], "quiet_seconds": 1, "incomplete_seconds": 3}
        | {"min_free_mb": 50}
    )
    try:
        messages.print(f"Starting the gateway, with the {settings.engine} engine")
        with running_service(settings):
            messages.print("Sending a phantom study over DICOM, with a lesion in the right breast")
            _send([entry.path for entry in write_exam(folder / "study", _SENT_SEED, [Side.R])], settings)
            _print_report(reports, folder)
            if keep:
                _keep_serving(state, settings)
    finally:
        archive.shutdown()
        shutil.rmtree(state)


def _engine() -> str:
    try:
        find_triton()
    except FourviewError as error:
        messages.print(f"{error}. The demo goes on in-process.")
        return "in-process"
    return "triton"


def _send(paths: Sequence[Path], settings: Settings) -> None:
    gateway = Node(title=settings.ae_title, host=settings.dicom_host, port=settings.dicom_port)
    context = build_context(uid.DigitalMammographyXRayImageStorageForPresentation, uid.ExplicitVRLittleEndian)
    with associate(gateway, settings, [context]) as association:
        for path in paths:
            if (answer := association.send_c_store(path)).get("Status") != 0:
                raise FourviewError(f"the gateway refused {path}: {answer.get('ErrorComment')}")


def _print_report(reports: queue.Queue[Dataset], folder: Path) -> None:
    try:
        scores = read_scores(reports.get(timeout=120))
    except queue.Empty:
        raise FourviewError("no report came back") from None
    print(f"\nThe structured report that came back ({folder / 'report.dcm'}) says:")
    for side, score in scores.items():
        print(f"  {side.word:5} breast: {'no score' if score is None else f'{score:.3f}'}")
    print(DEMO_NOTICE, RESEARCH_NOTICE, sep="\n", flush=True)


def _keep_serving(scratch: Path, settings: Settings) -> None:
    """Send a few more studies for the console to show, and wait for Ctrl-C."""
    stop = stop_signal()
    for seed, (lesions, views) in enumerate(_MORE_STUDIES, _SENT_SEED + 1):
        entries = write_exam(scratch / "sent", seed, lesions)
        _send([entry.path for entry in entries if entry.view in views], settings)
    print(
        f"\nThe console is at {settings.http_url}, and DICOM at port {settings.dicom_port}. Ctrl-C stops.",
        flush=True,
    )
    stop.wait()
