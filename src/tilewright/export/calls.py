"""The C that checks a run's sizes, and finds its buffers for the host program."""

from collections.abc import Iterable, Iterator

from tilewright.base.late_sizes import variable_of
from tilewright.base.symbolic import Dim, Variable, bounds, variables
from tilewright.export.c_text import expression, indented, string
from tilewright.export.model import ExportedModel
from tilewright.runtime.state import LEAST_ROOM


def calls(model: ExportedModel) -> dict[str, str]:
    """Values for the templates."""
    run, appended = _Run(model), {each.output for each in model.state if each.axis >= 0}
    outputs = range(len(model.outputs))
    buffers = [f"buffers[{n}]" for n in range(run.first_output + len(outputs))]
    sizes = [f"sizes[{n}]" for n in run.positions.values()]
    return {
        "checks": indented(run.checks()),
        "inputs": indented(run.inputs(range(len(model.inputs)))),
        "outputs": indented(run.outputs(outputs)),
        "session_inputs": indented(run.inputs(model.session_inputs)),
        "session_results": indented(run.outputs(n for n in outputs if n not in appended)),
        "session_sizes": indented(run.session_sizes()),
        "session_outputs": ", ".join(map(str, [*model.session_outputs, 0])),
        "states": indented(run.states()),
        "state_sizes": indented(run.state_sizes()),
        "parameters": ", ".join(["void *"] * (1 + len(buffers)) + ["int64_t"] * len(sizes)),
        "arguments": ", ".join(["current->shared->weights", *buffers, *sizes]),
        "output_types": indented(f"{{{len(type.shape)}, {type.dtype.size}}}," for _, type in model.outputs),
        "first_output": str(run.first_output),
        "size_count": str(len(sizes)),
        "least_room": str(LEAST_ROOM),
        "state_count": str(len(model.state)),
        "kernel_count": str(len(model.kernels)),
        "most_axes": str(max([1, *(len(type.shape) for _, type in model.outputs)])),
    }


class _Run:
    """Its methods give lines of C."""

    def __init__(self, model: ExportedModel) -> None:
        self.model, self.first_output = model, len(model.inputs) + model.is_random
        self.positions = {symbol.name: n for n, symbol in enumerate([*model.symbols, *model.rooms])}

    def size(self, value: Dim) -> str:
        return expression(value, self.positions)

    def checks(self) -> Iterator[str]:
        size = self.size
        for symbol in self.model.symbols:
            highest = "INT64_MAX" if symbol.high >= 1 << 63 else int(symbol.high)
            for high in (highest, *map(size, symbol.ceilings)):
                yield f"tilewrightCheck({size(symbol.expr)}, {symbol.low}, {high}, {string(symbol.name)});"
        for each in self.model.requirements:
            subject = string(f"the sizes do not fit the model ({each.reason}): a size")
            yield f"tilewrightCheck({size(each.left)}, {size(each.wanted)}, {size(each.wanted)}, {subject});"

    def inputs(self, numbers: Iterable[int]) -> Iterator[str]:
        """The caller gives these, in this order."""
        model, size = self.model, self.size
        for place, number in enumerate(numbers):
            name, type = model.inputs[number]
            arguments = f"&inputs[{place}], {string(name)}, {size(type.bytes)}, {type.dtype.size}"
            yield f"buffers[{number}] = take_input({arguments});"
        if model.is_random:
            yield f"buffers[{len(model.inputs)}] = take_key();"

    def outputs(self, numbers: Iterable[int]) -> Iterator[str]:
        """The host program provides those of a late size."""
        model, size = self.model, self.size
        for number in numbers:
            name, type = model.outputs[number]
            if type.symbols <= self.positions.keys():
                subject = string(f"the inputs are too small: a size of output '{name}'")
                shape = [
                    size(n) if bounds(n)[0] >= 0 else f"tilewrightCheck({size(n)}, 0, INT64_MAX, {subject})"
                    for n in type.shape
                ]
                array = f"(int64_t[]){{{', '.join(shape or '0')}}}"
                yield f"buffers[{self.first_output + number}] = tilewrightProvide({number}, {array});"

    def states(self) -> Iterator[str]:
        for each in self.model.state:
            room = self.positions[variable_of(each.capacity).name] if each.axis >= 0 else 0
            name = string(self.model.inputs[each.input][0])
            yield f"{{{name}, {each.input}, {each.output}, {each.axis}, {room}}},"

    def state_sizes(self) -> Iterator[str]:
        for number, each in enumerate(self.model.state):
            shape = ", ".join(map(self.size, self.model.inputs[each.input][1].shape or [0]))
            yield f"held[{number}] = (struct held){{.shape = {{{shape}}}}};"
        rooms = {each.capacity: each.new_length for each in self.model.state if each.axis >= 0}
        yield from (f"{self.size(room)} = {self.size(length)};" for room, length in rooms.items())

    def session_sizes(self) -> Iterator[str]:
        """The caller's, and then the state's."""
        model, size = self.model, self.size
        yield from (f"{size(each.expr)} = given[{n}];" for n, each in enumerate(model.session_symbols))
        places = {
            dim: f"session->held[{number}].shape[{axis}]"
            for number, each in enumerate(model.state)
            for axis, dim in enumerate(model.inputs[each.input][1].shape)
        }
        for symbol, first in self._first_sizes().items():
            yield f"{size(symbol.expr)} = session->has_state ? {places[symbol.expr]} : {size(first)};"

    def _first_sizes(self) -> dict[Variable, Dim]:
        """Of the symbols that only the state has: what a requirement says, or else their least."""
        given = set(self.model.session_symbols)
        others: dict[Dim, Variable] = {each.expr: each for each in self.model.symbols if each not in given}
        found: dict[Variable, Dim] = {}
        for each in self.model.requirements:
            for side, other in (each.left, each.right), (each.right, each.left):
                if side in others and variables(other) <= given | found.keys():
                    found.setdefault(others[side], other)
        return found | {each: int(each.low) for each in others.values() if each not in found}
