"""`fourview serve`, `doctor` and `backfill`."""

from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from fourview.errors import FourviewError
from fourview_cli.options import Config

Repository = Annotated[Path | None, Option(help="The model repository.")]
State = Annotated[Path | None, Option(help="The gateway's folder.", show_default="fourview-state")]
Engine = Annotated[str | None, Option(help="triton, grpc://host:port or in-process.", show_default="triton")]
AeTitle = Annotated[str | None, Option(help="The gateway's AE title.", show_default="FOURVIEW")]
HttpPort = Annotated[int | None, Option(show_default="8080")]
Destinations = Annotated[
    list[str] | None, Option("--destination", help="AET@host:port, stow+URL or webhook+URL. May be repeated.")
]
AllowDemo = Annotated[bool | None, Option("--allow-demo-model", help="Deliver a demo model's results.")]
Day = Annotated[datetime | None, Option(formats=["%Y-%m-%d", "%Y%m%d"])]


def serve(
    repository: Repository = None,
    state: State = None,
    engine: Engine = None,
    destinations: Destinations = None,
    ae_title: AeTitle = None,
    dicom_port: Annotated[int | None, Option(show_default="11112")] = None,
    http_port: HttpPort = None,
    triton_http_port: Annotated[int | None, Option(show_default="8000")] = None,
    triton_grpc_port: Annotated[int | None, Option(show_default="8001")] = None,
    triton_metrics_port: Annotated[int | None, Option(show_default="8002")] = None,
    allow_demo_model: AllowDemo = None,
    config: Config = None,
) -> None:
    """Run Triton and the DICOM gateway. Flags go before FOURVIEW_* variables, and those before the file."""
    flags = dict(locals())
    import gc
    import logging

    from fourview_cli.running import running_service, stop_signal
    from fourview_gateway.monitoring.logs import configure_logging
    from fourview_gateway.peers.server_sockets import raise_handle_limit
    from fourview_gateway.settings import load_settings

    settings = load_settings(**flags)
    raise_handle_limit()
    configure_logging(settings.log_format == "json")
    log, stop = logging.getLogger("fourview"), stop_signal()
    with running_service(settings):
        gc.freeze()  # or each full collection stalls every thread, to walk the libraries' objects
        dicom = f"{settings.ae_title}@{settings.dicom_host}:{settings.dicom_port}"
        log.info("listening for DICOM as %s, and for HTTP at %s", dicom, settings.http_url)
        stop.wait()
        log.info("stopping")


def doctor(
    repository: Repository = None,
    state: State = None,
    engine: Engine = None,
    destinations: Destinations = None,
    ae_title: AeTitle = None,
    allow_demo_model: AllowDemo = None,
    config: Config = None,
) -> None:
    """Check the settings, decoders, disk, models, GPU, Triton and each destination."""
    flags = dict(locals())
    from fourview_cli.checks import run_checks

    failed = False
    for finding in run_checks(flags):
        print(f"{'FAIL' if finding.remedy else 'ok  '}  {finding.subject}: {finding.detail}", flush=True)
        if finding.remedy:
            print(f"      To mend: {finding.remedy}")
            failed = True
    raise Exit(int(failed))


def backfill(
    pacs: Annotated[str, Argument(help="AET@host:port, or tls://AET@host:port.")],
    since: Day = None,
    until: Day = None,
    accession: Annotated[list[str] | None, Option(help="May be repeated.")] = None,
    method: Literal["move", "get"] = "move",
    rate: Annotated[float, Option(min=0.001, help="Studies a minute, at most.")] = 30,
    gateway: Annotated[str | None, Option(help="The gateway's URL, if not that of the settings.")] = None,
    ae_title: AeTitle = None,
    http_port: HttpPort = None,
    config: Config = None,
) -> None:
    """Pull past studies from a PACS into the running gateway. Run it again to resume."""
    from fourview_gateway.inbound.backfill import StudyPuller
    from fourview_gateway.peers.addresses import Node
    from fourview_gateway.settings import load_settings

    first, last = since and since.date(), until.date() if until else date.today()
    if not (first or accession) or (until and not first) or (first and first > last):
        raise FourviewError("give --accession, or --since with an optional --until that is no earlier")
    try:
        node = Node.parse(pacs)
    except ValueError as error:
        raise FourviewError(f"PACS: {error}") from None
    puller = StudyPuller(node, load_settings(config, ae_title=ae_title, http_port=http_port), gateway)
    counts = puller.pull(puller.find(first, last, accession or ()), method, rate)
    print(
        f"Pulled {counts.pulled} studies; {counts.pulled_before} had been pulled before; "
        f"{counts.failed} failed"
    )
    raise Exit(int(counts.failed > 0))
