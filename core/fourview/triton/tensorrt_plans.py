"""TensorRT plans. One fits one GPU type and one TensorRT version, so it is built where it is served."""

import hashlib
import tempfile
from pathlib import Path
from typing import Any

from fourview.errors import FourviewError
from fourview.models.card import MAX_BATCH
from fourview.models.repository import INPUT


def cached_plan(graph: Path, cache: Path, gpu: str, tensorrt: Any, max_batch: int = MAX_BATCH) -> Path:
    """Return the plan for this graph, GPU and TensorRT version, building it unless the cache has it."""
    platform = hashlib.sha256(f"{gpu} {tensorrt.__name__} {tensorrt.__version__}".encode()).hexdigest()[:16]
    plan = cache / platform / f"{hashlib.sha256(graph.read_bytes()).hexdigest()[:32]}.plan"
    if not plan.exists():
        plan.parent.mkdir(parents=True, exist_ok=True)
        _build(graph, plan, plan.with_name("timings"), tensorrt, max_batch)
    return plan


def _build(graph: Path, plan: Path, timings: Path, tensorrt: Any, max_batch: int) -> None:
    """Write the plan. `timings` holds what TensorRT has measured before, which all graphs share."""
    logger = tensorrt.Logger(tensorrt.Logger.ERROR)
    try:
        builder = tensorrt.Builder(logger)
    except TypeError:  # how the bindings say that TensorRT made no builder
        raise FourviewError("TensorRT cannot start CUDA; `fourview doctor` checks the driver") from None
    network = builder.create_network(1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = tensorrt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(graph)):
        raise FourviewError(f"TensorRT cannot read {graph}: {parser.get_error(0)}")
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    exam = tuple(network.get_input(0).shape)[1:]
    profile.set_shape(INPUT, (1, *exam), (1, *exam), (max_batch, *exam))  # tuned for one study's latency
    config.add_optimization_profile(profile)
    timing_cache = config.create_timing_cache(timings.read_bytes() if timings.exists() else b"")
    config.set_timing_cache(timing_cache, ignore_mismatch=False)
    if (built := builder.build_serialized_network(network, config)) is None:
        raise FourviewError(f"TensorRT cannot build a plan from {graph}")
    _write(timings, config.get_timing_cache().serialize())
    _write(plan, built)


def _write(path: Path, data: bytes) -> None:
    """Write the file atomically, since replicas may share the cache."""
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
        partial.write(data)
    Path(partial.name).replace(path)
