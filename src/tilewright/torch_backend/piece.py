"""A run of an FX graph's nodes that becomes one of our programs."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Dim, symbol
from tilewright.compiler import compile_module
from tilewright.frontend.torch.importer import Importer, has_effects
from tilewright.frontend.torch.sizes import Sizes, expression
from tilewright.frontend.torch.tensors import checked, constant, from_stored, stored_type, to_stored
from tilewright.frontend.torch.views import is_view
from tilewright.graph.output_layouts import free_output_layouts
from tilewright.ir.tensor import GraphBuilder, Tensor
from tilewright.settings import Settings
from tilewright.torch_backend.call import Call, Number, Slot
from tilewright.torch_backend.layouts import Order, inverse, order_of


class _CallSizes(Sizes):
    """Python works out at each call whatever the graph's symbols decide, and passes it in."""

    inputs_lie_as_traced = False

    def __init__(self, builder: GraphBuilder, symbols: Collection[Any], add: Callable[..., Tensor]) -> None:
        super().__init__(builder)
        self.symbols, self.add, self.passed = symbols, add, dict[Any, Any]()

    def is_new(self, value: Any) -> bool:
        return super().is_new(value) and not all(
            each in self.symbols or each in self.known for each in expression(value).free_symbols
        )

    def computed_size(self, expr: Any) -> Dim:
        """A symbol is a size of some input, so it is passed as an empty one. A sign takes two."""
        if not self._is_outside(expr):
            return super().computed_size(expr)
        if expr not in self.passed:
            low, high = self.bounds(expr)
            self.passed[expr] = (
                self._symbol(expr, low, high) if low >= 0 else self._symbol(expr) - self._symbol(-expr)
            )
        return self.passed[expr]  # type: ignore[no-any-return]

    def scalar(self, expr: Any) -> Tensor:
        if not expr.free_symbols or expr.is_integer or not self._is_outside(expr):
            return super().scalar(expr)
        if expr not in self.passed:
            dtype = DType.f64 if expr.is_real else DType.bool
            self.passed[expr] = self.add(Number(expr, dtype), TensorType(dtype, ()))
        return self.passed[expr]  # type: ignore[no-any-return]

    def _is_outside(self, expr: Any) -> bool:
        return all(each in self.symbols for each in expr.free_symbols)

    def _symbol(self, expr: Any, low: int = 0, high: int | None = None) -> Dim:
        size = symbol(str(expr) if expr.is_Symbol else f"({expr})", low, high, self.typical(expr))
        self.add(Number(expr, None), TensorType(DType.u8, (0, size)))
        return size


class Piece:
    """`symbols` are those that have a value before it runs. `frozen` inputs become constants."""

    def __init__(
        self, symbols: Collection[Any], layouts: Mapping[str, Order], frozen: Mapping[Any, Any]
    ) -> None:
        self.builder, self.layouts, self.frozen = GraphBuilder(), layouts, frozen
        self.sizes = _CallSizes(self.builder, symbols, self._add_input)
        self.importer = Importer(self.sizes, self._outside)
        self.nodes: set[Any] = set()
        self.inputs: list[Any] = []
        """A node or a `Number` for each input of the program."""
        self.outputs: list[Any] = []
        self.free: set[Any] = set()
        """The outputs whose layout is ours to choose."""
        self.chosen: dict[Any, Order] = {}
        self.asserts = False

    def add(self, node: Any) -> None:
        """If this fails, what it has built is never used, and what it required is taken back."""
        with self.builder.attempt():
            self.importer.add(node)
            if node.meta.get("unbacked_bindings"):
                raise Error("the size or the value of its result depends on data")
        self.nodes.add(node)
        self.asserts |= node.meta.get("val") is None or has_effects(node)

    def compiled(self, settings: Settings, threads: int | None, place: Any) -> Call:
        examples = [node.meta["val"] for node in self.outputs]
        shapes = [self.sizes.shape(example) for example in examples]
        orders = [order_of(example) for example in examples]
        results = []
        for node, example, shape, order in zip(self.outputs, examples, shapes, orders, strict=True):
            stored = to_stored(self.importer.value(node))
            for ours, theirs in zip(stored.shape, shape, strict=False):
                self.builder.unify(ours, theirs, "a size must be what PyTorch traced")
            stored = stored.with_sizes(stored_type(example, shape).shape)
            results.append(
                (node.name, stored if node in self.free else stored.transpose(_stored(order, example)))
            )
        module = self.builder.finish([f"x{number}" for number in range(len(self.inputs))], results)
        self._choose_layouts(module)
        inputs = [
            each if isinstance(each, Number) else Slot.of(each.meta["val"], self._order(each))
            for each in self.inputs
        ]
        outputs = [
            Slot.of(example, self.chosen.get(node, order))
            for node, example, order in zip(self.outputs, examples, orders, strict=True)
        ]
        return Call(compile_module(module, settings), settings.device, threads, place, inputs, outputs)

    def _choose_layouts(self, module: ModuleOp) -> None:
        if free := [number for number, node in enumerate(self.outputs) if node in self.free]:
            orders = free_output_layouts(module, free)
            self.chosen = {self.outputs[number]: order for number, order in zip(free, orders, strict=True)}

    def _order(self, node: Any) -> Order:
        return self.layouts.get(node.name) or order_of(node.meta["val"])

    def _add_input(self, source: Any, type: TensorType) -> Tensor:
        self.inputs.append(source)
        return self.builder.input(type)

    def _outside(self, node: Any) -> Any:
        """A view is made again here, of its base, which is more likely to be dense."""
        if is_view(node) and self.builder.block is self.builder.entry:
            try:
                nodes = self.builder.nodes
                self.importer.add(node)
                return self.importer.values[node]
            except Error:
                pass
            finally:
                self.builder.nodes = nodes
        example = checked(node.meta.get("val"))
        if node in self.frozen:
            value = constant(self.builder, self.frozen[node], node.name)
        else:
            shape, order = self.sizes.shape(example), self._order(node)
            stored = self._add_input(node, stored_type(example, [shape[axis] for axis in order]))
            value = from_stored(stored.transpose(_stored(inverse(order), example)), example)
        self.importer.values[node] = value
        return value


def _stored(order: Order, example: Any) -> Order:
    return (*order, len(order)) if example.is_complex() else order
