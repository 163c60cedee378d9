"""Registers a build with ONNX Runtime, TensorFlow or PyTorch."""
