"""What a kind of machine can generate: for each kind of fusion, the generators in order of preference."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tilewright.base.symbolic import Dim
from tilewright.ir.dialects.graph import Packing
from tilewright.ir.tensor import Tensor
from tilewright.kernels import summary
from tilewright.kernels.group import Group
from tilewright.kernels.knobs import Knobs

ELEMENT_KINDS = ("pointwise", "insert", "scatter", "scan", "sort")

Form: TypeAlias = Callable[[Tensor], Tensor]
"""Another way to compute a product, such as Winograd's. Equal forms compare equal."""


@dataclass(frozen=True)
class Generator:
    name: str
    schedule: Callable[[Group, Any, Knobs], Any]
    """Takes the machine. Given the knobs that it once chose, it gives the same schedule."""
    write: Callable[[Group, Any], None]
    time: Callable[[Group, Any, Any], float] = lambda group, schedule, machine: 1
    """A prediction, by which the tuner ranks one fusion's schedules."""
    suits: Callable[[Group, Any], bool] = lambda group, machine: True
    packing: Callable[[Any], Packing] = lambda schedule: Packing()
    flops: Callable[[Group], Dim] = summary.flops


Generators: TypeAlias = Mapping[str, Sequence[Generator]]
