"""Write mine.onnx, mine.toml and check.csv for `fourview models add`.

Run it as `python add_model.py IMAGE.dcm...`. Put your network and its preprocessing in place of these.
"""

import csv
import sys
from pathlib import Path

import cv2
import numpy as np
import pydicom
import torch
from torch import nn

torch.manual_seed(0)
network = nn.Sequential(  # untrained: it stands for yours
    nn.Conv2d(1, 8, 5, stride=2), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 1)
).eval()


def authors_score(path):
    """Return the score of one image, as the network's own code computes it."""
    image = pydicom.dcmread(path)
    pixels = image.pixel_array[:, ::-1] if image.ImageLaterality == "R" else image.pixel_array
    grey = cv2.resize(pixels.astype(np.float32), (256, 384), interpolation=cv2.INTER_AREA)
    grey = (grey - grey.min()) / np.ptp(grey)
    with torch.no_grad():
        return network(torch.from_numpy((grey - 0.3) / 0.25)[None, None]).sigmoid().item()


torch.onnx.export(network, (torch.zeros(1, 1, 384, 256),), "mine.onnx", verbose=False)

Path("mine.toml").write_text("""\
name = "mine"
onnx = "mine.onnx"
takes = "view"
threshold = 0.5

[input]
mean = 0.3
std = 0.25

[output]
kind = "logit"

[preprocessing]
height = 384
width = 256
crop = "none"
resize = "area"
clahe_clip = 0
normalise = "min-max"
""")

with Path("check.csv").open("w", newline="") as file:
    csv.writer(file).writerows([("path", "score"), *((path, authors_score(path)) for path in sys.argv[1:])])
