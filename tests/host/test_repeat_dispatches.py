import pytest
from support.onnx_models import make_model, node, random
from xdsl.context import Context

from tilewright.base.errors import Error
from tilewright.compiler import compile_module
from tilewright.frontend.onnx import import_onnx
from tilewright.host.program import read_program
from tilewright.host.repeat_dispatches import RepeatDispatches
from tilewright.runtime.repetition import repeat_dispatches
from tilewright.settings import Settings


def test_the_pass_gives_the_commands_that_repeating_a_compiled_program_does():
    nodes = [node("MatMul", "x x", "y"), node("MatMul", "y x", "z")]
    source = make_model(nodes, {"x": random(8, 8)}, outputs=["z", "x"])
    plain = compile_module(module := import_onnx(source, None), Settings("cpu"))
    RepeatDispatches(3).apply(Context(), module)
    repeated = read_program(module, plain.target, plain.binary)
    assert repeated.commands == repeat_dispatches(plain, 3).commands != plain.commands


@pytest.mark.parametrize("count", [0, -1])
def test_a_count_below_one_is_refused(count):
    with pytest.raises(Error, match="at least 1"):
        RepeatDispatches(count)
