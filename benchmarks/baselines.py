"""What a competent user writes in a day.

`plain` runs PyTorch; `stock` runs ONNX Runtime, with an unlimited PDU.

python -m benchmarks.baselines plain|stock MODEL PORT FOLDER    serves, and prints each study's scores
python -m benchmarks.baselines plain|stock MODEL FILE...        scores one study
"""

import sys
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import pydicom
from pydicom.pixels import apply_voi_lut


def preprocess(path, size=640):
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
    view = cv2.resize(breast, (size, size), interpolation=cv2.INTER_AREA).astype(np.uint8)
    return data_set.ImageLaterality + data_set.ViewPosition, view


def load_model(kind, path):
    """`path` is a run for `plain`, and an ONNX file for `stock`."""
    if kind == "stock":
        from fourview.engines.runtimes import import_onnxruntime

        session = import_onnxruntime().InferenceSession(path)
        return lambda views: session.run(["logit"], {"views": views})[0]
    import torch

    network = literal_network(Path(path))
    return torch.inference_mode()(lambda views: network(torch.from_numpy(views)).numpy())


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


def score(model, paths):
    views = dict(map(preprocess, paths))
    return 1 / (1 + np.exp(-model(np.stack([views[name] for name in sorted(views)])[None])))


def serve(kind, model, port, folder):
    from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, evt

    studies = defaultdict(list)

    def store(event):
        data_set = event.dataset
        data_set.file_meta = event.file_meta
        paths = studies[data_set.StudyInstanceUID]
        paths.append(folder / f"{data_set.StudyInstanceUID}-{len(paths)}.dcm")
        data_set.save_as(paths[-1], enforce_file_format=True)
        if len(paths) == 4:
            print(data_set.StudyInstanceUID, *score(model, paths)[0], flush=True)
            for path in paths:
                path.unlink()
        return 0

    entity = AE()
    if kind == "stock":
        entity.maximum_pdu_size = 0
    entity.add_supported_context(
        pydicom.uid.DigitalMammographyXRayImageStorageForPresentation, ALL_TRANSFER_SYNTAXES[::-1]
    )
    entity.start_server(("127.0.0.1", port), evt_handlers=[(evt.EVT_C_STORE, store)])


if __name__ == "__main__":
    kind, model_path, *rest = sys.argv[1:]
    if rest[0].isdecimal():
        serve(kind, load_model(kind, model_path), int(rest[0]), Path(rest[1]))
    else:
        print(*score(load_model(kind, model_path), rest)[0])
