"""The decoders, a file for each family. Importing a file registers its instructions."""

from tilewright.simulator.instructions import (  # noqa: F401
    access,
    barriers,
    bits,
    conversion,
    floats,
    integers,
    selection,
    tensor_copies,
    warpgroups,
    warps,
)
