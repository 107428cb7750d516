"""Fills and copies as kernels. wgpu's own take only whole words, only zeros, and two buffers."""

from collections.abc import Iterator
from itertools import pairwise

from tilewright.runtime import hal
from tilewright.runtime.program import Copy, Dispatch, Fill, Reference, references

THREADS = 128

_KERNEL = """const threads = {threads};
@group(0) @binding(0) var<storage, read> parameters: array<u32>;
@group(0) @binding(1) var<storage, read_write> status: array<u32>;
@group(0) @binding(2) var<storage, read_write> written: array<u32>;
{declarations}
@compute @workgroup_size(threads)
fn {name}(at: Invocation) {{
    let word = (at.place.y * at.grid.x + at.place.x) * threads + at.thread;
    let first = i32(4u * word) - i32(parameters[3]);  // The place in the range of this word's first byte.
    let remaining = i32(parameters[5]) - first;
    if remaining <= 0 {{ return; }}
    {value}
    let low = u32(max(-first, 0));
    let place = parameters[9] + word;
    let count = u32(min(remaining, 4)) - low;
    written[place] = insertBits(written[place], value >> (8u * low), 8u * low, 8u * count);
}}"""

_FILL = """let turn = u32(first) % 8u;
    let near = parameters[7u + turn / 4u];
    let far = parameters[8u - turn / 4u];
    let value = (near >> (turn % 4u * 8u)) | ((far << 1u) << (31u - turn % 4u * 8u));"""

_COPY = """let byte = i32(4u * parameters[10] + parameters[7]) + first;
    let near = source[max(byte >> 2u, 0)];
    let far = source[min(u32((byte >> 2u) + 1), arrayLength(&source) - 1u)];
    let value = (near >> (u32(byte & 3) * 8u)) | ((far << 1u) << (31u - u32(byte & 3) * 8u));"""

_SOURCE = "@group(0) @binding(3) var<storage, read_write> source: array<u32>;"

KERNELS = {
    name: _KERNEL.format(threads=THREADS, name=name, declarations=declarations, value=value)
    for name, declarations, value in [("fill_bytes", "", _FILL), ("copy_bytes", _SOURCE, _COPY)]
}
"""A thread writes one word. The dims are the range's first byte within its word, its length, and then the
eight bytes of the pattern, or the source's first byte within its word."""


def as_dispatches(command: Fill | Copy, sizes: hal.Sizes, page_bytes: int) -> Iterator[Dispatch]:
    """In pieces that stay within a page of each buffer."""
    total = sizes[command.count] * command.width if isinstance(command, Fill) else sizes[command.bytes]
    cuts = {0, max(total, 0)}
    for each in references(command):
        cuts.update(range(-sizes[each.offset] % page_bytes, total, page_bytes))
    for done, end in pairwise(sorted(cuts)):
        length, start = end - done, sizes[command.target.offset] + done
        bindings = [Reference(command.target.slot, start)]
        if isinstance(command, Fill):
            pattern = (command.pattern % 256**command.width).to_bytes(command.width, "little") * 16
            kernel, last = "fill_bytes", int.from_bytes(pattern[done % 8 :][:8], "little")
        else:
            source = sizes[command.source.offset] + done
            bindings.append(Reference(command.source.slot, source))
            kernel, last = "copy_bytes", source % 4
        workgroups, extents = -(-(start % 4 + length) // (4 * THREADS)), (length,) * len(bindings)
        yield Dispatch(kernel, tuple(bindings), (start % 4, length, last), workgroups, extents=extents)
