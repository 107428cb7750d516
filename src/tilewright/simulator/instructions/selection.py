"""Moves, comparisons and selects."""

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.simulator import rounding
from tilewright.simulator.batch import Batch
from tilewright.simulator.decoding import (
    FLOATS,
    INTEGERS,
    Function,
    Instruction,
    Step,
    decodes,
    elements,
    elementwise,
)
from tilewright.simulator.instructions.floats import high_half, low_half, widened
from tilewright.simulator.instructions.integers import LOGIC
from tilewright.simulator.operands import DTYPES, Unsupported
from tilewright.simulator.roles.warpgroup import in_warpgroup

ORDERS: dict[str, Function] = {
    "eq": np.equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
INTEGER_COMPARISONS: dict[str, Function] = {
    **ORDERS,
    "ne": np.not_equal,
    "lo": np.less,
    "ls": np.less_equal,
    "hi": np.greater,
    "hs": np.greater_equal,
}
FLOAT_COMPARISONS: dict[str, Function] = {
    **ORDERS,
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}


@decodes("mov", types=(*INTEGERS, *FLOATS, "pred"))
def move(instruction: Instruction) -> Step:
    target, source = instruction.expect(2)
    if target[0] == "{" or source[0] == "{":
        return unpack(instruction) if target[0] == "{" else pack(instruction)
    a, d = instruction.source(source, instruction.type), instruction.target(target, instruction.type)
    if instruction.scope.has_roles:
        return in_warpgroup(lambda group: group.move(d, a))
    return lambda batch: batch.write(d, batch.registers[a])


def part_type(instruction: Instruction, parts: list[str]) -> tuple[str, int]:
    bits = 8 * DTYPES[instruction.type].itemsize // max(1, len(parts))
    if instruction.type[0] != "b" or f"b{bits}" not in DTYPES:
        raise Unsupported(f"cannot split .{instruction.type} in {len(parts)}")
    return f"b{bits}", bits


def pack(instruction: Instruction) -> Step:
    parts, whole = elements(instruction.operands[1]), DTYPES[instruction.type]
    type, bits = part_type(instruction, parts)
    instruction.operands[1:] = parts

    def join(result: Array, *others: Array) -> Array:
        for position, value in enumerate(others, 1):
            result = result | value.astype(whole) << bits * position
        return result

    return elementwise(instruction, join, instruction.type, *[type] * len(parts))


def unpack(instruction: Instruction) -> Step:
    parts, whole = elements(instruction.operands[0]), DTYPES[instruction.type]
    type, bits = part_type(instruction, parts)
    a = instruction.source(instruction.operands[1], instruction.type)
    targets = [instruction.target(part, type) for part in parts]

    def step(batch: Batch) -> None:
        value = batch.registers[a].view(whole)
        for position, d in enumerate(targets):
            batch.write(d, (value >> bits * position if position else value).astype(DTYPES[type]))

    return step


def choose(a: Array, b: Array, condition: Array) -> Array:
    """A condition that all threads share keeps the result as uniform as the side that it picks."""
    holding = np.count_nonzero(condition)
    return a if holding == condition.size else np.where(condition, a, b) if holding else b


@decodes("selp", types=(*INTEGERS, "f32", "f64"))
def select(instruction: Instruction) -> Step:
    return elementwise(instruction, choose, *[instruction.type] * 3, "pred")


def comparison(instruction: Instruction) -> Function:
    type = instruction.type
    table = INTEGER_COMPARISONS if type in INTEGERS else FLOAT_COMPARISONS
    compare = table[instruction.require(*table)]
    if type in FLOATS and "16" in type:
        return lambda a, b: compare(widened(a, type), widened(b, type))
    if type == "f32" and instruction.take("ftz"):
        return lambda a, b: compare(rounding.flushed(a), rounding.flushed(b))
    return compare


@decodes("setp", types=(*INTEGERS, *FLOATS))
def set_predicate(instruction: Instruction) -> Step:
    """`p|q` takes the results for the two halves of a packed type, or else the result and its opposite."""
    type, compare, logic = instruction.type, comparison(instruction), instruction.take(*LOGIC)
    targets, left, right, *rest = instruction.expect(4 if logic else 3)
    if not logic and "|" not in targets and not type.endswith("x2"):
        return elementwise(instruction, compare, "pred", type, type)
    a, b = instruction.source(left, type), instruction.source(right, type)
    other = instruction.predicate(rest[0]) if logic else None
    slots = [instruction.target(target, "pred") for target in targets.split("|")]

    def step(batch: Batch) -> None:
        x, y = batch.registers[a].view(DTYPES[type]), batch.registers[b].view(DTYPES[type])
        if type.endswith("x2"):
            results = [compare(half(x), half(y)) for half in (low_half, high_half)]
        else:
            results = [holds := compare(x, y), ~holds]
        if other:
            results = [LOGIC[logic](result, other(batch)) for result in results]
        for slot, result in zip(slots, results, strict=False):
            batch.write(slot, result)

    return step
