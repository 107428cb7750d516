"""Instructions that a whole warpgroup executes: wgmma and setmaxnreg."""

from functools import lru_cache
from itertools import repeat
from typing import Any

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.simulator.decoding import Instruction, Step, decodes, elements, integer
from tilewright.simulator.instructions.access import WORD
from tilewright.simulator.instructions.warps import f16_values
from tilewright.simulator.lanes import LaneFault
from tilewright.simulator.operands import Unsupported
from tilewright.simulator.roles.accumulators import ROWS, Accumulator, Product, as_matrix
from tilewright.simulator.roles.barriers import Blocked
from tilewright.simulator.roles.clocks import WARPGROUP
from tilewright.simulator.roles.memory import swizzled
from tilewright.simulator.roles.warpgroup import Warpgroup, in_warpgroup

DEPTH = 16
SHAPES = {f"m64n{columns}k16": columns for columns in range(8, 257, 8)}
SWIZZLE_128_BYTES = 1


@decodes("wgmma")
def order_products(instruction: Instruction) -> Step:
    whole_warpgroup(instruction)
    action = instruction.require("fence", "commit_group", "wait_group")
    left = sum(map(integer, instruction.expect(action == "wait_group")))

    def step(group: Warpgroup) -> None:
        group.check_whole()
        queue = group.queue
        if action == "fence":
            queue.fences, queue.waited_since_fence = queue.fences + 1, False
            group.unfenced.clear()
        elif action == "commit_group":
            queue.open += 1
        else:
            queue.finished, queue.waited_since_fence = max(queue.finished, queue.open - 1 - left), True
            group.lent = {slot: last for slot, last in group.lent.items() if last > queue.finished}
            group.clocks.finish_wgmmas(queue.finished)

    return in_warpgroup(step)


def whole_warpgroup(instruction: Instruction) -> None:
    instruction.needs("sm_90a")
    instruction.require("sync")
    instruction.require("aligned")


