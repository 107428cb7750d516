"""Loads and stores in each state space, on unsigned values."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.simulator.batch import Batch
from tilewright.simulator.lanes import LaneFault, Mask, both, by_warp, first, refuse, spread
from tilewright.simulator.memory import Fault
from tilewright.simulator.shared_patterns import Pattern

Load = Callable[[Batch, Array, Mask, np.dtype[Any], int], Sequence[Array] | Array]
Store = Callable[[Batch, Array, Mask, Sequence[Array]], None]

WINDOW_BITS = 32
WINDOWS = {"shared": 1 << WINDOW_BITS, "local": 2 << WINDOW_BITS, "param": 3 << WINDOW_BITS}
"""Where these spaces lie among generic addresses. Any other generic address is global."""

SECTOR_BITS = 5


def check_alignment(address: Array, mask: Mask, size: int, space: str) -> None:
    message = f"misaligned access of {size} bytes at {space} address {{:#x}}"
    refuse(both(mask, address & (size - 1) != 0), message, address)


def count_global(batch: Batch, address: Array, mask: Mask) -> None:
    if counts := batch.counts():
        sectors = (address >> SECTOR_BITS).astype(np.int32) & 0x7FFFFFFF
        sectors = by_warp(sectors if mask is None else np.where(mask, sectors, -1), batch.threads, -1)
        ordered = sectors.transpose(0, 2, 1).copy()
        ordered.sort()
        distinct = np.count_nonzero(ordered[..., 1:] != ordered[..., :-1]) + np.count_nonzero(
            ordered[..., 0] >= 0
        )
        repeats = batch.blocks // sectors.shape[2]
        counts.global_requests += int(np.count_nonzero(ordered[..., -1] >= 0)) * repeats
        counts.global_sectors += int(distinct) * repeats


def allocations(batch: Batch, address: Array, mask: Mask, size: int) -> Iterator[tuple[Array, Array, Mask]]:
    """For each allocation touched: its contents as items of `size` bytes, each thread's item, and a mask.

    A thread outside the mask gets the item of one that is inside.
    """
    if mask is not None:
        highest = (address * mask).max()
        address = np.where(mask, address, highest)
    else:
        highest = address.max()
    if int(np.bitwise_or.reduce(address, axis=None)) & (size - 1):
        check_alignment(address, mask, size, "global")
    try:
        start, contents = batch.launch.memory.find(int(highest), size)
    except Fault as fault:
        raise LaneFault(str(fault), *first(both(mask, address == highest))) from None
    if address.min() >= start:
        items = contents[: contents.size // size * size].view(f"V{size}")
        yield items, (address - start).view(np.int64) >> (size.bit_length() - 1), mask
    else:
        yield from allocations(batch, address, both(mask, address >= start), size)
        yield from allocations(batch, address, both(mask, address < start), size)


def gather_global(batch: Batch, address: Array, mask: Mask, dtype: np.dtype[Any], count: int) -> Array:
    result: Any = None
    for items, index, lanes in allocations(batch, address, mask, dtype.itemsize * count):
        values = items.take(index).view(dtype).reshape(*index.shape, count).transpose(2, 0, 1)
        result = values if result is None or lanes is None else np.where(lanes, values, result)
    return np.ascontiguousarray(result)


def load_global(batch: Batch, address: Array, mask: Mask, dtype: np.dtype[Any], count: int) -> Array:
    count_global(batch, address, mask)
    return gather_global(batch, address, mask, dtype, count)


def store_global(batch: Batch, address: Array, mask: Mask, values: Sequence[Array]) -> None:
    count_global(batch, address, mask)
    packed = np.empty((*batch.shape, len(values)), values[0].dtype)
    for position, value in enumerate(values):
        packed[..., position] = value
    size = packed.itemsize * len(values)
    stored = packed.view(f"V{size}")[..., 0]
    for items, index, lanes in allocations(batch, address, mask, size):
        index = spread(index, batch.shape)
        if lanes is None:
            items.put(index, stored)
        else:
            active = np.flatnonzero(spread(lanes, batch.shape))
            items.put(index.take(active), stored.take(active))


def shared_pattern(batch: Batch, address: Array, mask: Mask, size: int) -> Pattern:
    pattern = batch.patterns.find(address, mask, size)
    if counts := batch.counts():
        accesses, conflicts = pattern.cost
        repeats = batch.blocks if pattern.uniform else 1
        counts.shared_accesses += accesses * repeats
        counts.bank_conflicts += conflicts * repeats
    return pattern


def load_shared(batch: Batch, address: Array, mask: Mask, dtype: np.dtype[Any], count: int) -> Array:
    return batch.shared.load(shared_pattern(batch, address, mask, dtype.itemsize * count), dtype)


def store_shared(batch: Batch, address: Array, mask: Mask, values: Sequence[Array]) -> None:
    batch.shared.store(shared_pattern(batch, address, mask, values[0].itemsize * len(values)), values)


def checked_offsets(address: Array, mask: Mask, size: int, nbytes: int, space: str) -> Array:
    outside = (address >= nbytes) | (address + size > nbytes)
    refuse(both(mask, outside), f"out-of-bounds access of {size} bytes at {space} address {{}}", address)
    check_alignment(address, mask, size, space)
    return np.where(outside, 0, address).astype(np.intp)


def load_parameter(batch: Batch, address: Array, mask: Mask, dtype: np.dtype[Any], count: int) -> Array:
    contents, size = batch.launch.parameters, dtype.itemsize
    offsets = checked_offsets(address, mask, size * count, contents.size, "parameter")
    values: Array = contents[: contents.size // size * size].view(dtype)
    index: Array = offsets // size + np.arange(count)[:, None, None]
    return values.take(index, mode="clip")


def load_local(batch: Batch, address: Array, mask: Mask, dtype: np.dtype[Any], count: int) -> list[Array]:
    offsets = checked_offsets(address, mask, dtype.itemsize * count, batch.launch.local_bytes, "local")
    index = (offsets // dtype.itemsize)[..., None]
    return [np.take_along_axis(batch.local.view(dtype), index + i, axis=2)[..., 0] for i in range(count)]


def store_local(batch: Batch, address: Array, mask: Mask, values: Sequence[Array]) -> None:
    size = values[0].itemsize
    offsets = checked_offsets(address, mask, size * len(values), batch.launch.local_bytes, "local")
    lanes = np.nonzero(spread(both(mask, np.ones((1, 1), bool)), batch.shape))
    index = spread(offsets // size, batch.shape)[lanes]
    for position, value in enumerate(values):
        batch.local.view(value.dtype)[(*lanes, index + position)] = spread(value, batch.shape)[lanes]


def store_parameter(batch: Batch, address: Array, mask: Mask, values: Sequence[Array]) -> None:
    refuse(both(mask, np.ones((1, 1), bool)), "store to a kernel parameter")


def windows(address: Array, mask: Mask) -> Iterator[tuple[str, Array, Array]]:
    elsewhere = both(mask, np.ones((1, 1), bool))
    for space, start in WINDOWS.items():
        inside = both(mask, address >> WINDOW_BITS == start >> WINDOW_BITS)
        if inside.any():
            elsewhere = elsewhere & ~inside
            yield space, address - start, inside
    if elsewhere.any():
        yield "global", address, elsewhere


def load_generic(batch: Batch, address: Array, mask: Mask, dtype: np.dtype[Any], count: int) -> list[Array]:
    result = [np.zeros((1, 1), dtype)] * count
    for space, offsets, lanes in windows(address, mask):
        values = LOADS[space](batch, offsets, lanes, dtype, count)
        result = [np.where(lanes, new, old) for new, old in zip(values, result, strict=True)]
    return result


def store_generic(batch: Batch, address: Array, mask: Mask, values: Sequence[Array]) -> None:
    for space, offsets, lanes in windows(address, mask):
        STORES[space](batch, offsets, lanes, values)


LOADS: dict[str, Load] = {
    "": load_generic,
    "global": load_global,
    "const": load_global,
    "shared": load_shared,
    "local": load_local,
    "param": load_parameter,
}
STORES: dict[str, Store] = {
    "": store_generic,
    "global": store_global,
    "shared": store_shared,
    "local": store_local,
    "param": store_parameter,
}
