"""Triton's `onnxruntime` backend, on fourview's tuned CPU path."""

import contextlib
import os
import threading
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from fourview.engines.runtimes import load_fastest
from fourview.models.repository import INPUT
from fourview.triton.config import SHADOW_SUFFIX
from fourview.triton.placement import RUNTIME
from fourview.triton.watchdog import SHADOW_PROCESS


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        is_shadow = arguments["model_name"].endswith(SHADOW_SUFFIX)
        if is_shadow:
            Path("/proc/self/comm").write_text(SHADOW_PROCESS)
        stub_threads = _threads() - {threading.get_native_id()}  # which must answer Triton's health checks
        self._runtime = load_fastest(Path(triton.get_model_dir()))
        if is_shadow:  # only now, since Triton takes up no other version while this one loads
            for thread in _threads() - stub_threads:
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))

    def execute(self, requests: list[Any]) -> None:
        """Send each answer as soon as it is ready, not with the rest of its batch."""
        for request in requests:
            views = triton.get_input_tensor_by_name(request, INPUT).as_numpy()
            outputs = self._runtime.run(views)
            outputs[RUNTIME] = np.full((len(views), 1), self._runtime.name.encode(), object)
            tensors = [triton.Tensor(name, outputs[name]) for name in request.requested_output_names()]
            request.get_response_sender().send(
                triton.InferenceResponse(tensors), flags=triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL
            )


def _threads() -> set[int]:
    return {int(task.name) for task in Path("/proc/self/task").iterdir()}
