"""Run the models of one or more Triton servers, over gRPC."""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tritonclient.grpc as triton
from grpc import StatusCode
from pydantic import ValidationError

from fourview.errors import EngineError, EngineUnavailableError
from fourview.models.card import MODELS, Card
from fourview.models.engine import Cards, Engine, Inference
from fourview.models.parity import canaries
from fourview.models.repository import INPUT
from fourview.types import Array

T = TypeVar("T")

_AVOID_SECONDS = 10.0  # a server that failed is tried last for this long
_CHANNEL = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.lb_policy_name", "round_robin"),  # over every address that a name resolves to
    ("grpc.enable_http_proxy", 0),  # pixels go to the address given, and nowhere else
]
# With these, a model may have failed on the request. Any other status is about the server or the network.
_MODEL_FAILED = {str(code) for code in (StatusCode.INTERNAL, StatusCode.INVALID_ARGUMENT, StatusCode.UNKNOWN)}


class _RequestFailedError(EngineError):
    """A model that answers other requests has failed on this one."""


class TritonEngine(Engine):
    """Send requests to the servers in turn, and on to the next when one fails.

    An inference may take `deadline` seconds. Looking up a server's models waits in no queue, so it gets less.
    EngineUnavailableError means that no server had the version loaded and working, and answered in time.
    """

    def __init__(self, addresses: Sequence[str], deadline: float = 60, lookup_deadline: float = 10) -> None:
        self._clients = {
            address: triton.InferenceServerClient(address, channel_args=_CHANNEL) for address in addresses
        }
        self._avoid_until = dict.fromkeys(addresses, 0.0)
        self._confirmed_cards: dict[tuple[Any, str], Card] = {}  # by client and model
        self._turns = itertools.count()
        self._deadline, self._lookup_deadline = deadline, min(deadline, lookup_deadline)
        self.cards = {}

    def refresh(self) -> None:
        self._confirmed_cards.clear()
        if self._offered_cards() != self.cards:
            self.check()

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def _offered_cards(self) -> Cards:
        # Always ask the same server first, or the answer would alternate while a new version is rolled out.
        return self._call(self._read_cards, turn=0)

    def _read_cards(self, client: Any) -> Cards:
        index = client.get_model_repository_index(client_timeout=self._lookup_deadline)
        offered = {model.name for model in index.models}
        cards = {}
        for name in (name for name in MODELS if name in offered):
            config = client.get_model_config(name, client_timeout=self._lookup_deadline).config
            try:
                cards[name] = Card.model_validate_json(config.parameters["card"].string_value)
            except ValidationError:
                raise EngineUnavailableError(
                    f"Triton's {name} has no card; make it with `fourview export`"
                ) from None
        if not cards:
            raise EngineUnavailableError(f"Triton serves neither {' nor '.join(MODELS)}")
        return cards

    def _confirm_card(self, client: Any, card: Card) -> None:
        """Make sure that the server has this very card: its version 1 may not be another's version 1."""
        if self._confirmed_cards.get((client, card.model)) != card:
            if self._read_cards(client).get(card.model) != card:
                raise EngineUnavailableError(f"it does not serve this {card.model} version {card.version}")
            self._confirmed_cards[client, card.model] = card

    def _run(self, card: Card, views: Array) -> Inference:
        def request(client: Any) -> Any:
            self._confirm_card(client, card)
            try:
                return self._send(client, card, views)
            except triton.InferenceServerException as error:
                if error.status() not in _MODEL_FAILED:
                    raise
                # A dead or hung backend gives these statuses too, but then it fails on the canary as well.
                self._send(client, card, canaries(card))
                raise _RequestFailedError(str(error)) from None

        answer = self._call(request, next(self._turns))
        return Inference(*map(answer.as_numpy, Inference._fields))

    def _send(self, client: Any, card: Card, views: Array) -> Any:
        inputs = [triton.InferInput(INPUT, views.shape, "UINT8").set_data_from_numpy(views)]
        outputs = [triton.InferRequestedOutput(name) for name in Inference._fields]
        return client.infer(card.model, inputs, card.version, outputs, client_timeout=self._deadline)

    def _call(self, request: Callable[[Any], T], turn: int) -> T:
        """Return the first answer that a server gives. A model's failure is reported ahead of an outage."""
        failure = outage = ""
        for address in self._addresses_in_order(turn):
            try:
                return request(self._clients[address])
            except (triton.InferenceServerException, EngineError, ValueError) as error:  # ValueError: closed
                self._confirmed_cards.clear()
                self._avoid_until[address] = time.monotonic() + _AVOID_SECONDS
                if isinstance(error, _RequestFailedError):
                    failure = f"Triton at {address}: {error}"
                else:
                    outage = f"Triton at {address}: {error}"
        if failure:
            raise EngineError(failure)
        raise EngineUnavailableError(outage)

    def _addresses_in_order(self, turn: int) -> list[str]:
        """Return the servers, starting with the one whose turn it is. Those that just failed come last."""
        addresses, now = list(self._clients), time.monotonic()
        start = turn % len(addresses)
        return sorted(addresses[start:] + addresses[:start], key=lambda each: self._avoid_until[each] > now)
