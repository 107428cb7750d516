"""`options={"freeze": True}`: compile a graph for the very weights that it is called with."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from tilewright.processes.collector import rare_collections
from tilewright.torch_backend.options import Options
from tilewright.torch_backend.partition import Partition


class _Compiled(NamedTuple):
    run: Callable[..., Any]
    positions: Sequence[int]
    states: Sequence[tuple[int, int]]
    watchers: Sequence[Any]


class Frozen:
    """Modules of one class share a graph, so each has a program of its own, which goes when its weights do.

    A weight that PyTorch sees being changed is read at each call from then on.
    """

    def __init__(self, module: Any, options: Options, positions: Sequence[int]) -> None:
        self.module, self.options = module, options
        self.nodes = module.graph.find_nodes(op="placeholder")
        self.positions = [n for n in positions if _has_fixed_shape(self.nodes[n].meta.get("val"))]
        self.compiled: dict[tuple[int, ...], _Compiled] = {}

    def __call__(self, *arguments: Any) -> Any:
        owner = tuple(id(arguments[position]) for position in self.positions)
        known = self.compiled.get(owner)
        if known is None:
            known = self._compile(owner, arguments, self.positions)
        elif (states := [_state(arguments[position]) for position in known.positions]) != known.states:
            unchanged = [
                n for n, old, new in zip(known.positions, known.states, states, strict=True) if old == new
            ]
            known = self._compile(owner, arguments, unchanged)
        return known.run(*arguments)

    @rare_collections()
    def _compile(
        self, owner: tuple[int, ...], arguments: Sequence[Any], positions: Sequence[int]
    ) -> _Compiled:
        frozen = {self.nodes[position]: arguments[position] for position in positions}
        run, compiled = Partition(self.module, self.options, frozen=frozen).finish(), self.compiled
        watchers = [weakref.ref(arguments[n], lambda _: compiled.pop(owner, None)) for n in self.positions]
        compiled[owner] = made = _Compiled(
            run, positions, [_state(arguments[n]) for n in positions], watchers
        )
        return made


def _has_fixed_shape(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and all(isinstance(size, int) for size in example.shape)


def _state(weight: Any) -> tuple[int, int]:
    return weight.const_data_ptr(), 0 if weight.is_inference() else weight._version
