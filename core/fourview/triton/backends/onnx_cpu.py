"""Triton's `onnxruntime` backend, on fourview's tuned CPU path."""

from pathlib import Path
from typing import Any

import triton_python_backend_utils as triton

from fourview.engines.runtimes import load_fastest
from fourview.models.repository import INPUT


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        self._runtime = load_fastest(Path(triton.get_model_dir()))

    def execute(self, requests: list[Any]) -> None:
        """Send each answer as soon as it is ready, not with the rest of its batch."""
        for request in requests:
            outputs = self._runtime.run(triton.get_input_tensor_by_name(request, INPUT).as_numpy())
            tensors = [triton.Tensor(name, outputs[name]) for name in request.requested_output_names()]
            request.get_response_sender().send(
                triton.InferenceResponse(tensors), flags=triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL
            )
