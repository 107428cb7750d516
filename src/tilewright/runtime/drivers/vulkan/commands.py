"""Commands at fixed sizes. wgpu's command buffers run only once, so each submission encodes them again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.errors import Error
from tilewright.runtime import hal
from tilewright.runtime.drivers.vulkan.context import Context, VulkanBuffer
from tilewright.runtime.drivers.vulkan.executable import Pipeline
from tilewright.runtime.drivers.vulkan.transfers import as_dispatches
from tilewright.runtime.program import Command, Copy, Dispatch, Fill


class Window(NamedTuple):
    """The part of a buffer that is bound for one tensor."""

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
        find: Callable[[str], Pipeline],
        commands: Sequence[Command],
        sizes: hal.Sizes,
    ) -> None:
        self.context, self.commands = context, commands
        self.launches: list[list[Launch]] = []
        """For each command."""
        words: list[int] = []
        for number, command in enumerate(commands):
            dispatches = [command] if isinstance(command, Dispatch) and sizes[command.workgroups] > 0 else []
            if isinstance(command, Fill | Copy):
                dispatches += as_dispatches(command, sizes, context.window_bytes)
            self.launches.append([self._launch(d, find(d.kernel), number, sizes, words) for d in dispatches])
        self.parameters = VulkanBuffer(context, 4 * len(words)).write(np.array(words, np.uint32))
        self.status = VulkanBuffer(context, 4 * len(commands))

    def _launch(
        self, dispatch: Dispatch, pipeline: Pipeline, number: int, sizes: hal.Sizes, words: list[int]
    ) -> Launch:
        """Its parameters are appended to `words`."""
        context, workgroups, first = self.context, sizes[dispatch.workgroups], len(words)
        subject = f"node {dispatch.nodes[0]!r}" if dispatch.nodes else f"the kernel {dispatch.kernel!r}"
        most = context.limits["max-compute-workgroups-per-dimension"]
        if workgroups > (limit := min(most * most, 1 << 31)):
            raise Error(f"{subject} needs {workgroups:,} workgroups, but {context.title} allows {limit:,}")
        words += [workgroups, 0, number]
        words += [sizes[dim] >> shift & 0xFFFFFFFF for dim in dispatch.dims for shift in (0, 32)]
        windows = []
        for index, binding in enumerate(dispatch.bindings):
            offset = sizes[binding.offset]
            lead, size = offset % context.alignment, context.window_bytes
            if dispatch.extents:
                extent = sizes[dispatch.extents[index]]
                size = max(-(-(lead + extent) // 4) * 4, 4)
                if size > context.window_bytes:
                    raise Error(
                        f"{subject} uses a tensor of {extent:,} bytes, but {context.title} binds at most "
                        f"{context.window_bytes:,} at once: use smaller inputs, or another device"
                    )
            words.append(lead // 4)
            windows.append(Window(binding.slot, offset - lead, size))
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
                _resource(self.parameters, launch.parameters),
                self.status.handle,
                *map(_resource, buffers, launch.windows),
            ]
            entries = [{"binding": number, "resource": each} for number, each in enumerate(resources)]
            group = self.context.device.create_bind_group(layout=launch.pipeline.layout, entries=entries)
            kept[launch] = serials, group
        return kept[launch][1]


def _resource(buffer: VulkanBuffer, window: Window) -> dict[str, Any]:
    size = min(window.size, buffer.handle.size - window.offset)
    return {"buffer": buffer.handle, "offset": window.offset, "size": size}
