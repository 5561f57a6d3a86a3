"""From a run, or an outside ONNX model, to a Triton model repository."""
