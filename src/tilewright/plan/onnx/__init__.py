"""Our operators in ONNX models."""
