"""RNN, GRU and LSTM: one product for the inputs of all steps, then a loop over time for each direction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, cast

from tilewright.base.symbolic import Dim
from tilewright.frontend.onnx.checks import shaped
from tilewright.frontend.onnx.registry import DEFINITIONS, Attributes, onnx_op
from tilewright.ir.composites import clamp, concat, matmul, widened
from tilewright.ir.composites.axes import unstacked
from tilewright.ir.composites.recurrence import Cell, over_time
from tilewright.ir.primitives import CheckIndex, check, static
from tilewright.ir.tensor import Tensor, elementwise

Activation: TypeAlias = Callable[[Tensor], Tensor]

Inputs: TypeAlias = tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None, Sequence[Tensor | None]]
"""X, W, R, B, the lengths, and the initial states."""

Product: TypeAlias = Callable[[Tensor, Tensor, int], Tensor]
"""Multiplies rows by the matrix of the direction with that index."""

DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
"""Whether each pass runs backward."""
_OPS = "Affine Elu HardSigmoid LeakyRelu Relu Sigmoid Softplus Softsign Tanh ThresholdedRelu"
ACTIVATION_OPS = {name.lower(): name for name in _OPS.split()}


def _activation(name: str, values: dict[str, list[float]]) -> Activation:
    """Takes from `values` the next alpha and beta, if it has such parameters."""
    function: Callable[..., Any]
    if name.lower() in ACTIVATION_OPS:
        definition = max(DEFINITIONS[ACTIVATION_OPS[name.lower()]], key=lambda each: each.since)
        function, wanted = definition.function, values.keys() & definition.parameters
    else:
        check(name.lower() == "scaledtanh", f"unknown activation '{name}'")
        function, wanted = _scaled_tanh, set(values)
    chosen: dict[str, Any] = {key: values[key].pop(0) for key in wanted if values[key]}
    return cast(Activation, partial(function, **chosen))


def _scaled_tanh(x: Tensor, alpha: float = 1, beta: float = 1) -> Tensor:
    return alpha * elementwise("tanh", beta * x)


def _plain_product(rows: Tensor, matrix: Tensor, _: int) -> Tensor:
    return matmul(rows, matrix)


def _checked_lengths(lengths: Tensor, steps: Dim, batch: Dim) -> Tensor:
    return shaped(lengths, "sequence_lens", [batch]).reshape((batch, 1)).apply(CheckIndex(steps + 1))


@dataclass(frozen=True)
class Direction:
    """What a cell needs. The gates lie side by side on the last axis."""

    index: int
    size: int
    recurrence: Tensor
    input_bias: Tensor
    recurrent_bias: Tensor
    activations: Sequence[Activation]
    clip: float | None

    def gates(self, x: Tensor, first: int, count: int = 1) -> Tensor:
        return x.slice(x.rank - 1, first * self.size, count * self.size)

    def activate(self, which: int, x: Tensor) -> Tensor:
        return self.activations[which](x if self.clip is None else clamp(x, -self.clip, self.clip))


@dataclass(frozen=True, kw_only=True)
class Layer(Attributes):
    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()
    activations: Sequence[str] = ()
    clip: float | None = None
    direction: str = "forward"
    hidden_size: int | None = None
    layout: int = 0

    def run(
        self,
        inputs: Inputs,
        gates: int,
        defaults: Sequence[str],
        make: Callable[[Direction], tuple[Tensor, Cell]],
        project: Product = _plain_product,
    ) -> list[Tensor]:
        """`make` gives a direction's cell, and the bias that goes with the projected input."""
        given, w, r, b, lengths, initial = inputs
        check(self.direction in DIRECTIONS, f"unknown direction '{self.direction}'")
        check(given.rank == r.rank == 3, "X and R must have three axes")
        x, passes = self._time_first(widened(given)), DIRECTIONS[self.direction]
        count, size = len(passes), self.hidden_size or static(r.shape)[2]
        names, zero = self.activations or [*defaults] * count, x.builder.scalar(0, x.dtype)
        check(len(names) >= len(defaults) * count, f"there must be {len(defaults) * count} activations")
        values = {"alpha": list(self.activation_alpha), "beta": list(self.activation_beta)}
        functions = [_activation(name, values) for name in names]

        def each(tensor: Tensor | None, shape: Sequence[Dim], name: str) -> list[Tensor]:
            if tensor is None:
                return [zero.broadcast_to(shape)] * count
            return unstacked(widened(shaped(tensor, name, (count, *shape))), 0)

        weights = each(w, (gates * size, x.shape[2]), "W")
        recurrences = each(r, (gates * size, size), "R")
        biases = each(b, (2 * gates * size,), "B")
        states = [each(s and self._time_first(s), (x.shape[1], size), "an initial state") for s in initial]
        results = []
        for index, backward in enumerate(passes):
            halves = [biases[index].slice(0, start, gates * size) for start in (0, gates * size)]
            recurrence, mine = recurrences[index].transpose((1, 0)), functions[index * len(defaults) :]
            bias, cell = make(Direction(index, size, recurrence, halves[0], halves[1], mine, self.clip))
            projected = project(x, weights[index].transpose((1, 0)), index) + bias
            ends = lengths and _checked_lengths(lengths, *projected.shape[:2])
            results.append(over_time(cell, projected, [state[index] for state in states], backward, ends))
        outputs, *finals = zip(*results, strict=True)
        y = concat([output.reshape((x.shape[0], 1, x.shape[1], size)) for output in outputs], 1)
        lasts = [self._time_first(concat([state.with_rank(3) for state in final], 0)) for final in finals]
        return [result.cast(given.dtype) for result in (y.move_axis(2, 0) if self.layout else y, *lasts)]

    def _time_first(self, x: Tensor) -> Tensor:
        return x.transpose((1, 0, 2)) if self.layout else x


