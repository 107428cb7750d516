"""Recording: choose the script for the sizes of one run, and work out its words."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from tilewright.base.dtypes import Array
from tilewright.base.formulas import formulas
from tilewright.base.symbolic import Dim
from tilewright.runtime import hal
from tilewright.runtime.drivers.cuda_hip.executable import GpuExecutable
from tilewright.runtime.drivers.cuda_hip.script import Script
from tilewright.runtime.program import Command, Copy, Dispatch, Fill

CACHED_SCRIPTS = 32


@dataclass
class GpuCommandBuffer(hal.CommandBuffer):
    script: Script
    offsets: Array


class Recorder:
    def __init__(self, kind: type[Script], executable: GpuExecutable, commands: Sequence[Command]) -> None:
        amounts = [each for each in dict.fromkeys(map(_amount, commands)) if not isinstance(each, int)]
        self._amounts = formulas(amounts)
        self._script = lru_cache(CACHED_SCRIPTS)(partial(_script, kind, executable, commands, amounts))

    def __call__(self, sizes: hal.Sizes) -> GpuCommandBuffer:
        script = self._script(*[amount > 0 for amount in self._amounts(sizes.symbols)])
        return GpuCommandBuffer(script, script.offsets(sizes.symbols))


def _amount(command: Command) -> Dim:
    """A command has work if this is positive."""
    match command:
        case Dispatch(workgroups=amount) | Fill(count=amount) | Copy(bytes=amount):
            return amount
    return 1


def _script(
    kind: type[Script],
    executable: GpuExecutable,
    commands: Sequence[Command],
    amounts: Sequence[Dim],
    *are_positive: bool,
) -> Script:
    positive = {amount for amount, holds in zip(amounts, are_positive, strict=True) if holds}

    def has_work(amount: Dim) -> bool:
        return amount > 0 if isinstance(amount, int) else amount in positive

    return kind(executable, [each if has_work(_amount(each)) else None for each in commands])
