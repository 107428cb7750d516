"""Work out symbolic numbers at each call, from the arguments and results that hold their symbols."""

import math
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter

from tilewright.base.errors import Error
from tilewright.frontend.torch.sizes import SYMBOLIC, expression


class Symbols:
    """Adds the nodes for that to an FX graph."""

    def __init__(self, graph: Any) -> None:
        self.graph = graph
        self.sources: dict[Any, Callable[[], Any]] = {}

    def learn(self, node: Any, example: Any) -> None:
        if isinstance(example, torch.Tensor) and example.layout is torch.strided and not example.is_nested:
            for method, numbers in (("size", example.shape), ("stride", example.stride())):
                for axis, number in enumerate(numbers):
                    self._learn(number, lambda m=method, a=axis: self.graph.call_method(m, (node, a)))  # type: ignore[misc]
        else:
            self._learn(example, lambda: node)

    def value(self, expr: Any) -> Any:
        symbols = sorted(expr.free_symbols, key=str)
        if missing := [each for each in symbols if each not in self.sources]:
            raise Error(f"no argument of the graph gives the number {missing[0]}")
        if expr.is_Symbol:
            return self.sources[expr]()
        text = f"lambda {', '.join(map(str, symbols))}: {PythonPrinter().doprint(expr)}"
        function = eval(
            text, {"math": math, "torch": torch, "__name__": __name__}
        )  # No name in it is the user's.
        function.__name__ = function.__qualname__ = "number"
        return self.graph.call_function(function, tuple(self.sources[each]() for each in symbols))

    def _learn(self, example: Any, source: Callable[[], Any]) -> None:
        """A truth value that is read from data stands for an integer symbol that is 0 or 1."""
        if isinstance(example, SYMBOLIC):
            expr = expression(example)
            expr = expr.lhs if isinstance(expr, sympy.Eq) and expr.rhs == 1 else expr
            if expr.is_Symbol:
                self.sources.setdefault(expr, source)
