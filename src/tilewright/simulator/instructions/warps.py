"""Instructions in which the lanes of a warp exchange values: shuffles, votes and matrix fragments."""

from functools import cache

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.simulator import spaces
from tilewright.simulator.batch import Batch
from tilewright.simulator.decoding import Instruction, Step, decodes, elements
from tilewright.simulator.instructions.access import WORD, address_of
from tilewright.simulator.instructions.conversion import TF32_DROPPED
from tilewright.simulator.lanes import WARP, LaneFault, both, by_warp, refuse, spread
from tilewright.simulator.operands import DTYPES, Unsupported


def lane_ids(batch: Batch) -> Array:
    return np.arange(batch.threads, dtype=np.uint32)[:, None] % WARP


def ballot(batch: Batch, holds: Array) -> Array:
    """For each thread, the lanes of its warp where `holds`, as bits."""
    bits = by_warp(holds.astype(WORD) << lane_ids(batch), batch.threads)
    result: Array = np.bitwise_or.reduce(bits, axis=1).repeat(WARP, axis=0)[: batch.threads]
    return result


def check_members(batch: Batch, members: Array) -> None:
    if batch.mask is None and members.size == 1 and members[0, 0] == 0xFFFFFFFF:
        return
    refuse(both(batch.mask, members >> lane_ids(batch) & 1 == 0), "this thread is not in its own member mask")
    if batch.mask is not None:
        absent = members & ballot(batch, ~batch.mask)
        refuse(batch.mask & (absent != 0), "lanes {:#010x} of the member mask do not get here", absent)


def check_whole_warps(batch: Batch) -> None:
    if batch.threads % WARP:
        raise LaneFault("the instruction needs whole warps", batch.threads - 1, 0)
    check_members(batch, np.full((1, 1), 0xFFFFFFFF, WORD))


@decodes("shfl", types=("b32",))
def shuffle(instruction: Instruction) -> Step:
    instruction.require("sync")
    mode = instruction.require("up", "down", "bfly", "idx")
    targets, *operands = instruction.expect(5)
    sources = [instruction.source(operand, "b32") for operand in operands]
    slots = [instruction.target(*pair) for pair in zip(targets.split("|"), ("b32", "pred"), strict=False)]

    def step(batch: Batch) -> None:
        value, b, c, members = (batch.registers[slot].view(WORD) for slot in sources)
        check_members(batch, members)
        lane, b, segment = lane_ids(batch).astype(np.intp), b & 31, c >> 8 & 31
        bound = lane & segment | c & 31 & ~segment
        if mode == "idx":
            other = lane & segment | b & ~segment
        else:
            other = lane - b if mode == "up" else lane + b if mode == "down" else lane ^ b
        valid = other >= bound if mode == "up" else other <= bound
        thread = np.arange(batch.threads)[:, None] + np.where(valid, other - lane, 0)
        rows = by_warp(value, batch.threads, 0xFFFFFFFF).reshape(-1, value.shape[1])
        moved = (
            rows.take(thread[:, 0], axis=0) if thread.shape[1] == 1 else np.take_along_axis(rows, thread, 0)
        )
        for slot, result in zip(slots, (moved, valid), strict=False):
            batch.write(slot, result)

    return step


@decodes("vote", types=("pred", "b32"))
def vote(instruction: Instruction) -> Step:
    instruction.require("sync")
    mode = instruction.require(*(("all", "any", "uni") if instruction.type == "pred" else ("ballot",)))
    target, operand, member_mask = instruction.expect(3)
    predicate, m = instruction.predicate(operand), instruction.source(member_mask, "b32")
    d = instruction.target(target, instruction.type)

    def step(batch: Batch) -> None:
        members, holds = batch.registers[m].view(WORD), predicate(batch)
        check_members(batch, members)
        ayes, noes = ballot(batch, holds) & members, ballot(batch, ~holds) & members
        results = {"ballot": ayes, "any": ayes != 0, "all": noes == 0, "uni": (ayes == 0) | (noes == 0)}
        batch.write(d, results[mode])

    return step


@decodes("elect")
def elect(instruction: Instruction) -> Step:
    """PTX leaves open which member it is. This takes the lowest."""
    instruction.needs("sm_90")
    instruction.require("sync")
    targets, member_mask = instruction.expect(2)
    m, (lane, _, chosen) = instruction.source(member_mask, "b32"), targets.partition("|")
    d, p = instruction.target(lane, "b32"), instruction.target(chosen, "pred")

    def step(batch: Batch) -> None:
        members = batch.registers[m].view(WORD)
        check_members(batch, members)
        leader = np.bitwise_count(~members & (members - 1)).astype(WORD)
        batch.write(d, leader)
        batch.write(p, lane_ids(batch) == leader)

    return step


