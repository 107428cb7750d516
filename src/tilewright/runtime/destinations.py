"""The arrays that a caller gives for outputs to be written into."""

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from tilewright.base.errors import Error
from tilewright.runtime.arguments import is_late, listed, view_of
from tilewright.runtime.hal import AnyArray, Device, DeviceArray
from tilewright.runtime.outputs import new_output
from tilewright.runtime.program import Program


def check_out(
    device: Device,
    program: Program,
    shapes: Sequence[tuple[int, ...]],
    out: Mapping[str, Any] | Sequence[Any],
) -> list[AnyArray | None]:
    """For each output, the caller's array to write it into, if there is one. A late shape is not checked."""
    names = [name for name, _ in program.outputs]
    if isinstance(out, Mapping):
        if unknown := [name for name in out if name not in names]:
            raise Error(f"the model has no output {unknown[0]!r}: it gives {listed(names)}")
        out = [out.get(name) if name not in names[:index] else None for index, name in enumerate(names)]
    elif not isinstance(out, Sequence) or len(out) != len(names):
        raise Error(f"out must map names to arrays, or list an array for each of {listed(names)}")
    arrays: list[AnyArray | None] = []
    for number, ((name, tensor), shape, value) in enumerate(zip(program.outputs, shapes, out, strict=True)):
        what = f"the array for output {name!r}"
        array = None if value is None else view_of(device, value, what, writes=True)
        if array is not None:
            if _has_late_shape(program, number):
                if not isinstance(array, np.ndarray):
                    raise Error(
                        f"output {name!r} has a shape that is found in the run, so {what} must be on the host"
                    )
                shape = array.shape
            if array.shape != shape or not np.can_cast(array.dtype, tensor.dtype.numpy, "equiv"):
                wanted = f"{tensor.dtype.numpy.name} {shape}"
                raise Error(f"{what} is {array.dtype.name} {array.shape}, but it must be {wanted}")
            writeable = array.flags.writeable if isinstance(array, np.ndarray) else array.view.writeable
            if isinstance(value, np.generic) or not writeable:
                raise Error(f"{what} is read-only")
            for other, earlier in zip(names, arrays, strict=False):
                if earlier is not None and _overlap(array, earlier):
                    raise Error(f"{what} overlaps the one for {other!r}")
        arrays.append(array)
    return arrays


def place_to_write(target: AnyArray, dtype: np.dtype[Any], inputs: Sequence[AnyArray]) -> AnyArray:
    """The caller's array if kernels can write it directly, or else a new one."""
    apart = not any(map(_overlap, repeat(target), inputs, repeat(False)))
    if isinstance(target, np.ndarray):
        flags = target.flags
        plain = flags.c_contiguous and flags.aligned and target.dtype.isnative
        return target if plain and apart else new_output(target.shape, dtype)
    return target if target.is_plain and apart else target.empty_like(dtype)


def _overlap(first: AnyArray, second: AnyArray, exact: bool = True) -> bool:
    """Unless `exact`, host arrays are judged by their bounds alone, which is quicker."""
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.shares_memory(first, second) if exact else np.may_share_memory(first, second)
    return (
        isinstance(first, DeviceArray)
        and isinstance(second, DeviceArray)
        and first.view.overlaps(second.view)
    )


def _has_late_shape(program: Program, output: int) -> bool:
    is_ranked = output in program.boundary.ranked_outputs
    return is_ranked or is_late(program.outputs[output][1], program.given_symbols)
