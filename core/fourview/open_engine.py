"""Open the engine that a user names."""

from pathlib import Path

from fourview.errors import FourviewError
from fourview.models.engine import Engine
from fourview.system.workload import Workload


def open_engine(
    name: str, repository: Path | None, workload: Workload | None = None, serving: bool = False
) -> Engine:
    """Return the engine named `in-process` or `grpc://host:port[,host:port]`.

    The latter has no cards until its `check` succeeds. With `serving`, the former falls back on the last
    good versions, and opens even if there are none.
    """
    if name.startswith("grpc://"):
        from fourview.triton.client import TritonEngine

        return TritonEngine(name.replace("grpc://", "").split(","))
    if name != "in-process":
        raise FourviewError(f"the engine must be in-process or grpc://host:port, not {name!r}")
    if repository is None:
        raise FourviewError("give --repository DIR, or --engine grpc://host:port")
    from fourview.engines.in_process import InProcessEngine

    return InProcessEngine(repository, workload, serving)
