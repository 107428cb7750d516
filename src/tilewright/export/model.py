"""All that an export is written from."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.base.dtypes import Array
from tilewright.base.signature import Requirement, State, TensorType
from tilewright.base.symbolic import Variable
from tilewright.ir.dialects import tile
from tilewright.runtime.program import Program
from tilewright.runtime.variants import with_code_of

MARK = "Written by tilewright export"
"""Every exported file holds this, and export replaces no file that does not."""


@dataclass(frozen=True)
class Kernel:
    name: str
    launch: tile.Launch
    buffers: int
    image: int = 0
    """For a GPU, which of the object's images holds it."""


@dataclass(frozen=True, eq=False)
class ExportedModel:
    name: str
    target: str
    driver: str
    triple: str
    """Of the processor that runs the object."""
    inputs: Sequence[tuple[str, TensorType]]
    outputs: Sequence[tuple[str, TensorType]]
    symbols: Sequence[Variable]
    rooms: Sequence[Variable]
    state: Sequence[State]
    requirements: Sequence[Requirement]
    is_random: bool
    kernels: Sequence[Kernel]
    code: bytes
    weights: Array
    host: Program | None
    """For a CPU. The host program of a GPU is in the code."""

    @property
    def programs(self) -> list[Program]:
        """For each processor, best first."""
        if not self.host:
            return []
        return [with_code_of(each, self.host) for each in self.host.variants] or [self.host]

    @property
    def session_inputs(self) -> dict[int, tuple[str, TensorType]]:
        """By their positions among all inputs."""
        return {n: each for n, each in enumerate(self.inputs) if all(s.input != n for s in self.state)}

    @property
    def session_outputs(self) -> dict[int, tuple[str, TensorType]]:
        return {n: each for n, each in enumerate(self.outputs) if all(s.output != n for s in self.state)}

    @property
    def session_symbols(self) -> list[Variable]:
        """Those that are a whole size of a session's input. Its state decides the others."""
        sizes = {size for _, type in self.session_inputs.values() for size in type.shape}
        return [each for each in self.symbols if each.expr in sizes]

    def identity(self) -> bytes:
        digest = hashlib.sha256(self.code)
        digest.update(self.weights.data)
        return digest.digest()


def variant_prefix(number: int) -> str:
    """Of the kernels for one of several processors."""
    return f"variant{number}_" if number else ""
