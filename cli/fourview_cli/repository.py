"""`fourview triton`, `targets` and `rollback`: a model repository in service."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from fourview.errors import FourviewError
from fourview_cli.options import RequiredRepository

if TYPE_CHECKING:
    from fourview.models.card import Card
    from fourview.models.engine import Engine


def triton(
    repository: RequiredRepository,
    host: Annotated[str, Option(help="Triton has no authentication: guard any other address.")] = "127.0.0.1",
    http_port: Annotated[int, Option(min=1, max=65535)] = 8000,
    grpc_port: Annotated[int, Option(min=1, max=65535)] = 8001,
    metrics_port: Annotated[int, Option(min=1, max=65535)] = 8002,
) -> None:
    """Run Triton alone, for its own clients or for a gateway elsewhere."""
    from fourview.triton.process import Ports
    from fourview.triton.supervisor import Triton
    from fourview_cli.running import stop_signal
    from fourview_gateway.monitoring.logs import configure_logging

    configure_logging(as_json=False)
    stop = stop_signal()
    with Triton(repository, Ports(http_port, grpc_port, metrics_port), host):
        print(f"Triton is ready at {host}: HTTP on port {http_port}, gRPC on port {grpc_port}", flush=True)
        stop.wait()


def targets(repository: RequiredRepository, rounds: Annotated[int, Option(min=1)] = 20) -> None:
    """Build, gate and time each form in which this machine could serve the models, through Triton."""
    from fourview.models.repository import active_versions
    from fourview.system.cache import cache_folder
    from fourview.triton.targets import targets as candidates

    failed = False
    for model, version in active_versions(repository).items():
        for target in candidates(version, cache_folder() / "plans"):
            try:
                with target.trial() as engine:
                    card = engine.cards[model]
                    outcome = f"passes; {engine.runtime(card)}; {_time_batches(engine, card, rounds)}"
            except FourviewError as error:
                outcome, failed = f"FAILS: {error}", True
            print(f"{model} version {version.name} as {target.form} {outcome}", flush=True)
    raise Exit(int(failed))


def _time_batches(engine: "Engine", card: "Card", rounds: int) -> str:
    """Return the median times of the smallest and the largest batch, as text."""
    import timeit
    from functools import partial
    from statistics import median

    from fourview.models.parity import canaries

    times = []
    for size in sorted({1, card.max_batch}):
        infer = partial(engine.infer, card, canaries(card, size))
        times.append(f"batch {size}: {1000 * median(timeit.repeat(infer, repeat=rounds, number=1)):.1f} ms")
    return ", ".join(times)


def rollback(
    model: Annotated[str, Argument(help="The model's name.", show_default=False)],
    repository: RequiredRepository,
    to: Annotated[
        int | None, Option(help="The version to activate.", show_default="the last good one")
    ] = None,
) -> None:
    """Go back to an earlier version, or to the models that this one replaced. A running service follows."""
    from fourview.triton.activation import roll_back

    for card in roll_back(repository, model, to):
        print(f"{card.model} version {card.version} is active")
