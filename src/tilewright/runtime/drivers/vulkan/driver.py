"""Finding adapters. Each is opened once, and serves every model of the process."""

import importlib
import threading
from contextlib import suppress
from typing import Any

from tilewright.base.errors import Error
from tilewright.runtime import hal
from tilewright.runtime.drivers.names import device_name
from tilewright.runtime.program import Binary

_PREFERENCE = {"DiscreteGPU": 0, "IntegratedGPU": 1, "CPU": 3}
_BACKENDS = ("Vulkan", "Metal", "D3D12")
"""wgpu translates WGSL for each. A GPU that has two of them is listed twice, in this order."""


class VulkanDriver(hal.Driver):
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._adapters: list[Any] = []
        self._devices: dict[int, hal.Device] = {}

    def describe(self) -> dict[str, str]:
        """Only running a kernel shows whether an adapter is usable, so this opens them."""
        found, refusals = {}, []
        for index, adapter in enumerate(self._find()):
            try:
                found[self.open(index, None).name] = "{device}, {description} ({backend_type})".format_map(
                    adapter.info
                )
            except Error as reason:
                refusals.append(reason)
        if not found:
            raise refusals[0]
        return found

    def open(self, index: int, threads: int | None) -> hal.Device:
        adapters = self._find()
        if index >= len(adapters):
            names = ", ".join(device_name("vulkan", each) for each in range(len(adapters)))
            raise Error(f"there is no device 'vulkan:{index}': this machine has {names}")
        from tilewright.runtime.drivers.vulkan.device import VulkanDevice  # It imports wgpu.

        with self._lock:
            if index not in self._devices:
                self._devices[index] = VulkanDevice(device_name("vulkan", index), adapters[index], self)
            return self._devices[index]

    def check(self, binary: Binary) -> None:
        if binary.driver != "vulkan":
            raise Error(
                f"a Vulkan device cannot run code for {binary.driver}: compile for the target 'vulkan'"
            )

    def _find(self) -> list[Any]:
        with self._lock:
            self._adapters = self._adapters or _adapters()
            return self._adapters


def _adapters() -> list[Any]:
    try:
        wgpu = importlib.import_module("wgpu")
        extras = importlib.import_module("wgpu.backends.wgpu_native.extras")
    except ImportError as reason:
        raise Error(f"Vulkan needs the package wgpu ({reason}): pip install 'tilewright[vulkan]'") from None
    with suppress(RuntimeError):  # The program has set up wgpu already.
        extras.set_instance_extras(["Vulkan", "Metal", "DX12"])
    adapters = [each for each in wgpu.gpu.enumerate_adapters_sync() if each.info["backend_type"] in _BACKENDS]
    if not adapters:
        raise Error(
            "there is no Vulkan adapter, nor one for Metal or Direct3D 12: install a driver, "
            "and on Linux the Vulkan loader (libvulkan1), and check VK_ICD_FILENAMES"
        )
    return sorted(adapters, key=lambda adapter: _rank(adapter.info))


def _rank(info: dict[str, str]) -> tuple[int, int]:
    return _PREFERENCE.get(info["adapter_type"], 2), _BACKENDS.index(info["backend_type"])
