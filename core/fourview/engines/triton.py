"""Run the models of a Triton server, over gRPC."""

from collections.abc import Iterator
from contextlib import contextmanager

import tritonclient.grpc as triton
from pydantic import ValidationError

from fourview.card import MODELS, Card, ModelName
from fourview.engines import Engine
from fourview.errors import EngineError
from fourview.pixels.pyramid import Pixels
from fourview.repository import INPUT

DEADLINE_SECONDS = 60.0
_CHANNEL = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.enable_http_proxy", 0),  # pixels go to the address given, and nowhere else
]


class TritonEngine(Engine):
    def __init__(self, address: str, deadline: float = DEADLINE_SECONDS) -> None:
        self._address = address
        self._deadline = deadline
        self._client = triton.InferenceServerClient(address, channel_args=_CHANNEL)
        self.cards = {}

    def check(self) -> None:
        with self._errors():
            index = self._client.get_model_repository_index(client_timeout=self._deadline)
            offered = {model.name for model in index.models}
            cards = {name: self._card(name) for name in MODELS if name in offered}
        if not cards:
            raise EngineError(f"Triton at {self._address} serves neither {' nor '.join(MODELS)}")
        self.cards = cards
        super().check()

    def _card(self, name: ModelName) -> Card:
        config = self._client.get_model_config(name, client_timeout=self._deadline).config
        try:
            return Card.model_validate_json(config.parameters["card"].string_value)
        except ValidationError:
            raise EngineError(f"Triton's {name} has no card; make it with `fourview export`") from None

    def _run(self, card: Card, views: Pixels) -> Pixels:
        tensor = triton.InferInput(INPUT, views.shape, "UINT8").set_data_from_numpy(views)
        outputs = [triton.InferRequestedOutput("logit")]
        with self._errors():
            answer = self._client.infer(
                card.model, [tensor], card.version, outputs, client_timeout=self._deadline
            )
            logits: Pixels = answer.as_numpy("logit")
        return logits

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (triton.InferenceServerException, ValueError) as error:
            raise EngineError(f"Triton at {self._address}: {error}") from None

    def close(self) -> None:
        self._client.close()
