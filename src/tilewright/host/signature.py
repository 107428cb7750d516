"""A program's types and symbols, as its callers see them."""

from dataclasses import replace

from tilewright.base.late_sizes import variable_of
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Variable, variables
from tilewright.ir.dialects import hal


def callers_types(signature: hal.Signature) -> list[TensorType]:
    """Of the inputs and then the outputs. A state has its length here, not its capacity."""
    interface, types = signature.interface, list(signature.types)
    for state in interface.state:
        for number, length in (
            (state.input, state.length),
            (len(interface.inputs) + state.output, state.new_length),
        ):
            shape = tuple(length if axis == state.axis else n for axis, n in enumerate(types[number].shape))
            types[number] = replace(types[number], shape=shape)
    return types


def input_symbols(signature: hal.Signature) -> list[Variable]:
    inputs = callers_types(signature)[: len(signature.interface.inputs)]
    return sorted(variables(*(size for type in inputs for size in type.shape)), key=lambda v: v.name)


def room_symbols(signature: hal.Signature) -> list[Variable]:
    """The capacities of the state. A program takes these after its inputs' symbols."""
    rooms = (variable_of(each.capacity) for each in signature.interface.state if each.axis >= 0)
    return list(dict.fromkeys(rooms))
