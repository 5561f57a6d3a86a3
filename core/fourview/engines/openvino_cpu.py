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
_FP32_SHARE = 0.5  # of a backbone's convolutions: most of bf16's error arises in the first ones
_UNPINNED = {"ENABLE_CPU_PINNING": False}


class OpenVino:
    """Compiled for one exam at a time: on a CPU a static shape is faster than a batch."""

    def __init__(self, model: Path, precision: Precision, workload: Workload) -> None:
        self.name = f"OpenVINO {precision}"
        core = import_openvino().Core()
        from fourview.engines import rewrites  # only now, since it imports OpenVINO

        graph = core.read_model(model)
        graph.reshape([1, *graph.input().partial_shape.get_min_shape()[1:]])
        rewrites.orient_weights(graph)
        branches = rewrites.detach_branches(graph, 1 if precision == "f32" else _FP32_SHARE)
        self._twins = bool(branches) and rewrites.are_twins(*branches)
        self._abreast = workload.threads % 2 == 0
        self._heads = None
        if precision != "f32":  # a logit in bf16 has under three digits, so scores would tie
            settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
            self._heads = core.compile_model(rewrites.copy_heads(graph), "CPU", settings | _UNPINNED)

        def compiled(part: Any) -> list[Any]:
            """Twins are compiled once, with a stream for each if they run abreast."""
            is_branch = part is not graph
            copies = 2 if is_branch and self._twins else 1
            streams, threads = workload.lanes, workload.threads
            if is_branch and self._abreast:
                streams, threads = copies * streams, threads // 2
            if exact := is_branch or precision == "f32":
                rewrites.fold_gates(part)
                if not cv2.checkHardwareSupport(_AVX_512):
                    rewrites.cheapen_silu(part)
            settings = {
                "INFERENCE_PRECISION_HINT": "f32" if exact else precision,
                "NUM_STREAMS": streams,
                "INFERENCE_NUM_THREADS": streams * threads,
            }
            return [core.compile_model(part, "CPU", settings | _UNPINNED)] * copies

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

    def _infer(self, exam: Pixels, *requests: Any) -> dict[str, Pixels]:
        *branches, trunk = requests
        second = np.roll(exam, exam.shape[1] // 2, axis=1) if self._twins else exam
        for branch, views in zip(branches, (exam, second), strict=False):
            branch.start_async(views)
            if not self._abreast:
                branch.wait()
        for branch in branches:
            branch.wait()
        outputs = trunk.infer([exam, *(branch.get_output_tensor() for branch in branches)])
        answer = {name: outputs[name] for name in OUTPUTS}
        if self._heads:
            answer["logit"] = self._heads.create_infer_request().infer(answer["features"])[0]
        return answer


def import_openvino() -> Any:
    """Without its model converter, whose import sends a telemetry event."""
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    return openvino
