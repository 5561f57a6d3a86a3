"""Run the models of one or more Triton servers, over gRPC."""

import contextlib
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tritonclient.grpc as triton
from grpc import StatusCode
from pydantic import ValidationError
from tritonclient.utils import np_to_triton_dtype

from fourview.errors import EngineError, EngineUnavailableError
from fourview.models.card import STUDY_MODEL, Card, Cards, by_preference
from fourview.models.engine import Engine, Inference
from fourview.models.lineup import Lineup
from fourview.models.parity import canaries
from fourview.models.repository import INPUT
from fourview.triton.config import FAILURES, SHADOW_SUFFIX
from fourview.triton.placement import RUNTIME, configured_runtime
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
        self._confirmed: dict[Any, Lineup] = {}  # by client
        self._configured_runtimes: dict[tuple[Any, str], str | None] = {}  # by client and Triton's name
        self._turns = itertools.count()
        self._deadline, self._lookup_deadline = deadline, min(deadline, lookup_deadline)
        self.cards = {}

    def refresh(self) -> None:
        self._confirmed.clear()
        if self._offered_cards() != self.cards:
            self.check()

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def offered(self) -> Lineup:
        """Return the versions that are loaded, without checking them."""
        # Always ask the same server first, or the answer would alternate while a new version is rolled out.
        return self._call(self._read_lineup, turn=0)

    def _offered_cards(self) -> Cards:
        lineup = self.offered()
        self.shadows, self.failures = lineup.shadows, lineup.failures
        return lineup.live

    def _read_lineup(self, client: Any) -> Lineup:
        """Return what the server has loaded. A model without a card is someone else's."""
        index = client.get_model_repository_index(client_timeout=self._lookup_deadline).models
        ready = {model.name for model in index if model.state == "READY"}
        # A live model that is listed must answer, or else its studies would go to another.
        names = ready | ({model.name for model in index} & self.cards.keys())
        live, shadows, failures = {}, {}, FAILURES.validate_python(())
        for name in names:
            if name == STUDY_MODEL:
                with contextlib.suppress(triton.InferenceServerException, ValidationError):
                    failures = FAILURES.validate_json(self._parameter(client, name, "failures"))
            elif name.endswith(SHADOW_SUFFIX):
                with contextlib.suppress(triton.InferenceServerException, ValidationError):
                    card = Card.model_validate_json(self._parameter(client, name, "card"))
                    shadows[card.model] = card
            elif text := self._parameter(client, name, "card"):
                try:
                    live[name] = Card.model_validate_json(text)
                except ValidationError:
                    raise EngineUnavailableError(f"this fourview cannot read the card of {name}") from None
        return Lineup(by_preference(live), by_preference(shadows), failures)

    def _parameter(self, client: Any, model: str, name: str) -> str:
        """Return a parameter of the model's config, and note the runtime that the config names."""
        config = client.get_model_config(model, client_timeout=self._lookup_deadline).config
        self._configured_runtimes[client, model] = configured_runtime(config)
        return str(config.parameters[name].string_value)

    def _confirm_card(self, client: Any, card: Card) -> str:
        """Return the name under which the server has this very card: its version 1 may not be another's."""
        lineup = self._confirmed.get(client)
        if not (lineup and card in lineup.cards):
            lineup = self._confirmed[client] = self._read_lineup(client)
        if card not in lineup.cards:
            raise EngineUnavailableError(f"it does not serve this {card.model} version {card.version}")
        return card.model if card in lineup.live.values() else card.model + SHADOW_SUFFIX

    def _run(self, card: Card, views: Array) -> Inference:
        def request(client: Any) -> Inference:
            name = self._confirm_card(client, card)
            try:
                return self._send(client, name, card, views)
            except triton.InferenceServerException as error:
                if error.status() not in _MODEL_FAILED:
                    raise
                # A dead or hung backend gives these statuses too, but then it fails on the canary as well.
                self._send(client, name, card, canaries(card))
                raise _RequestFailedError(str(error)) from None

        return self._call(request, next(self._turns), avoid=card not in self.shadows.values())

    def _send(self, client: Any, name: str, card: Card, views: Array) -> Inference:
        tensor = triton.InferInput(INPUT, views.shape, np_to_triton_dtype(views.dtype))
        answer = client.infer(
            name, [tensor.set_data_from_numpy(views)], card.version, client_timeout=self._deadline
        )
        runtime = self._configured_runtimes[client, name]
        if (named := answer.as_numpy(RUNTIME)) is not None:
            runtime = named.item(0).decode()
        return Inference(
            **{output: answer.as_numpy(output) for output in card.output_shapes}, runtime=runtime
        )

    def _call(self, request: Callable[[Any], T], turn: int, avoid: bool = True) -> T:
        """Return the first answer that a server gives. A model's failure is reported ahead of an outage.

        With `avoid`, a server that fails is tried last for a while.
        """
        failure = outage = ""
        for address in self._addresses_in_order(turn):
            try:
                return request(self._clients[address])
            except (triton.InferenceServerException, EngineError, ValueError) as error:  # ValueError: closed
                self._confirmed.clear()
                if avoid:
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
