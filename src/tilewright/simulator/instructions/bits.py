"""Bit fields, byte permutes, funnel shifts and bit counts."""

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.simulator.decoding import Function, Instruction, Step, decodes, elementwise

REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)


def low_bits(count: Array, like: Array) -> Array:
    bits: Array = ~(~np.zeros((1, 1), like.dtype) << count.astype(like.dtype))
    return bits


def joined(low: Array, high: Array) -> Array:
    pair: Array = low | high.astype(np.uint64) << 32
    return pair


@decodes("bfe", types=("u32", "u64", "s32", "s64"))
def extract_field(instruction: Instruction) -> Step:
    def extract(a: Array, start: Array, length: Array) -> Array:
        start, length = (start & 0xFF).astype(a.dtype), (length & 0xFF).astype(a.dtype)
        field = low_bits(length, a)
        value: Array = a >> start & field
        if a.dtype.kind == "u":
            return value
        return np.where((length > 0) & (a >> (start + length - 1) & 1 == 1), value | ~field, value)

    return elementwise(instruction, extract, instruction.type, instruction.type, "u32", "u32")


@decodes("bfi", types=("b32", "b64"))
def insert_field(instruction: Instruction) -> Step:
    def insert(a: Array, b: Array, start: Array, length: Array) -> Array:
        field = low_bits(length & 0xFF, a) << (start & 0xFF)
        result: Array = b & ~field | a << (start & 0xFF) & field
        return result

    return elementwise(instruction, insert, *[instruction.type] * 3, "u32", "u32")


@decodes("prmt", types=("b32",))
def permute(instruction: Instruction) -> Step:
    def pick(a: Array, b: Array, selectors: Array) -> Array:
        pool = joined(a, b)
        result: Array = np.zeros((1, 1), np.uint32)
        for position in range(4):
            selector = selectors >> 4 * position
            byte = (pool >> (selector & 7) * 8).astype(np.uint32) & 0xFF
            if (selector & 8).any():
                byte = np.where(selector & 8, (byte >> 7) * 0xFF, byte)
            result = result | byte << 8 * position
        return result

    return elementwise(instruction, pick, *["b32"] * 4)


@decodes("shf", types=("b32",))
def funnel_shift(instruction: Instruction) -> Step:
    left, clamp = instruction.require("l", "r") == "l", instruction.require("clamp", "wrap") == "clamp"

    def shift(low: Array, high: Array, amount: Array) -> Array:
        amount = np.minimum(amount, 32) if clamp else amount & 31
        pair: Array = joined(low, high) >> (32 - amount if left else amount)
        return pair.astype(np.uint32)

    return elementwise(instruction, shift, *["b32"] * 4)


def leading_zeros(a: Array) -> Array:
    for distance in (1, 2, 4, 8, 16, 32):
        a = a | a >> distance
    count: Array = np.bitwise_count(~a)
    return count


@decodes("clz", "popc", types=("b32", "b64"))
def count_bits(instruction: Instruction) -> Step:
    count: Function = leading_zeros if instruction.name == "clz" else np.bitwise_count
    return elementwise(instruction, lambda a: count(a).astype(np.uint32), "u32", instruction.type)


@decodes("brev", types=("b32", "b64"))
def reverse_bits(instruction: Instruction) -> Step:
    def reverse(a: Array) -> Array:
        return REVERSED_BYTES.take(np.ascontiguousarray(a).view(np.uint8)).view(a.dtype).byteswap()

    return elementwise(instruction, reverse, instruction.type, instruction.type)
