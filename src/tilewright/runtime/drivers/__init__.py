"""Find devices by name."""

from dataclasses import dataclass

from tilewright.base.errors import Error
from tilewright.runtime.drivers.cpu.driver import CpuDriver
from tilewright.runtime.drivers.cuda.driver import CUDA, SIMULATOR
from tilewright.runtime.drivers.names import parse_device
from tilewright.runtime.drivers.rocm.driver import ROCM
from tilewright.runtime.drivers.vulkan.driver import VulkanDriver
from tilewright.runtime.hal import Device, Driver

DRIVERS: dict[str, Driver] = {
    "cpu": CpuDriver(),
    "cuda": CUDA,
    "cuda-sim": SIMULATOR,
    "rocm": ROCM,
    "vulkan": VulkanDriver(),
}


@dataclass(frozen=True)
class DeviceInfo:
    name: str
    available: bool
    detail: str
    """What the device is, or why it is missing."""


def find_driver(name: str) -> tuple[Driver, int]:
    """The driver and the index that a name such as `cpu` or `cuda:1` stands for."""
    kind, index = parse_device(name)
    if kind not in DRIVERS:
        raise Error(f"there is no driver for the device {name!r}: this version has {', '.join(DRIVERS)}")
    return DRIVERS[kind], index


def open_device(name: str, threads: int | None = None) -> Device:
    driver, index = find_driver(name)
    return driver.open(index, threads)


def list_devices() -> list[DeviceInfo]:
    found = []
    for kind, driver in DRIVERS.items():
        try:
            found += [DeviceInfo(name, True, detail) for name, detail in driver.describe().items()]
        except Error as reason:
            found.append(DeviceInfo(kind, False, str(reason)))
    return found
