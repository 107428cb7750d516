"""cvt."""

from typing import Any

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.simulator import rounding
from tilewright.simulator.decoding import INTEGERS, Function, Instruction, Step, decodes, elementwise
from tilewright.simulator.instructions.floats import packed
from tilewright.simulator.operands import DTYPES, Unsupported

TO_WHOLE: dict[str, Function] = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
TF32_DROPPED = 0x1FFF


def float_to_integer(x: Array, dtype: np.dtype[Any]) -> Array:
    """Clamps. NaN gives 0, or the top bit alone when either type has 64 bits."""
    limits, wide = np.iinfo(dtype), x.astype(np.float64)
    for_nan = (limits.min or limits.max // 2 + 1) if 8 in (x.itemsize, dtype.itemsize) else 0
    result = np.where(wide <= limits.min, limits.min, wide.astype(dtype))
    return np.where(np.isnan(x), for_nan, np.where(wide >= limits.max, limits.max, result))


def to_tf32(x: Array) -> Array:
    """Ties go away from zero."""
    bits = x.view(np.uint32)
    return np.where(np.isnan(x), 0x7FFFFFFF, bits + (TF32_DROPPED + 1) // 2) & (0xFFFFFFFF - TF32_DROPPED)


def stages(instruction: Instruction, result: str, source: str) -> list[Function]:
    dtype = DTYPES[result]
    if source in INTEGERS:
        if result in INTEGERS:
            if not instruction.take("sat"):
                return [lambda x: x.astype(dtype)]
            old, new = np.iinfo(DTYPES[source]), np.iinfo(dtype)
            return [lambda x: np.clip(x, max(old.min, new.min), min(old.max, new.max)).astype(dtype)]
        if dtype.kind != "f":
            raise Unsupported("unknown instruction")
        instruction.require("rn")
        return [lambda x: x.astype(dtype)]
    functions: list[Function] = [rounding.from_bf16] if source == "bf16" else []
    flush, saturate = instruction.take("ftz"), instruction.take("sat")
    if flush and source == "f32":
        functions.append(rounding.flushed)
    if result in INTEGERS:
        return [*functions, TO_WHOLE[instruction.require(*TO_WHOLE)], lambda x: float_to_integer(x, dtype)]
    if whole := instruction.take(*TO_WHOLE):
        functions.append(TO_WHOLE[whole])
    if saturate:
        functions.append(rounding.saturated)
    if result == "tf32":
        instruction.require("rna")
        functions.append(to_tf32)
    elif result == "bf16":
        mode = instruction.take("rn", "rz") or "rn"
        functions.append(lambda x: rounding.to_bf16(x, mode))
    elif (direction := instruction.take("rn", "rz", "rm", "rp")) in ("", "rn"):
        functions.append(lambda x: x.astype(dtype))
    else:
        functions.append(lambda x: rounding.directed(x.astype(dtype), x, direction))
    return [*functions, rounding.flushed] if flush and result == "f32" else functions


@decodes("cvt", types=(*INTEGERS, "f16", "bf16", "f32", "f64"))
def convert(instruction: Instruction) -> Step:
    if len(instruction.types) != 2:
        raise Unsupported("expected two types")
    result, source = instruction.types
    functions = stages(instruction, result.removesuffix("x2"), source)

    def function(x: Array) -> Array:
        for stage in functions:
            x = stage(x)
        return x

    if result.endswith("x2"):
        return elementwise(instruction, lambda a, b: packed(function(b), function(a)), result, source, source)
    target, operand = instruction.expect(2)
    held_source, held_result = source, result
    if source in INTEGERS and (size := instruction.width(operand, source)) > DTYPES[source].itemsize:
        held_source = f"b{8 * size}"
        functions.insert(0, lambda x: x.astype(DTYPES[source]))
    if result in INTEGERS and (size := instruction.width(target, result)) > DTYPES[result].itemsize:
        held_result = f"b{8 * size}"
        functions.append(lambda x: x.astype(DTYPES[held_result]))
    return elementwise(instruction, function, held_result, held_source)
