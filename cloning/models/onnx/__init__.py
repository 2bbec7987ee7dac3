"""Conversion of a `ModelGraph` to ONNX, without TensorFlow or the `onnx` package."""
