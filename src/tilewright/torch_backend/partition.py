"""Cut an ATen graph into pieces that we compile, around the ops that we lack.

The result is an FX graph that calls the pieces and those ops. It also takes each view that leaves a piece,
from a base that has PyTorch's strides, so results share memory exactly as they do in eager mode.
"""

import logging
import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from tilewright.base.errors import Error
from tilewright.frontend.torch.importer import NUMBERS, is_arithmetic_on_numbers, op_name
from tilewright.frontend.torch.sizes import SYMBOLIC, expression
from tilewright.frontend.torch.views import is_view
from tilewright.torch_backend.call import Number
from tilewright.torch_backend.layouts import Order, in_order, is_dense, order_of
from tilewright.torch_backend.numbers import Symbols
from tilewright.torch_backend.options import Options
from tilewright.torch_backend.piece import Piece

LOG = logging.getLogger("tilewright")
LEFT_TO_PYTORCH: set[str] = set()
"""The ops that have been logged."""


class Partition:
    """Outputs after the first `visible` are read only by a backward graph, which is given their `layouts`."""

    def __init__(
        self,
        module: Any,
        options: Options,
        visible: int | None = None,
        layouts: Mapping[str, Order] | None = None,
        frozen: Mapping[Any, Any] | None = None,
    ) -> None:
        self.module, self.options, self.visible = module, options, visible
        self.layouts, self.frozen = layouts or {}, frozen or {}
        self.graph = torch.fx.Graph()
        self.symbols = Symbols(self.graph)
        self.copies: dict[Any, Any] = {}
        self.calls: dict[Piece, Any] = {}
        self.owners: dict[Any, Piece] = {}
        self.chosen_layouts: dict[str, Order] = {}
        places = [each.device for node in module.graph.nodes for each in _tensors(node)]
        self.place = next((place for place in places if place.type != "cpu"), torch.device("cpu"))
        self.settings = options.settings(self.place)
        self.reads_strides = any("as_strided" in op_name(node.target) for node in module.graph.nodes)

    def finish(self) -> Callable[..., Any]:
        piece = self.new_piece()
        for node in self.module.graph.nodes:
            if node.op == "placeholder":
                self.copy(node)
            elif node.op != "call_function" or is_arithmetic_on_numbers(node):
                continue
            elif node.target is operator.getitem and node.args[0] not in self.owners:
                self.copy(node)
            elif not self.joins(node, piece):
                self.close(piece)
                self.copy(node)
                piece = self.new_piece()
        self.close(piece)
        self.add_outputs()
        for piece, call in self.calls.items():
            if piece.outputs or piece.asserts:
                call.target = piece.compiled(self.settings, self.options.threads, self.place).run
                self.chosen_layouts |= {node.name: order for node, order in piece.chosen.items()}
            else:
                self.graph.erase_node(call)
        # A `GraphModule` would keep its globals, and so our programs, for as long as the process lives.
        code = self.graph.python_code("self")
        exec(code.src, code.globals)
        return partial(code.globals.pop("forward"), self.module)

    def new_piece(self) -> Piece:
        return Piece(self.symbols.sources.keys(), self.layouts, self.frozen)

    def joins(self, node: Any, piece: Piece) -> bool:
        try:
            if any(each.device != self.place for each in _tensors(node)):
                raise Error(f"its result is not on {self.place}")
            if self.reads_strides and not is_view(node) and not all(map(is_dense, _tensors(node))):
                raise Error("its result has gaps in memory")
            piece.add(node)
        except Error as reason:
            if not is_view(node) and not isinstance(node.meta.get("val"), NUMBERS):
                _log(node, reason)
            return False
        self.owners[node] = piece
        return True

    def close(self, piece: Piece) -> None:
        if piece.nodes:
            self.calls[piece] = self.graph.call_function(tuple, ())
            for node in piece.nodes:  # Their sizes may need symbols, which must be inputs before the call.
                for example in _tensors(node):
                    piece.sizes.shape(example)
            with self.graph.inserting_before(self.calls[piece]):
                self.calls[piece].args = tuple(map(self.argument, piece.inputs))

    def argument(self, source: Any) -> Any:
        return self.symbols.value(source.expr) if isinstance(source, Number) else self.value(source)

    def copy(self, node: Any) -> Any:
        self.copies[node] = copy = self.graph.node_copy(node, self.as_traced)
        copy.meta = {}
        self.symbols.learn(copy, node.meta.get("val"))
        return copy

    def as_traced(self, node: Any) -> Any:
        """With the strides that PyTorch expects."""
        order = self.layouts.get(node.name) if node.op == "placeholder" else None
        if order is None or order == order_of(node.meta["val"]):
            return self.value(node)
        return self.graph.call_function(in_order, (self.value(node), order_of(node.meta["val"])))

    def value(self, node: Any) -> Any:
        if node in self.copies:
            return self.copies[node]
        if isinstance(example := node.meta.get("val"), NUMBERS):
            return self.symbols.value(expression(example)) if isinstance(example, SYMBOLIC) else example
        if node not in self.owners or is_view(node):
            return self.copy(node)
        if isinstance(example, list | tuple):
            raise Error(f"the results of {op_name(node.target)} are used as a whole")
        piece = self.owners[node]
        self.copies[node] = self.graph.call_function(
            operator.getitem, (self.calls[piece], len(piece.outputs))
        )
        piece.outputs.append(node)
        return self.copies[node]

    def add_outputs(self) -> None:
        (results,) = self.module.graph.output_node().args
        saved = [] if self.visible is None else results[self.visible :]
        plain = [node for node in saved if node in self.owners and not is_view(node)]
        map_arg([*results[: self.visible], *(node for node in saved if node not in plain)], self.value)
        for node in plain:
            if node not in self.copies and not node.meta["val"].is_complex():
                self.owners[node].free.add(node)
        self.graph.output(map_arg(list(results), self.value))


def _tensors(node: Any) -> list[Any]:
    return [each for each in tree_leaves(node.meta.get("val")) if isinstance(each, torch.Tensor)]


def _log(node: Any, reason: Error) -> None:
    """A custom op that changes its arguments comes wrapped, as the first argument of another."""
    inner = next((each for each in node.args[:2] if isinstance(each, torch._ops.OpOverload)), node.target)
    name = str(inner) if isinstance(inner, torch._ops.OpOverload) else op_name(inner)
    if name not in LEFT_TO_PYTORCH:
        LEFT_TO_PYTORCH.add(name)
        LOG.warning("tilewright leaves %s to PyTorch: %s", name, reason)
