"""Add an ONNX model that was trained elsewhere."""
