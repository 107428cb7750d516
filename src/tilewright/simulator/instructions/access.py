"""Loads, stores and asynchronous copies."""

from collections.abc import Callable

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.simulator import spaces
from tilewright.simulator.batch import Batch
from tilewright.simulator.decoding import INTEGERS, Instruction, Step, decodes, elements, elementwise, integer
from tilewright.simulator.lanes import both, refuse
from tilewright.simulator.operands import DTYPES, UNSIGNED, Unsupported, literal

TYPES = (*INTEGERS, "f32", "f64")
HINTS = ("nc", "volatile", "weak", "ca", "cg", "cs", "lu", "cv", "wb", "wt")
WORD = UNSIGNED[4]


def take_space(instruction: Instruction) -> str:
    return instruction.take("global", "shared", "shared::cta", "local", "param", "const").split(":")[0]


def address_of(instruction: Instruction, operand: str, space: str) -> Callable[[Batch], Array]:
    """`[base]` or `[base+offset]`. Only shared and local addresses may have 32 bits."""
    if operand[0] != "[":
        raise Unsupported(f"'{operand}' is not an address")
    base, _, offset = "".join(operand[1:-1].split()).partition("+")
    short = space in ("shared", "local") and instruction.width(base, "u32") == 4
    type = "u32" if short else "u64"
    slot, dtype = instruction.source(base, type), DTYPES[type]
    if offset in ("", "0"):
        return lambda batch: batch.registers[slot].view(dtype)
    distance = literal(offset, type)
    return lambda batch: batch.registers[slot].view(dtype) + distance


def shape_of_access(instruction: Instruction) -> tuple[str, int]:
    """The state space and the number of elements."""
    while instruction.take(*HINTS):
        pass
    space, count = take_space(instruction), int(instruction.take("v2", "v4")[1:] or 1)
    size = count * DTYPES[instruction.type].itemsize
    if size > 16:
        raise Unsupported("an access has at most 16 bytes")
    if space in ("shared", ""):
        instruction.scope.shared_granule = min(instruction.scope.shared_granule, size)
    return space, count


@decodes("ld", "ldu", types=TYPES)
def load(instruction: Instruction) -> Step:
    (space, count), type = shape_of_access(instruction), instruction.type
    registers, location = instruction.expect(2)
    address, read = address_of(instruction, location, space), spaces.LOADS[space]
    dtype, names = DTYPES[type], elements(registers, count)
    bits, size = UNSIGNED[dtype.itemsize], max(instruction.width(name, type) for name in names)
    targets = [instruction.target(name, f"b{8 * size}") for name in names]

    def step(batch: Batch) -> None:
        values = read(batch, address(batch), batch.mask, bits, count)
        for target, value in zip(targets, values, strict=True):
            batch.write(target, value if size == dtype.itemsize else value.view(dtype).astype(UNSIGNED[size]))

    return step


@decodes("st", types=TYPES)
def store(instruction: Instruction) -> Step:
    (space, count), type = shape_of_access(instruction), instruction.type
    if space in ("const", "param"):
        raise Unsupported(f"cannot store to .{space}")
    location, registers = instruction.expect(2)
    address, write = address_of(instruction, location, space), spaces.STORES[space]
    bits = UNSIGNED[DTYPES[type].itemsize]
    sources = []
    for name in elements(registers, count):
        size = instruction.width(name, type)
        sources.append(
            (instruction.source(name, type if size == bits.itemsize else f"b{8 * size}"), UNSIGNED[size])
        )

    def step(batch: Batch) -> None:
        values = [batch.registers[slot].view(held).astype(bits, copy=False) for slot, held in sources]
        write(batch, address(batch), batch.mask, values)

    return step


@decodes("cvta", types=("u64",))
def convert_address(instruction: Instruction) -> Step:
    start = spaces.WINDOWS.get(take_space(instruction), 0)
    distance = literal(str(-start if instruction.take("to") else start), "u64")
    return elementwise(instruction, lambda address: address + distance, "u64", "u64")


@decodes("cp")
def asynchronous_copy(instruction: Instruction) -> Step:
    instruction.require("async")
    action = instruction.require("ca", "cg", "commit_group", "wait_group", "wait_all")
    if action == "commit_group":
        return lambda batch: batch.shared.commit(batch.mask)
    if action == "wait_group":
        groups = integer(instruction.expect(1)[0])
        return lambda batch: batch.shared.wait(batch.mask, groups)
    if action == "wait_all":

        def wait_all(batch: Batch) -> None:
            batch.shared.commit(batch.mask)
            batch.shared.wait(batch.mask, 0)

        return wait_all
    return start_copy(instruction, (16,) if action == "cg" else (4, 8, 16))


def start_copy(instruction: Instruction, sizes: tuple[int, ...]) -> Step:
    instruction.require("shared", "shared::cta")
    instruction.require("global")
    instruction.take("L2::64B", "L2::128B", "L2::256B")
    operands = instruction.expect(3 if len(instruction.operands) == 3 else 4)
    target, source = (
        address_of(instruction, operands[0], "shared"),
        address_of(instruction, operands[1], "global"),
    )
    size, present = integer(operands[2]), instruction.source(operands[-1], "u32")
    if size not in sizes:
        raise Unsupported(f"cannot copy {size} bytes")
    instruction.scope.shared_granule = min(instruction.scope.shared_granule, size)

    def step(batch: Batch) -> None:
        words = zero_filled(batch, source(batch), batch.registers[present].view(WORD), size)
        batch.shared.start_copy(spaces.shared_pattern(batch, target(batch), batch.mask, size), words)

    return step


def zero_filled(batch: Batch, address: Array, present: Array, size: int) -> list[Array]:
    """The words of `size` bytes, of which only the first `present` are read."""
    mask, count = batch.mask, size // 4
    whole = present == size
    if whole.all():
        return list(spaces.load_global(batch, address, mask, WORD, count))
    refuse(both(mask, present > size), f"cp.async reads {{}} bytes to fill {size}", present)
    spaces.count_global(batch, address, both(mask, present > 0))
    words = [np.zeros((1, 1), WORD)] * count
    if (lanes := both(mask, whole)).any():
        words = list(spaces.gather_global(batch, address, lanes, WORD, count) * lanes)
    if (partial := both(mask, ~whole & (present > 0))).any():
        spaces.check_alignment(address, partial, size, "global")
        for byte in range(size):
            if (lanes := partial & (present > byte)).any():
                value = spaces.gather_global(batch, address + byte, lanes, UNSIGNED[1], 1)[0] * lanes
                words[byte // 4] = words[byte // 4] | value.astype(WORD) << byte % 4 * 8
    return words


@decodes("trap")
def trap(instruction: Instruction) -> Step:
    return lambda batch: refuse(both(batch.mask, np.ones((1, 1), bool)), "trap")