@onnx_op("RNN", since=7)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    layer: Layer,
) -> Sequence[Tensor]:
    def make(d: Direction) -> tuple[Tensor, Cell]:
        return d.input_bias + d.recurrent_bias, lambda now, h: [d.activate(0, now + matmul(h, d.recurrence))]

    return layer.run((x, w, r, b, lengths, [initial_h]), 1, ["Tanh"], make)


@onnx_op("GRU", since=7)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    layer: Layer,
    linear_before_reset: int = 0,
) -> Sequence[Tensor]:
    def make(d: Direction) -> tuple[Tensor, Cell]:
        early = d.recurrence if linear_before_reset else d.gates(d.recurrence, 0, 2)
        late = d.gates(d.recurrence, 2)

        def cell(now: Tensor, h: Tensor) -> list[Tensor]:
            past = matmul(h, early) + d.recurrent_bias if linear_before_reset else matmul(h, early)
            update, reset = (d.activate(0, d.gates(now, gate) + d.gates(past, gate)) for gate in (0, 1))
            recalled = reset * d.gates(past, 2) if linear_before_reset else matmul(reset * h, late)
            return [(1 - update) * d.activate(1, d.gates(now, 2) + recalled) + update * h]

        return d.input_bias if linear_before_reset else d.input_bias + d.recurrent_bias, cell

    return layer.run((x, w, r, b, lengths, [initial_h]), 3, ["Sigmoid", "Tanh"], make)


@onnx_op("LSTM", since=7)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    layer: Layer,
    input_forget: int = 0,
) -> Sequence[Tensor]:
    return run_lstm((x, w, r, b, lengths, [initial_h, initial_c]), peepholes, layer, input_forget)


def run_lstm(
    inputs: Inputs,
    peepholes: Tensor | None,
    layer: Layer,
    input_forget: int,
    project: Product = _plain_product,
    recall: Product = _plain_product,
) -> Sequence[Tensor]:
    def make(d: Direction) -> tuple[Tensor, Cell]:
        shape = (len(DIRECTIONS[layer.direction]), 3 * d.size)
        peeks = peepholes and widened(shaped(peepholes, "P", shape)).slice(0, d.index, 1)

        def cell(now: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
            total = now + recall(h, d.recurrence, d.index)

            def gate(index: int, memory: Tensor) -> Tensor:
                opening = d.gates(total, index)
                return d.activate(0, opening if peeks is None else opening + d.gates(peeks, index) * memory)

            admit = gate(0, c)
            c = (1 - admit if input_forget else gate(2, c)) * c + admit * d.activate(1, d.gates(total, 3))
            return [gate(1, c) * d.activations[2](c), c]

        return d.input_bias + d.recurrent_bias, cell

    return layer.run(inputs, 4, ["Sigmoid", "Tanh", "Tanh"], make, project)
