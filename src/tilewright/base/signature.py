"""What a model takes and gives."""

from dataclasses import dataclass

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape, product


@dataclass(frozen=True)
class TensorType:
    """Elements lie in row-major order. Other layouts are written as views."""

    dtype: DType
    shape: Shape

    @property
    def count(self) -> Dim:
        return product(self.shape)

    @property
    def bytes(self) -> Dim:
        return self.count * self.dtype.size

    def __str__(self) -> str:
        sizes = [str(size) if isinstance(size, int) else f"({size})" for size in self.shape]
        return "x".join([*sizes, self.dtype.name])


@dataclass(frozen=True)
class Requirement:
    """Two sizes that must agree for the model to make sense, checked before each run."""

    left: Dim
    right: Dim
    reason: str


@dataclass(frozen=True)
class State:
    """The output of this number feeds the input of this number in a session's next call.

    With an `axis`, the output is the input made longer. Kernels then ignore the input's buffer, and expect
    its elements in the output's, whose size on that axis is the symbol `capacity`.
    """

    input: int
    output: int
    axis: int = -1
    length: Dim = 0
    new_length: Dim = 0
    capacity: Dim = 0


@dataclass(frozen=True)
class Boundary:
    """Where what callers see differs from the tensors that kernels read and write. All are positions."""

    complex_inputs: tuple[int, ...] = ()
    complex_outputs: tuple[int, ...] = ()
    """Each of these has a last axis for the real and the imaginary part."""
    written_inputs: tuple[int, ...] = ()
    """The source program changes these. The last outputs hold their new values, and go back into them."""


RANDOM_KEY = "tilewright.random_key"
"""The last input of a graph that draws random numbers. The runtime supplies it, and users never see it."""

RANDOM_KEY_TYPE = TensorType(DType.u64, (2,))
"""The seed, and the number of the call."""
