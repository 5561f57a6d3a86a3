"""NVIDIA Triton: its configs and client, starting and watching it, its backends and TensorRT plans."""
