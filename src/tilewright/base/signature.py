"""What a model takes and gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tilewright.base.cached import cached_property
from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, Shape, bounds, maximum, minimum, product, variables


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

    @cached_property
    def symbols(self) -> frozenset[str]:
        return frozenset(each.name for each in variables(*self.shape))

    def __str__(self) -> str:
        sizes = [str(size) if isinstance(size, int) else f"({size})" for size in self.shape]
        return "x".join([*sizes, self.dtype.name])


@dataclass(frozen=True)
class Requirement:
    """Two sizes that must agree for the model to make sense, checked before each run."""

    left: Dim
    right: Dim
    reason: str
    ones: Shape = ()
    """It also holds where one of these is 1, as in a broadcast."""

    @property
    def wanted(self) -> Dim:
        """It holds where `left` is this."""
        applies = product(minimum(maximum(size - 1, 1 - size), 1) for size in self.ones)
        return self.left + (self.right - self.left) * applies if self.ones else self.right

    @property
    def is_condition(self) -> bool:
        return bounds(self.left) == (0, 1) and self.right == 1

    def holds(self, value: Callable[[Dim], int]) -> bool:
        return value(self.left) == value(self.right) or 1 in map(value, self.ones)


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
class TreeNode:
    """A tree is a tuple of these, in which a container is followed by a subtree for each of its keys.

    A leaf is an `array`, which is the next input or output, an `unused` argument, or `none`. A container is a
    `list`, a `tuple`, a `dict`, a dict that is `numbered` by integers, or the `fields` of the class `name`.
    """

    kind: str
    keys: tuple[str, ...] = ()
    name: str = ""


def jax_key(entry: Any) -> Any:
    """The key, name or index in a step of a path through a pytree."""
    return next((getattr(entry, each) for each in ("key", "name", "idx") if hasattr(entry, each)), entry)


@dataclass(frozen=True)
class Labels:
    """The output of this number holds positions among `names`, and callers get those strings."""

    output: int
    names: tuple[str, ...]


@dataclass(frozen=True)
class Boundary:
    """Where what callers see differs from the tensors that kernels read and write. All are positions."""

    complex_inputs: tuple[int, ...] = ()
    complex_outputs: tuple[int, ...] = ()
    """Each of these has a last axis for the real and the imaginary part."""
    written_inputs: tuple[int, ...] = ()
    """The source program changes these. The last outputs hold their new values, and go back into them."""
    arguments: tuple[TreeNode, ...] = ()
    """How the source function takes the inputs, if it says: a pair of a tuple and a dict of keywords."""
    results: tuple[TreeNode, ...] = ()
    labels: tuple[Labels, ...] = ()
    ranked_outputs: tuple[int, ...] = ()
    """The last outputs hold the ranks of these, which the run finds. Leading axes beyond that are dropped."""
    optional_inputs: tuple[int, ...] = ()
    """Callers need not know of these."""


RANDOM_KEY = "tilewright.random_key"
"""The last input of a graph that draws random numbers. The runtime supplies it, and users never see it."""

RANDOM_KEY_TYPE = TensorType(DType.u64, (2,))
"""The seed, and the number of the call."""
