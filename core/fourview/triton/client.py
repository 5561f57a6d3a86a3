"""Run the models of one or more Triton servers, over gRPC."""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tritonclient.grpc as triton
from pydantic import ValidationError

from fourview.errors import EngineError
from fourview.models.card import MODELS, Card
from fourview.models.engine import Cards, Engine, Inference
from fourview.models.repository import INPUT
from fourview.types import Array

T = TypeVar("T")

DEADLINE_SECONDS = 60.0
_AVOID_SECONDS = 10.0  # a server that failed is tried last for this long
_CHANNEL = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.lb_policy_name", "round_robin"),  # over every address that a name resolves to
    ("grpc.enable_http_proxy", 0),  # pixels go to the address given, and nowhere else
]


class TritonEngine(Engine):
    """Requests go to the servers in turn, and on to the next when one fails."""

    def __init__(self, addresses: Sequence[str], deadline: float = DEADLINE_SECONDS) -> None:
        self._clients = {
            address: triton.InferenceServerClient(address, channel_args=_CHANNEL) for address in addresses
        }
        self._avoid_until = dict.fromkeys(addresses, 0.0)
        self._vouched: dict[tuple[Any, str], Card] = {}
        self._turns = itertools.count()
        self._deadline = deadline
        self.cards = {}

    def refresh(self) -> None:
        self._vouched.clear()
        if self._offered() != self.cards:
            self.check()

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def _offered(self) -> Cards:
        return self._call(self._read_cards, turn=0)  # always the same server, lest a rollout make us waver

    def _read_cards(self, client: Any) -> Cards:
        offered = {
            model.name for model in client.get_model_repository_index(client_timeout=self._deadline).models
        }
        cards = {}
        for name in (name for name in MODELS if name in offered):
            config = client.get_model_config(name, client_timeout=self._deadline).config
            try:
                cards[name] = Card.model_validate_json(config.parameters["card"].string_value)
            except ValidationError:
                raise EngineError(f"Triton's {name} has no card; make it with `fourview export`") from None
        if not cards:
            raise EngineError(f"Triton serves neither {' nor '.join(MODELS)}")
        return cards

    def _run(self, card: Card, views: Array) -> Inference:
        inputs = [triton.InferInput(INPUT, views.shape, "UINT8").set_data_from_numpy(views)]
        outputs = [triton.InferRequestedOutput(name) for name in Inference._fields]

        def request(client: Any) -> Any:
            if self._vouched.get((client, card.model)) != card:  # its version 1 may not be our version 1
                if self._read_cards(client).get(card.model) != card:
                    raise EngineError(f"it does not serve this {card.model} version {card.version}")
                self._vouched[client, card.model] = card
            return client.infer(card.model, inputs, card.version, outputs, client_timeout=self._deadline)

        answer = self._call(request, next(self._turns))
        return Inference(*map(answer.as_numpy, Inference._fields))

    def _call(self, request: Callable[[Any], T], turn: int) -> T:
        addresses, now, fault = list(self._clients), time.monotonic(), ""
        start = turn % len(addresses)
        for address in sorted(
            addresses[start:] + addresses[:start], key=lambda a: self._avoid_until[a] > now
        ):
            try:
                return request(self._clients[address])
            except (triton.InferenceServerException, EngineError, ValueError) as error:  # ValueError: closed
                self._vouched.clear()
                self._avoid_until[address] = time.monotonic() + _AVOID_SECONDS
                fault = f"Triton at {address}: {error}"
        raise EngineError(fault)
