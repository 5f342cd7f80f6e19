"""An ONNX model whose products run on our kernels, inside ONNX Runtime."""
