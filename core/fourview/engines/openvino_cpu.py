"""Run a model on OpenVINO, tuned for a CPU."""

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from queue import LifoQueue
from typing import Any

import cv2
import numpy as np

from fourview.card import Precision
from fourview.pixels.pyramid import Pixels
from fourview.repository import OUTPUTS
from fourview.workload import Workload

_AVX_512 = 13  # OpenCV's CV_CPU_AVX_512F. With it, the exact SiLU takes half the instructions


class OpenVino:
    """Compiled for one exam at a time: on a CPU a static shape is faster than a batch."""

    def __init__(self, model: Path, precision: Precision, workload: Workload) -> None:
        self.name = f"OpenVINO {precision}"
        core = import_openvino().Core()
        from fourview.engines import rewrites  # only now, since it imports OpenVINO

        graph = core.read_model(model)
        graph.reshape([1, *graph.input().partial_shape.get_min_shape()[1:]])
        rewrites.orient_weights(graph)
        rewrites.fold_gates(graph)
        if precision == "f32" and not cv2.checkHardwareSupport(_AVX_512):
            rewrites.cheapen_silu(graph)
        branches = rewrites.detach_branches(graph) if workload.threads % 2 == 0 else []
        self._twins = bool(branches) and rewrites.are_twins(*branches)

        def compiled(part: Any) -> list[Any]:
            """Twins are compiled once, with a stream for each."""
            copies = 2 if self._twins and part is not graph else 1
            threads = workload.threads if part is graph else workload.threads // 2
            settings = {
                "INFERENCE_PRECISION_HINT": precision,
                "NUM_STREAMS": copies * workload.lanes,
                "INFERENCE_NUM_THREADS": copies * workload.lanes * threads,
                "ENABLE_CPU_PINNING": False,
            }
            return [core.compile_model(part, "CPU", settings)] * copies

        distinct = [*(branches[:1] if self._twins else branches), graph]
        with ThreadPoolExecutor() as pool:
            parts = list(chain.from_iterable(pool.map(compiled, distinct)))
        self._idle: LifoQueue[list[Any]] = LifoQueue()
        for _ in range(workload.lanes):
            self._idle.put([part.create_infer_request() for part in parts])

    def run(self, views: Pixels) -> dict[str, Pixels]:
        requests = self._idle.get()
        try:
            answers = [self._infer(exam[None], *requests) for exam in views]
        finally:
            self._idle.put(requests)
        return {name: np.concatenate([answer[name] for answer in answers]) for name in OUTPUTS}

    def _infer(self, exam: Pixels, *requests: Any) -> Any:
        *branches, trunk = requests
        second = np.roll(exam, exam.shape[1] // 2, axis=1) if self._twins else exam
        for branch, views in zip(branches, (exam, second), strict=False):
            branch.start_async(views)
        for branch in branches:
            branch.wait()
        return trunk.infer([exam, *(branch.get_output_tensor() for branch in branches)])


def import_openvino() -> Any:
    """Without its model converter, whose import sends a telemetry event."""
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    return openvino
