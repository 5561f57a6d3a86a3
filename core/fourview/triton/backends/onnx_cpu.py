"""Triton's `onnxruntime` backend, on fourview's tuned CPU path."""

import os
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
        if arguments["model_name"].endswith(SHADOW_SUFFIX):
            Path("/proc/self/comm").write_text(SHADOW_PROCESS)
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))  # the runtime's threads inherit it
        self._runtime = load_fastest(Path(triton.get_model_dir()))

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
