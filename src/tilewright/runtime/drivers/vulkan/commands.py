"""Commands at fixed sizes. wgpu's command buffers run only once, so each submission encodes them again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.errors import Error
from tilewright.runtime import hal
from tilewright.runtime.drivers.vulkan.context import MOST_INDEXED_BYTES, Context, VulkanBuffer
from tilewright.runtime.drivers.vulkan.executable import Pipeline
from tilewright.runtime.drivers.vulkan.transfers import as_dispatches
from tilewright.runtime.program import Command, Copy, Dispatch, Fill


class Window(NamedTuple):
    """The part of a buffer that is bound for one tensor, or for one of its pages."""

    slot: int
    offset: int
    size: int


@dataclass(frozen=True, eq=False)
class Launch:
    pipeline: Pipeline
    grid: tuple[int, int]
    parameters: Window
    windows: tuple[Window, ...]


class VulkanCommandBuffer(hal.CommandBuffer):
    """wgpu orders any two dispatches that bind the same buffer, so a barrier needs nothing more.

    Each command has a word of `status`. Submissions share it, since each copies it before the next starts.
    """

    def __init__(
        self,
        context: Context,
        find: Callable[[str, tuple[int, ...]], Pipeline],
        commands: Sequence[Command],
        sizes: hal.Sizes,
    ) -> None:
        """`find` gives a kernel's pipeline for so many windows on each of its tensors."""
        self.context, self.commands = context, commands
        self.launches: list[list[Launch]] = []
        """For each command."""
        words: list[int] = []
        for number, command in enumerate(commands):
            dispatches = [command] if isinstance(command, Dispatch) and sizes[command.workgroups] > 0 else []
            if isinstance(command, Fill | Copy):
                dispatches += as_dispatches(command, sizes, context.page_bytes)
            self.launches.append([self._launch(each, find, number, sizes, words) for each in dispatches])
        self.parameters = VulkanBuffer(context, 4 * len(words)).write(np.array(words, np.uint32))
        self.status = VulkanBuffer(context, 4 * len(commands))

    def _launch(
        self,
        dispatch: Dispatch,
        find: Callable[[str, tuple[int, ...]], Pipeline],
        number: int,
        sizes: hal.Sizes,
        words: list[int],
    ) -> Launch:
        """Its parameters are appended to `words`."""
        context, workgroups, first = self.context, sizes[dispatch.workgroups], len(words)
        subject = f"node {dispatch.nodes[0]!r}" if dispatch.nodes else f"the kernel {dispatch.kernel!r}"
        most = context.limits["max-compute-workgroups-per-dimension"]
        if workgroups > (limit := min(most * most, 1 << 31)):
            raise Error(f"{subject} needs {workgroups:,} workgroups, but {context.title} allows {limit:,}")
        words += [workgroups, 0, number]
        words += [sizes[dim] >> shift & 0xFFFFFFFF for dim in dispatch.dims for shift in (0, 32)]
        tensors = []
        for index, binding in enumerate(dispatch.bindings):
            offset = sizes[binding.offset]
            windows = [Window(binding.slot, offset - offset % context.alignment, context.window_bytes)]
            if dispatch.extents:
                windows = _windows(context, binding.slot, offset, sizes[dispatch.extents[index]], subject)
            words.append((offset - windows[0].offset) // 4)
            tensors.append(windows)
        pipeline = find(dispatch.kernel, tuple(map(len, tensors)))
        windows = [*(each[0] for each in tensors), *(page for each in tensors for page in each[1:])]
        parameters = Window(0, 4 * first, 4 * (len(words) - first))
        words += [0] * (-len(words) % (context.alignment // 4))
        rows = -(-workgroups // most)
        return Launch(pipeline, (-(-workgroups // rows), rows), parameters, tuple(windows))

    def encode(self, compute: Any, launches: Sequence[Launch], table: Sequence[VulkanBuffer]) -> None:
        """Fill a compute pass, and end it."""
        for launch in launches:
            compute.set_pipeline(launch.pipeline.handle)
            compute.set_bind_group(0, self._bind_group(launch, table))
            compute.dispatch_workgroups(*launch.grid)
        compute.end()

    def _bind_group(self, launch: Launch, table: Sequence[VulkanBuffer]) -> Any:
        buffers = [table[window.slot] for window in launch.windows]
        serials = [buffer.serial for buffer in buffers]
        kept = max(buffers, key=lambda buffer: buffer.serial, default=self.status).bind_groups
        if launch not in kept or kept[launch][0] != serials:
            resources = [
                self.parameters.resource(launch.parameters.offset, launch.parameters.size),
                self.status.parts[0],
                *(table[slot].resource(offset, size) for slot, offset, size in launch.windows),
            ]
            entries = [{"binding": number, "resource": each} for number, each in enumerate(resources)]
            group = self.context.device.create_bind_group(layout=launch.pipeline.layout, entries=entries)
            kept[launch] = serials, group
        return kept[launch][1]


def _windows(context: Context, slot: int, offset: int, extent: int, subject: str) -> list[Window]:
    """One if it can hold the tensor, or else one for each page that the tensor touches."""
    start = offset - offset % context.alignment
    end = max(-(-(offset + extent) // 4) * 4, start + 4)
    if end - start <= min(context.window_bytes, context.part_bytes - start % context.part_bytes):
        return [Window(slot, start, end - start)]
    page = context.page_bytes
    start -= start % page
    if end - start > MOST_INDEXED_BYTES:
        raise Error(
            f"{subject} uses a tensor of {extent:,} bytes, but a kernel on {context.title} reaches at most "
            f"{MOST_INDEXED_BYTES - (offset - start):,}: use smaller inputs, or another device"
        )
    return [Window(slot, first, min(page, end - first)) for first in range(start, end, page)]
