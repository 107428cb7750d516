"""The StableHLO front end. To add an op, declare it with `hlo_op` in the file of its family under `ops/`."""

from tilewright.frontend.stablehlo.importer import import_stablehlo

__all__ = ["import_stablehlo"]
