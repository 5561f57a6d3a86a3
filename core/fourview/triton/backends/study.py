"""Triton's `study` model: the DICOM files of one study in, the result JSON out."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from fourview.dicom.describe import describe
from fourview.errors import EngineError, EngineUnavailableError, FourviewError
from fourview.models.card import Card, Cards
from fourview.models.engine import Engine, Inference
from fourview.models.repository import CONFIG_FILE, INPUT, model_names, versions
from fourview.models.scoring import prepare_for, score
from fourview.pixels.loader import Loader
from fourview.result import Result
from fourview.triton.placement import RUNTIME, configured_runtime
from fourview.types import Array

MAX_FILES = 256


class TritonPythonModel:
    def initialize(self, _: dict[str, str]) -> None:
        warnings.simplefilter("ignore")  # pydicom's warnings quote headers, which hold patient data
        self._engine, self._loader = _SameServerEngine(Path(triton.get_model_dir()).parents[1]), Loader()

    def execute(self, requests: list[Any]) -> list[Any]:
        return [
            self._answer(triton.get_input_tensor_by_name(request, "dicom").as_numpy()) for request in requests
        ]

    def finalize(self) -> None:
        self._loader.close()

    def _answer(self, files: Array) -> Any:
        try:
            if not 0 < len(files) <= MAX_FILES:
                raise FourviewError(f"send 1 to {MAX_FILES} files, not {len(files)}")
            with tempfile.TemporaryDirectory() as folder:
                paths = [Path(folder) / str(index) for index in range(len(files))]
                for path, data in zip(paths, files, strict=True):
                    path.write_bytes(data)
                try:
                    result = self._score(paths)
                except EngineError:  # a version may have changed under us
                    result = self._score(paths)
                finally:
                    self._loader.forget(set(paths))
        except (FourviewError, OSError) as error:
            code = (
                triton.TritonError.INTERNAL
                if isinstance(error, EngineError | OSError)
                else triton.TritonError.INVALID_ARG
            )
            return triton.InferenceResponse(error=triton.TritonError(str(error), code))
        return triton.InferenceResponse(
            [triton.Tensor("result", np.array([result.model_dump_json().encode()], object))]
        )

    def _score(self, paths: list[Path]) -> Result:
        images = [describe(path) for path in paths]
        uids = {image.study_uid for image in images} - {""}
        if len(uids) != 1:
            cause = f"these are of {len(uids)}" if uids else f"the first is no study's: {images[0].reason}"
            raise FourviewError(f"send the DICOM files of one study; {cause}")
        cards = self._engine.loaded_cards()
        return score(
            prepare_for(uids.pop(), images, cards, self._loader), cards, self._engine, with_paths=False
        ).result


class _SameServerEngine(Engine):
    """An engine that calls the other models of this Triton, without leaving it."""

    def __init__(self, repository: Path) -> None:
        self._repository, self.cards = repository, {}

    def loaded_cards(self) -> Cards:
        """Return the card of each live model's loaded version. A new model counts once it has loaded."""
        present = model_names(self._repository)
        cards = {
            model: Card.load(version)
            for model in present
            for version in versions(self._repository, model)
            if triton.is_model_ready(model, version.name)
        }
        if not cards or any(model in self.cards and model not in cards for model in present):
            raise EngineUnavailableError("a model is not loaded")
        self.cards = cards
        return cards

    def _run(self, card: Card, views: Array) -> Inference:
        config = text_format.Parse((self._repository / card.model / CONFIG_FILE).read_text(), ModelConfig())
        request = triton.InferenceRequest(
            model_name=card.model,
            model_version=int(card.version),
            inputs=[triton.Tensor(INPUT, views)],
            requested_output_names=[output.name for output in config.output],
            preferred_memory=triton.PreferredMemory(triton.TRITONSERVER_MEMORY_CPU, 0),
        )
        if (response := request.exec()).has_error():
            raise EngineError(response.error().message())
        outputs = {tensor.name(): tensor.as_numpy().copy() for tensor in response.output_tensors()}
        runtime = configured_runtime(config) or outputs[RUNTIME].item(0).decode()
        return Inference(**{name: outputs[name] for name in card.output_shapes}, runtime=runtime)
