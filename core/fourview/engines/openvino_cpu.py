"""Run a model on OpenVINO, tuned for a CPU."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import LifoQueue
from typing import Any

import cv2
import numpy as np

from fourview.models.card import Precision
from fourview.models.repository import OUTPUTS, OUTSIDE
from fourview.system.workload import Workload
from fourview.types import Array

_AVX_512 = 13  # OpenCV's CV_CPU_AVX_512F. With it, the exact SiLU takes half the instructions
_FP32_SHARE = 0.5  # of a backbone's convolutions: most of bf16's error arises in the first ones


class OpenVino:
    """A model compiled for one exam at a time, since on a CPU a static shape is faster than a batch.

    Its two backbones are cut out as branches, which can run in parallel and stay in FP32. `name` states
    the precision that really runs: asked for bf16, a processor that lacks it runs FP32.
    """

    def __init__(self, model: Path, precision: Precision, workload: Workload) -> None:
        core = import_openvino().Core()
        from fourview.engines import graph_rewrites  # only now, since it imports OpenVINO

        graph = core.read_model(model)
        self._outputs = [name for name in OUTPUTS if any(name in each.names for each in graph.outputs)]
        graph.reshape([1, *graph.input().partial_shape.get_min_shape()[1:]])
        graph_rewrites.transpose_weights(graph)
        branches = graph_rewrites.detach_branches(graph, 1 if precision == "f32" else _FP32_SHARE)
        # In an outside graph, equal branches need not take the exam's two halves.
        may_share = bool(branches) and not graph.has_rt_info(["framework", OUTSIDE])
        self._shared_weights = may_share and graph_rewrites.share_weights(*branches)
        self._parallel_branches = workload.threads % 2 == 0
        # A logit in bf16 has under three digits, so scores would tie.
        heads = (
            None
            if precision == "f32" or "features" not in self._outputs
            else graph_rewrites.copy_heads(graph)
        )

        # Branches that share weights are compiled once, with a stream for each if they run in parallel.
        distinct, copies = (branches[:1], 2) if self._shared_weights else (branches, 1)
        whole = workload.lanes, workload.threads
        each = (copies * workload.lanes, workload.threads // 2) if self._parallel_branches else whole
        with ThreadPoolExecutor() as pool:
            jobs = [pool.submit(_compile, core, branch, "f32", *each) for branch in distinct] * copies
            jobs.append(pool.submit(_compile, core, graph, precision, *whole))
            self._heads = _compile(core, heads, "f32", streams=1, threads=1) if heads else None
        parts = [job.result() for job in jobs]
        self.name = f"OpenVINO {parts[-1].get_property('INFERENCE_PRECISION_HINT').get_type_name()} on CPU"
        self._idle: LifoQueue[list[Any]] = LifoQueue()
        for _ in range(workload.lanes):
            self._idle.put([part.create_infer_request() for part in parts])

    def run(self, views: Array) -> dict[str, Array]:
        requests = self._idle.get()
        try:
            answers = [self._infer(exam[None], *requests) for exam in views]
        finally:
            self._idle.put(requests)
        return {name: np.concatenate([answer[name] for answer in answers]) for name in self._outputs}

    def _infer(self, exam: Array, *requests: Any) -> dict[str, Array]:
        *branches, trunk = requests
        second = np.roll(exam, exam.shape[1] // 2, axis=1) if self._shared_weights else exam
        for branch, views in zip(branches, (exam, second), strict=False):
            branch.start_async(views)
            if not self._parallel_branches:
                branch.wait()
        for branch in branches:
            branch.wait()
        outputs = trunk.infer([exam, *(branch.get_output_tensor() for branch in branches)])
        answer = {name: outputs[name] for name in self._outputs}
        if self._heads:
            answer["logit"] = self._heads.create_infer_request().infer(answer["features"])[0]
        return answer


def _compile(core: Any, part: Any, precision: Precision, streams: int, threads: int) -> Any:
    from fourview.engines import graph_rewrites

    if precision == "f32":
        graph_rewrites.fold_squeeze_excite(part)
        if not cv2.checkHardwareSupport(_AVX_512):
            graph_rewrites.approximate_silu(part)
    settings = {
        "INFERENCE_PRECISION_HINT": precision,
        "NUM_STREAMS": streams,
        "INFERENCE_NUM_THREADS": streams * threads,
        "ENABLE_CPU_PINNING": False,
    }
    return core.compile_model(part, "CPU", settings)


def import_openvino() -> Any:
    """Import OpenVINO without its model converter, whose import sends a telemetry event."""
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    return openvino
