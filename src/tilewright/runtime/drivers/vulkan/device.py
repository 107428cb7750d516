"""An adapter as a device."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, cast

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.runtime import hal
from tilewright.runtime.drivers.vulkan import helpers, transfers
from tilewright.runtime.drivers.vulkan.commands import VulkanCommandBuffer
from tilewright.runtime.drivers.vulkan.context import Context, VulkanBuffer
from tilewright.runtime.drivers.vulkan.executable import Pipeline, VulkanExecutable, compile_kernel
from tilewright.runtime.drivers.vulkan.submission import Submission
from tilewright.runtime.program import Binary, Command, Dispatch, Reference


class VulkanDevice(hal.Device):
    def __init__(self, name: str, adapter: Any, driver: hal.Driver) -> None:
        self.name, self.context, self._driver = name, Context(name, adapter), driver
        self.helpers = helpers.Helpers(self.context.features, self._try)
        self.helpers.check_loops(self.context.title)
        self.helpers.check_infinities(self.context.title)
        self._transfer = cache(lambda kernel: self._compile(kernel, transfers.KERNELS[kernel]))

    def allocate(self, nbytes: int) -> VulkanBuffer:
        return VulkanBuffer(self.context, nbytes)

    def upload(self, array: hal.AnyArray) -> VulkanBuffer:
        return self.mirror(array).write(array)

    def mirror(self, array: hal.AnyArray) -> VulkanBuffer:
        assert isinstance(array, np.ndarray)
        return self.allocate(array.nbytes)

    def load(self, binary: Binary, kernels: Iterable[str]) -> VulkanExecutable:
        self._driver.check(binary)
        return VulkanExecutable(self.context, self._compile, binary, kernels)

    def record(
        self, executable: hal.Executable, commands: Sequence[Command], sizes: hal.Sizes
    ) -> VulkanCommandBuffer:
        def find(kernel: str, pages: tuple[int, ...]) -> Pipeline:
            if kernel in transfers.KERNELS:
                return self._transfer(kernel)
            return cast(VulkanExecutable, executable).pipeline(kernel, pages)

        return VulkanCommandBuffer(self.context, find, commands, sizes)

    def submit(
        self, commands: hal.CommandBuffer, table: Sequence[hal.Buffer], timed: bool = False
    ) -> Submission:
        assert isinstance(commands, VulkanCommandBuffer)
        return Submission(commands, cast("Sequence[VulkanBuffer]", table), timed)

    def _compile(self, kernel: str, text: str) -> Pipeline:
        return compile_kernel(self.context, kernel, self.helpers.linked(text))

    def _try(self, text: str, data: Array) -> Array:
        """What one workgroup of the kernel `probe` makes of an array."""
        pipeline, buffer = compile_kernel(self.context, "probe", text), self.upload(data)
        dispatch = Dispatch("probe", (Reference(0),), (), 1)
        self.submit(
            VulkanCommandBuffer(self.context, lambda *_: pipeline, [dispatch], hal.Sizes({})), [buffer]
        )
        buffer.download(result := np.empty_like(data))
        return result
