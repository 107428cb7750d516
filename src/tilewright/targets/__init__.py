"""Back ends: kernel IR to machine code."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from tilewright.base.errors import Error

if TYPE_CHECKING:
    from tilewright.runtime.program import Program
    from tilewright.targets.target import Target

FAMILIES = ("cpu", "cuda", "rocm", "vulkan")
"""Each is a module with a function such as `cpu_target`, and is imported only when it is asked for."""


def full_name(name: str, device: str | None = None) -> str:
    """A bare GPU name stands for the device that is installed."""
    name = str(name).strip().lower()
    if name == "cuda":
        from tilewright.runtime.drivers.cuda import installed_gpu
        from tilewright.targets.nvidia_chips import find_chip

        chip = find_chip((gpu := installed_gpu(device or name)).architecture)
        own = chip._replace(sms=gpu.multiprocessors, shared=gpu.shared_bytes // 1024)
        return f"cuda:{(chip if gpu.simulated else own).name}"
    if name == "rocm":
        from tilewright.runtime.drivers.rocm.driver import ROCM

        return f"rocm:{ROCM.installed_architecture(device or name)}"
    return "+".join(variants_of(name)).replace("+cpu:", "+") if "+" in name else name


def variants_of(name: str) -> list[str]:
    """The targets that a name such as `cpu:x86-64-v3+x86-64-v4` joins, best first. Others name only one."""
    family, _, models = (name := str(name).strip().lower()).partition(":")
    if "+" not in name:
        return [name]
    if family != "cpu":
        raise Error(f"cannot compile for '{name}': '+' joins processors, as in cpu:x86-64-v3+x86-64-v4")
    from tilewright.targets.cpu import best_first

    return [f"cpu:{each}" for each in best_first([each.strip() for each in models.split("+")])]


def names_target(name: str, program: Program) -> bool:
    """Whether the name is that of a program's target, is short for it, or joins all its variants."""
    name, own = str(name).strip().lower(), program.target
    if "+" in name:
        return set(name.replace(" ", "").replace("+", "+cpu:").split("+")) == {
            each.target for each in program.variants
        }
    return name in (own, own.partition(",")[0], own.partition(":")[0])


def installed(name: str, device: str | None) -> Target:
    """What stands for a target on this machine. A processor's name means the same everywhere."""
    family = name.partition(":")[0]
    here = name if family == "cpu" else full_name(family, device)
    wanted, found = (each.partition(",")[0].removesuffix("a") for each in (name, here))  # sm_90 is sm_90a.
    return find_target(name if wanted == found else here)


@cache
def find_target(name: str) -> Target:
    family, _, model = full_name(name).partition(":")
    if family not in FAMILIES:
        raise Error(f"unknown target '{name}'; use cpu, cuda, rocm or vulkan, or one such as cuda:sm_80")
    if "+" in model:
        raise Error(f"dumping, checking and tuning take one processor at a time, not '{name}'")
    target: Target = getattr(import_module(f"{__name__}.{family}"), f"{family}_target")(model)
    return target
