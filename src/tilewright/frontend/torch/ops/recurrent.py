"""RNN, GRU and LSTM: one product for the inputs of all steps, then a loop over time for each direction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tilewright.frontend.torch.ops.activations import relu
from tilewright.frontend.torch.registry import Node, aten_op
from tilewright.frontend.torch.tensors import Number
from tilewright.ir.composites import concat, matmul, widened
from tilewright.ir.composites.axes import picked
from tilewright.ir.composites.mathematics import logistic, tanh
from tilewright.ir.composites.recurrence import over_time
from tilewright.ir.primitives import check
from tilewright.ir.tensor import Tensor, elementwise


def _linear(x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    result = matmul(x, widened(weights).transpose((1, 0)))
    return result if bias is None else result + widened(bias)


def _gates(x: Tensor, count: int) -> list[Tensor]:
    size = x.shape[1] // count
    return [x.slice(1, number * size, size) for number in range(count)]


def _plain_cell(activation: Callable[[Tensor], Tensor]) -> Callable[..., list[Tensor]]:
    return lambda now, past, h: [activation(now + past)]


def _gru_cell(now: Tensor, past: Tensor, h: Tensor) -> list[Tensor]:
    reset, update, _ = map(logistic, _gates(now + past, 3))
    candidate = elementwise("tanh", _gates(now, 3)[2] + reset * _gates(past, 3)[2])
    return [candidate + update * (h - candidate)]


def _lstm_cell(now: Tensor, past: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
    admit, forget, candidate, show = map(Tensor.__add__, _gates(now, 4), _gates(past, 4))
    c = logistic(forget) * c + logistic(admit) * elementwise("tanh", candidate)
    return [logistic(show) * elementwise("tanh", c), c]


@dataclass(frozen=True)
class _Direction:
    """The parameters of one direction of one layer, in PyTorch's order."""

    weights: Tensor
    recurrence: Tensor
    input_bias: Tensor | None = None
    recurrent_bias: Tensor | None = None
    projection: Tensor | None = None

    def run(
        self, cell: Callable[..., list[Tensor]], x: Tensor, initial: Sequence[Tensor], backward: bool
    ) -> list[Tensor]:
        def step(now: Tensor, h: Tensor, *others: Tensor) -> list[Tensor]:
            h, *rest = cell(now, _linear(h, self.recurrence, self.recurrent_bias), h, *others)
            return [h if self.projection is None else _linear(h, self.projection), *rest]

        states = [widened(state).with_sizes((x.shape[1], state.shape[1])) for state in initial]
        return over_time(step, _linear(widened(x), self.weights, self.input_bias), states, backward)


def _layers(
    cell: Callable[..., list[Tensor]],
    x: Tensor,
    initial: Tensor | list[Tensor],
    parameters: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: Number,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Tensor]:
    check(not training or dropout == 0 or layers == 1, "it does not take dropout")
    x, initial = x.move_axis(0, batch_first), initial if isinstance(initial, list) else [initial]
    directions, finals = 1 + bidirectional, list[list[Tensor]]()
    each = len(parameters) // (layers * directions)
    for layer in range(layers):
        outputs = []
        for number in range(layer * directions, (layer + 1) * directions):
            own: list[Any] = list(parameters[number * each : (number + 1) * each])
            direction = _Direction(*(own if has_biases else [*own[:2], None, None, *own[2:]]))
            states = [picked(state, 0, number) for state in initial]
            output, *last = direction.run(cell, x, states, backward=number % directions == 1)
            outputs.append(output)
            finals.append([state.with_rank(3) for state in last])
        x = concat(outputs, 2)
    return [x.move_axis(0, batch_first), *(concat(states, 0) for states in zip(*finals, strict=True))]


aten_op("rnn_tanh.input")(partial(_layers, _plain_cell(tanh)))
aten_op("rnn_relu.input")(partial(_layers, _plain_cell(relu)))
aten_op("gru.input")(partial(_layers, _gru_cell))
aten_op("lstm.input")(partial(_layers, _lstm_cell))


@aten_op("mkldnn_rnn_layer")
def lstm_layer(*arguments: Any, node: Node) -> list[Tensor | None]:
    """What an LSTM becomes under `torch.compile`. Its last result is for oneDNN's own backward form."""
    check(not node.is_used(3), "its gradient needs a workspace in oneDNN's layout")
    x, *parameters, h, c, backward = arguments[:8]
    direction = _Direction(*(parameters if arguments[12] else parameters[:2]))
    return [*direction.run(_lstm_cell, x, [each.reshape(each.shape[-2:]) for each in (h, c)], backward), None]
