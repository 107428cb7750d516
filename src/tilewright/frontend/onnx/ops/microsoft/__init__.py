"""The ops that ONNX Runtime's optimisers and model builders write. They mean what its kernels compute."""