@decodes("ldmatrix", types=("b16",))
def load_matrices(instruction: Instruction) -> Step:
    """Lane 8m + r names row r of matrix m. Lane 4g + t gets elements 2t and 2t + 1 of row g, or column g."""
    instruction.needs("sm_75")
    for modifier in ("sync", "aligned", "m8n8"):
        instruction.require(modifier)
    instruction.require("shared", "shared::cta")
    count, transposed = int(instruction.require("x1", "x2", "x4")[1]), instruction.take("trans")
    registers, location = instruction.expect(2)
    address = address_of(instruction, location, "shared")
    targets = [instruction.target(name, "b32") for name in elements(registers, count)]

    def step(batch: Batch) -> None:
        check_whole_warps(batch)
        mask = batch.mask if count == 4 else both(batch.mask, lane_ids(batch) < 8 * count)
        words = batch.shared.load(spaces.shared_pattern(batch, address(batch), mask, 16), WORD, by_warp=True)
        rows = words.reshape(4, -1, 4, 8, batch.blocks)[:, :, :count]  # word, warp, matrix, row, block
        if transposed:
            even, odd = rows[:, :, :, ::2], rows[:, :, :, 1::2]
            columns = np.stack([even & 0xFFFF | odd << 16, even >> 16 | odd & 0xFFFF0000])
            matrices = columns.transpose(3, 2, 1, 0, 4, 5)
        else:
            matrices = rows.transpose(2, 1, 3, 0, 4)
        for target, matrix in zip(targets, matrices.reshape(count, *batch.shape), strict=True):
            batch.write(target, matrix)

    return step


BYTES = ("s8", "u8")
SHAPES = {
    # the first target that has it, and the registers of A and of B
    ("f16", "m16n8k8"): ("sm_75", 2, 1),
    ("f16", "m16n8k16"): ("sm_80", 4, 2),
    ("bf16", "m16n8k8"): ("sm_80", 2, 1),
    ("bf16", "m16n8k16"): ("sm_80", 4, 2),
    ("tf32", "m16n8k8"): ("sm_80", 4, 2),
    **{(type, "m8n8k16"): ("sm_75", 1, 1) for type in BYTES},
    **{(type, "m16n8k16"): ("sm_80", 2, 1) for type in BYTES},
    **{(type, "m16n8k32"): ("sm_80", 4, 2) for type in BYTES},
}


@cache
def f16_values() -> Array:
    """Looking one up is faster than NumPy's conversion."""
    return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float64)


def fragment(batch: Batch, slots: list[int], type: str, row_groups: int) -> Array:
    """An operand as f64 (warps, blocks, rows, k), with B's columns as its rows.

    Lane 4g + t holds row g, or g + 8 in A's odd registers. A and B order k alike, so any order will do.
    """
    warps, blocks = batch.threads // WARP, batch.blocks
    words = np.empty((warps, blocks, row_groups, 8, len(slots) // row_groups, 4), WORD)
    for position, slot in enumerate(slots):
        lanes = spread(batch.registers[slot].view(WORD), batch.shape).reshape(warps, 8, 4, blocks)
        words[:, :, position % row_groups, :, position // row_groups] = lanes.transpose(0, 3, 1, 2)
    words = words.reshape(warps, blocks, 8 * row_groups, -1)
    if type in BYTES:
        return words.view(DTYPES[type]).astype(np.float64)
    if type == "f16":
        return f16_values().take(words.view(np.uint16))
    bits = words & (0xFFFFFFFF - TF32_DROPPED) if type == "tf32" else words.view(np.uint16).astype(WORD) << 16
    return bits.view(np.float32).astype(np.float64)


@decodes("mma", types=("f32", "s32"))
def multiply_matrices(instruction: Instruction) -> Step:
    """Floats are summed in f64 and rounded once, since PTX leaves the order and the rounding open.

    Integers are exact, and wrap unless the instruction saturates.
    """
    for modifier in ("sync", "aligned", "row", "col"):
        instruction.require(modifier)
    if len(instruction.types) != 4:
        raise Unsupported("expected four types")
    result, left, right, total = instruction.types
    shapes = [shape for type, shape in SHAPES if type == left]
    is_whole = left in BYTES
    suits = right in BYTES if is_whole else right == left
    if not (shapes and suits and result == total == ("s32" if is_whole else "f32")):
        raise Unsupported("unknown instruction")
    target, of_a, of_b = SHAPES[left, instruction.require(*shapes)]
    instruction.needs(target)
    saturates, halves = is_whole and instruction.take("satfinite"), of_a // of_b
    results, *operands = instruction.expect(4)
    a, b, c = (
        [instruction.source(name, "b32") for name in elements(operand, count)]
        for operand, count in zip(operands, (of_a, of_b, 2 * halves), strict=True)
    )
    targets = [instruction.target(name, total) for name in elements(results, 2 * halves)]

    def step(batch: Batch) -> None:
        check_whole_warps(batch)
        product = fragment(batch, a, left, halves) @ fragment(batch, b, right, 1).swapaxes(2, 3)
        # Register 2h + i of lane 4g + t holds row 8h + g, column 2t + i.
        by_lane = product.reshape(-1, batch.blocks, halves, 8, 4, 2).transpose(2, 5, 0, 3, 4, 1)
        parts = by_lane.reshape(2 * halves, *batch.shape)
        sums = [part + batch.registers[slot].view(DTYPES[total]) for part, slot in zip(parts, c, strict=True)]
        for target, exact in zip(targets, sums, strict=True):
            if is_whole:
                exact = (exact.clip(-(2**31), 2**31 - 1) if saturates else exact).astype(np.int64)
            batch.write(target, exact.astype(DTYPES[total]))

    return step
