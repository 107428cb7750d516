"""What to say when a value that decides the graph's structure is not known while compiling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.ir import BlockArgument

from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import variables
from tilewright.ir import primitives as p
from tilewright.ir.tensor import Tensor


@dataclass(frozen=True)
class Signature:
    """What is known of a model before the values are."""

    inputs: dict[str, TensorType]
    outputs: tuple[tuple[str, Any, Any], ...]
    """Name, NumPy type and shape as the model declares them: None if it does not, and "?" for a size."""


class NeedsValuesError(Error):
    """The model compiles only once the elements of `inputs` and the sizes of `symbols` are fixed."""

    def __init__(self, subject: str, inputs: Sequence[str] = (), symbols: Sequence[str] = ()) -> None:
        super().__init__(subject)
        self.subject, self.inputs, self.symbols = subject, tuple(inputs), tuple(symbols)

    def __str__(self) -> str:
        causes = [f"the values of input '{name}'" for name in self.inputs]
        causes += [f"the size '{name}' (pin it in shapes)" for name in self.symbols]
        reason = (
            f"it depends on {' and '.join(causes)}" if causes else "it can be worked out only during the run"
        )
        return f"{self.subject} must be known when compiling, but {reason}"


def needs_values(subject: str, tensors: Sequence[Tensor], input_names: Sequence[str]) -> NeedsValuesError:
    """Traces tensors back to the model inputs and symbols that they are computed from."""
    positions: set[int] = set()
    symbols: set[str] = set()
    seen, pending = set(tensors), list(tensors)
    while pending:
        tensor = pending.pop()
        if isinstance(tensor.value, BlockArgument):
            if tensor.value.block is not tensor.builder.entry or tensor.value.index >= len(input_names):
                return NeedsValuesError(subject)  # A loop's variable or a random number: no input fixes it.
            positions.add(tensor.value.index)
        sizes = tensor.primitive.values if isinstance(tensor.primitive, p.Sizes) else tensor.shape
        symbols.update(variable.name for variable in variables(*sizes))
        pending += (unseen := set(tensor.operands) - seen)
        seen |= unseen
    return NeedsValuesError(subject, [input_names[index] for index in sorted(positions)], sorted(symbols))
