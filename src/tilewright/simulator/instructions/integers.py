"""Integer arithmetic and logic."""

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.simulator.decoding import INTEGERS, Function, Instruction, Step, decodes, elementwise
from tilewright.simulator.instructions.floats import high_half, low_half, packed
from tilewright.simulator.operands import DTYPES, Unsupported


def quotient(a: Array, b: Array) -> Array:
    """Towards zero. Division by zero is unspecified, not a trap."""
    result: Array = a // b if a.dtype.kind == "u" else (a - np.fmod(a, b)) // b
    return result


def high_product(a: Array, b: Array) -> Array:
    if a.itemsize < 8:
        wide: Array = a.astype(f"{a.dtype.kind}{2 * a.itemsize}") * b
        return (wide >> 8 * a.itemsize).astype(a.dtype)
    x, y, low = a.view(np.uint64), b.view(np.uint64), 0xFFFFFFFF
    middle = (x >> 32) * (y & low) + ((x & low) * (y & low) >> 32)
    carry = ((x & low) * (y >> 32) + (middle & low)) >> 32
    high: Array = ((x >> 32) * (y >> 32) + (middle >> 32) + carry).view(a.dtype)
    return high if a.dtype.kind == "u" else high - np.where(a < 0, b, 0) - np.where(b < 0, a, 0)


UNARY: dict[str, Function] = {"neg": np.negative, "abs": np.abs, "not": np.invert}
BINARY: dict[str, Function] = {
    "add": np.add,
    "sub": np.subtract,
    "min": np.minimum,
    "max": np.maximum,
    "div": quotient,
    "rem": np.fmod,
}
LOGIC: dict[str, Function] = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


@decodes(*UNARY, types=INTEGERS)
@decodes("not", types=("pred",))
def unary(instruction: Instruction) -> Step:
    return elementwise(instruction, UNARY[instruction.name], instruction.type, instruction.type)


@decodes(*BINARY, types=INTEGERS)
def binary(instruction: Instruction) -> Step:
    function = BINARY[instruction.name]
    if _clamps(instruction):
        return elementwise(instruction, lambda a, b: np.maximum(function(a, b), 0), *["s32"] * 3)
    return elementwise(instruction, function, *[instruction.type] * 3)


def _clamps(instruction: Instruction) -> bool:
    """Whether `.relu` makes a negative result 0."""
    allowed = instruction.name in ("min", "max") and instruction.type in ("s32", "s16x2")
    if clamps := bool(allowed and instruction.take("relu")):
        instruction.needs("sm_90")
    return clamps


@decodes("add", "min", "max", types=("s16x2", "u16x2"))
def binary_of_pairs(instruction: Instruction) -> Step:
    instruction.needs("sm_90")
    function, half = BINARY[instruction.name], DTYPES[instruction.type[:3]]
    clamps = _clamps(instruction)

    def pairwise(a: Array, b: Array) -> Array:
        halves = [function(part(a).view(half), part(b).view(half)) for part in (low_half, high_half)]
        return packed(*(np.maximum(each, 0) if clamps else each for each in halves))

    return elementwise(instruction, pairwise, *[instruction.type] * 3)


@decodes(*LOGIC, types=(*INTEGERS, "pred"))
def logic(instruction: Instruction) -> Step:
    return elementwise(instruction, LOGIC[instruction.name], *[instruction.type] * 3)


@decodes("mul", "mad", types=INTEGERS)
def multiply(instruction: Instruction) -> Step:
    type = result = instruction.type
    part = instruction.require("lo", "hi", "wide")
    product: Function = np.multiply if part == "lo" else high_product
    if part == "wide":
        result = f"{type[0]}{2 * int(type[1:])}"
        if result not in DTYPES:
            raise Unsupported(f"there is no .{result}")
        wide = DTYPES[result]
        product = lambda a, b: a.astype(wide) * b.astype(wide)  # noqa: E731
    if instruction.name == "mul":
        return elementwise(instruction, product, result, type, type)
    return elementwise(instruction, lambda a, b, c: product(a, b) + c, result, type, type, result)


@decodes("shl", "shr", types=INTEGERS)
def shift(instruction: Instruction) -> Step:
    """An amount over the width shifts everything out, in NumPy as in PTX."""
    function = np.left_shift if instruction.name == "shl" else np.right_shift
    type = instruction.type
    return elementwise(
        instruction, lambda a, b: function(a, np.minimum(b, 64).astype(a.dtype)), type, type, "u32"
    )