@lru_cache(maxsize=4096)
def operand_chunks(descriptor: int, extent: int, transposed: bool) -> Array:
    """The 16-byte chunks of an operand, in the order (M or N, K), or (K, M or N) if it is transposed.

    Eight rows of 128 bytes are an atom. A row runs along K, and the stride offset leads to the next eight
    of M or N. Transposed, a row runs along M or N, the leading offset leads to the next 64 of those, and
    the stride offset to the next eight of K.
    """
    start, leading, stride = (descriptor >> shift & 0x3FFF for shift in (0, 16, 32))
    if descriptor >> 62 != SWIZZLE_128_BYTES or descriptor >> 49 & 7:
        message = f"descriptor {descriptor:#x}: the simulator has only the 128-byte swizzle, at base offset 0"
        raise LaneFault(message, 0, 0)
    height, width = (DEPTH, extent // 8) if transposed else (extent, DEPTH // 8)
    if start % 64 + min(width, 8) > 8:
        message = f"descriptor {descriptor:#x} does not start in the first row of a 1024-byte swizzle atom"
        raise LaneFault(f"{message}, or runs over its end", 0, 0)
    row, column = np.arange(height)[:, None], np.arange(width)
    return swizzled(start + row % 8 * 8 + row // 8 * stride + column % 8 + column // 8 * leading).ravel()


def shared_operand(group: Warpgroup, slot: int, extent: int, transposed: bool) -> Array:
    """The bits of (M or N, K)."""
    descriptor = group.common(group.registers[slot].view(np.uint64), None, "a matrix descriptor")
    bits = group.shared.read_operand(operand_chunks(descriptor, extent, transposed), group.queue.open)
    return bits.reshape(DEPTH, extent).T if transposed else bits.reshape(extent, DEPTH)


def stacked(group: Warpgroup, values: list[Array]) -> Array:
    words = np.empty((len(values), *group.shape), WORD)
    for word, value in zip(words, values, strict=True):
        word[...] = value.view(WORD)
    return words


def register_operand(group: Warpgroup, slots: list[int]) -> Array:
    """A is laid out as an accumulator of 16 columns, with two elements in each register."""
    halves = stacked(group, [group.registers[slot] for slot in slots]).view(np.uint16)
    return as_matrix(halves.transpose(0, 2, 1))


def numbers(bits: Array, type: str) -> Array:
    if type == "f16":
        return f16_values().take(bits)
    words: Array = bits.astype(WORD) << 16
    return words.view(np.float32).astype(np.float64)


def earlier_product(values: list[Any]) -> Product | None:
    """The product of the same shape that these registers hold in order. Only such a one may be in flight."""
    product = values[0].product if isinstance(values[0], Accumulator) else None
    if product is None or product.matrix.shape[1] != 2 * len(values):
        return None
    for index, value in enumerate(values):
        if type(value) is not Accumulator or value.product is not product or value.index != index:
            return None
    return product


@decodes("wgmma", types=("f16", "bf16"))
def multiply(instruction: Instruction) -> Step:
    """Like mma, it sums in f64 and rounds once."""
    whole_warpgroup(instruction)
    instruction.require("mma_async")
    type, columns = instruction.type, SHAPES[instruction.require(*SHAPES)]
    if instruction.types != ("f32", type, type):
        raise Unsupported("unknown instruction")
    in_registers = "".join(instruction.operands[1:2]).startswith("{")
    results, left, right, keep, *options = instruction.expect(7 if in_registers else 8)
    scale_a, scale_b, *transposed = map(integer, options)
    if {scale_a, scale_b} - {1, -1} or set(transposed) - {0, 1}:
        raise Unsupported("a scale is 1 or -1, and a transposition 0 or 1")
    a = [instruction.source(name, "b32") for name in elements(left, 4)] if in_registers else []
    a_descriptor = None if in_registers else instruction.source(left, "b64")
    b_descriptor, accumulates = instruction.source(right, "b64"), instruction.predicate(keep)
    d = [instruction.source(name, "f32") for name in elements(results, columns // 2)]
    instruction.writes += d
    used = [*a, *d]

    def step(group: Warpgroup) -> None:
        group.check_whole()
        queue = group.queue
        registers: list[Any] = group.registers
        held = [registers[slot] for slot in d]
        earlier = earlier_product(held)
        read = earlier is not None and earlier.fences_when_read == queue.fences
        if not queue.fences or read or not group.unfenced.isdisjoint(used):
            raise LaneFault("a wgmma.fence must come between other uses of a register and a wgmma", 0, 0)
        total = earlier.matrix if earlier else as_matrix(stacked(group, held).view(np.float32))
        if a_descriptor is None:
            a_bits = register_operand(group, a)
        else:
            a_bits = shared_operand(group, a_descriptor, ROWS, bool(transposed[0]))
        b_bits = shared_operand(group, b_descriptor, columns, bool(transposed[-1]))
        matrix = numbers(a_bits, type) @ numbers(b_bits, type).T
        if scale_a != scale_b:
            matrix = -matrix
        if group.common(accumulates(group), None, "whether they accumulate"):
            matrix += total
        product = Product(matrix.astype(np.float32), queue)
        for index, slot in enumerate(d):
            registers[slot] = Accumulator(product, index)
        group.lent.update(zip(used, repeat(queue.open)))

    return in_warpgroup(step)


@decodes("setmaxnreg", types=("u32",))
def set_register_limit(instruction: Instruction) -> Step:
    """Registers go to and from the block's pool, which starts empty."""
    whole_warpgroup(instruction)
    grows = instruction.blocks = instruction.require("inc", "dec") == "inc"
    limit = integer(instruction.expect(1)[0])
    if limit % 8 or not 24 <= limit <= 256:
        raise Unsupported("the count must be a multiple of 8 from 24 to 256")

    def step(group: Warpgroup) -> None:
        group.check_whole()
        block, present = group.block, group.register_limit
        if present is None:
            raise LaneFault("setmaxnreg needs .maxnreg, or .minnctapersm and a bound on threads", 0, 0)
        if limit != present and grows != (limit > present):
            raise LaneFault(f"setmaxnreg goes the wrong way, from {present} registers to {limit}", 0, 0)
        wanted = (limit - present) * WARPGROUP
        if wanted > block.spare_registers:
            raise Blocked(f"waits for {wanted} registers, but the pool has {block.spare_registers}", 0, 0)
        block.spare_registers -= wanted
        group.cluster.signals += 1
        group.register_limit = limit

    return in_warpgroup(step)
