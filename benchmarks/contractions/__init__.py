"""Matrix products, convolutions and attention, beside ONNX Runtime and PyTorch."""
