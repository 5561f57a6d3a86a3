"""Fix in a config where Triton runs a model, and let a client learn what ran it.

NVIDIA's backends run just what the config says, so a parameter names the runtime. Our own backend chooses
when it loads the model, so it names the runtime in an output.
"""

from typing import Any

from tritonclient.grpc import model_config_pb2 as pb

RUNTIME = "runtime"  # the name of both


def place_on_nvidia_backend(config: Any, runtime: str, on_gpu: bool) -> None:
    """Set the device. With none set, Triton would take the CPU whenever CUDA fails to start."""
    kinds = pb.ModelInstanceGroup
    config.instance_group[0].kind = kinds.KIND_GPU if on_gpu else kinds.KIND_CPU
    config.parameters[RUNTIME].string_value = f"{runtime} on {'GPU' if on_gpu else 'CPU'}"


def place_on_our_backend(config: Any) -> None:
    """Ask for one instance, which finds any GPU by itself, and declare its output."""
    config.instance_group[0].kind = pb.ModelInstanceGroup.KIND_CPU
    config.output.add(name=RUNTIME, data_type=pb.TYPE_STRING, dims=[1])


def configured_runtime(config: Any) -> str | None:
    """Return the runtime that the config names, if it names one."""
    return str(config.parameters[RUNTIME].string_value) if RUNTIME in config.parameters else None
