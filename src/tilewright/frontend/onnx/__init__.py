"""The ONNX front end. To add an op, declare it with `onnx_op` in the file of its family under `ops/`."""

from tilewright.frontend.onnx.importer import import_onnx

__all__ = ["import_onnx"]
