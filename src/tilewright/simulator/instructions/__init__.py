"""The decoders, a file for each family. Importing a file registers its instructions."""

from tilewright.simulator.instructions import access, bits, conversion, floats, integers, selection, warps

__all__ = ["access", "bits", "conversion", "floats", "integers", "selection", "warps"]
