"""`torch.compile(model, backend="tilewright")`. PyTorch finds `compile_graph` by its entry point."""

from tilewright.torch_backend.graph import compile_graph

__all__ = ["compile_graph"]
