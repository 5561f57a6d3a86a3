"""What a competent user writes in a day.

`plain` runs PyTorch; `stock` runs ONNX Runtime, with an unlimited PDU.

`python -m benchmarks.baselines NAME ARGUMENT...` runs one of the `SCRIPTS`.
"""

import csv
import os
import sys
import time
from collections import defaultdict
from functools import cache, partial
from multiprocessing import Pool
from pathlib import Path

import cv2
import numpy as np
import pydicom
from pydicom.pixels import apply_voi_lut

COMMAND = [sys.executable, "-m", "benchmarks.baselines"]
OUTSIDE_SIZE = (1024, 2048)  # width, height


def preprocess(path, size=(640, 640)):
    data_set = pydicom.dcmread(path)
    image = apply_voi_lut(data_set.pixel_array, data_set).astype(np.float32)
    if data_set.PhotometricInterpretation == "MONOCHROME1":
        image = image.max() - image
    image = ((image - image.min()) / np.ptp(image) * 255).astype(np.uint8)
    half = image.shape[1] // 2
    if image[:, half:].sum() > image[:, :half].sum():
        image = cv2.flip(image, 1)
    _, binary = cv2.threshold(cv2.GaussianBlur(image, (5, 5), 0), 0, 255, cv2.THRESH_OTSU)
    contours, _ = cv2.findContours(binary, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    x, y, width, height = cv2.boundingRect(max(contours, key=cv2.contourArea))
    breast = cv2.createCLAHE(1.0).apply(image[y : y + height, x : x + width])
    low, high = np.percentile(breast, (5, 99))
    breast = (np.clip(breast, low, high) - low) / (high - low) * 255
    view = cv2.resize(breast, size, interpolation=cv2.INTER_AREA).astype(np.uint8)
    return data_set.ImageLaterality + data_set.ViewPosition, view


@cache
def load_model(kind, path, threads=0):
    """`path` is a run for `plain`, an ONNX file for `stock`, and the classifier's weights for `outside`."""
    if kind == "stock":
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options)
        return lambda views: session.run(["logit"], {"views": views})[0]
    import torch

    if kind == "outside":
        from safetensors.torch import load_file

        (classifier := one_view_classifier()).load_state_dict(load_file(path))

        def breasts(views):
            images = (torch.from_numpy(views[0, :, None]) / 255 - 0.3) / 0.25
            logits = [classifier(image.expand(1, 3, -1, -1)) for image in images]
            return torch.cat(logits).view(1, 2, 2).amax(2).numpy()

        return torch.inference_mode()(breasts)
    network = literal_network(Path(path))
    return torch.inference_mode()(lambda views: network(torch.from_numpy(views)).numpy())


def one_view_classifier():
    import timm

    return timm.create_model("efficientnet_b0", num_classes=1).eval()


def literal_network(run):
    """FV-Net as the paper draws it, without fourview's memory layout or its pooled attention."""
    import torch

    from fourview_training.runs import Run

    network = Run.load(run).network().to(memory_format=torch.contiguous_format)
    network.forward = lambda views: network.forward_head(network.pool(network.forward_maps(views)))
    return network


def literal_graph(run):
    """That network as ONNX, kept in the run's folder."""
    import torch

    if not (path := run / "literal.onnx").exists():
        example = (torch.zeros(1, 4, 640, 640, dtype=torch.uint8),)
        names = {"input_names": ["views"], "output_names": ["logit"]}
        torch.onnx.export(literal_network(run), example, path, external_data=False, verbose=False, **names)
    return path


def exam_views(paths, size=(640, 640)):
    views = dict(preprocess(path, size) for path in paths)
    return np.stack([views[name] for name in sorted(views)])


def score(kind, model, paths, threads=0):
    views = exam_views(paths, OUTSIDE_SIZE) if kind == "outside" else exam_views(paths)
    return 1 / (1 + np.exp(-load_model(kind, model, threads)(views[None])[0]))


def one(kind, model, *paths):
    print(*score(kind, model, paths))


def archive(model, folder):
    with Pool() as pool:
        print(*pool.imap(partial(score, "stock", model, threads=1), studies_in(folder)))


def views(folder):
    with Pool() as pool:
        print(*(name for name, _ in pool.imap(preprocess, files_in(folder))))


def manifest(folder, sheet, out):
    with Path(sheet).open() as file:
        labels = {(row["study_id"], row["laterality"]): row["label"] for row in csv.DictReader(file)}
    with Path(out).open("w") as file:
        for path in files_in(folder):
            header = pydicom.dcmread(path, stop_before_pixels=True)
            breast = header.StudyInstanceUID, header.ImageLaterality
            csv.writer(file).writerow([header.PatientID, path, *breast, header.ViewPosition, labels[breast]])


def epoch(run, source, count, *paths):
    """Prints its seconds. The run's layers are frozen; there is no augmentation and no contrastive loss."""
    import torch

    def read(exams):
        return torch.from_numpy(np.array([kept if source == "memory" else exam_views(e) for e in exams]))

    network, kept = literal_network(Path(run)).train(), exam_views(paths)
    optimizer = torch.optim.AdamW([p for p in network.parameters() if p.requires_grad], 1e-5)
    started = time.perf_counter()
    for batch in torch.utils.data.DataLoader([paths] * int(count), 2, num_workers=2, collate_fn=read):
        labels = torch.tensor([[1.0, 0.0]] * len(batch))
        torch.nn.functional.binary_cross_entropy_with_logits(network(batch), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    print(time.perf_counter() - started)


def files_in(folder):
    return [path for path in Path(folder).rglob("*") if path.is_file()]


def studies_in(folder):
    studies = defaultdict(list)
    for path in files_in(folder):
        studies[pydicom.dcmread(path, stop_before_pixels=True).StudyInstanceUID].append(path)
    return studies.values()


def serve(kind, model, port, folder):
    from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, evt

    studies = defaultdict(list)
    load_model(kind, model, 0)

    def store(event):
        data_set = event.dataset
        data_set.file_meta = event.file_meta
        paths = studies[data_set.StudyInstanceUID]
        paths.append(Path(folder) / f"{data_set.StudyInstanceUID}-{len(paths)}.dcm")
        data_set.save_as(paths[-1], enforce_file_format=True)
        if len(paths) == 4:
            print(data_set.StudyInstanceUID, *score(kind, model, paths), flush=True)
            for path in paths:
                path.unlink()
        return 0

    entity = AE()
    if kind == "stock":
        entity.maximum_pdu_size = 0
    entity.add_supported_context(
        pydicom.uid.DigitalMammographyXRayImageStorageForPresentation, ALL_TRANSFER_SYNTAXES[::-1]
    )
    entity.start_server(("127.0.0.1", int(port)), evt_handlers=[(evt.EVT_C_STORE, store)])


SCRIPTS = {script.__name__: script for script in (serve, one, archive, views, manifest, epoch)}

if __name__ == "__main__":
    SCRIPTS[sys.argv[1]](*sys.argv[2:])
