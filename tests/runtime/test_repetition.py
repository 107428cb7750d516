from dataclasses import replace

import numpy as np
import pytest
from support.runtime_kernels import N, add_program, lookup_program, slots

from tilewright.base.errors import Error
from tilewright.runtime.model import Model
from tilewright.runtime.program import Barrier, Dispatch, Fill, Reference
from tilewright.runtime.repetition import MAX_COUNT, repeat_dispatches


def test_only_dispatches_repeat_and_a_barrier_follows_each_copy():
    program = lookup_program()
    gather, barrier, copy, reverse = program.commands
    expected = (*[gather, barrier] * 3, barrier, copy, *[reverse, barrier] * 3)
    assert repeat_dispatches(program, 3).commands == expected


def test_every_copy_runs():
    commands = (Fill(Reference(4), 0, 8, N), Barrier(), Dispatch("count", slots(4), (), N))
    model = Model(repeat_dispatches(replace(add_program(), commands=commands), 7))
    assert model(np.arange(50), np.arange(50))[0].tolist() == [7] * 50


@pytest.mark.parametrize("count", [0, -1, MAX_COUNT + 1])
def test_a_count_out_of_range_is_refused(count):
    with pytest.raises(Error, match=f"at least 1 .* not {count}"):
        repeat_dispatches(add_program(), count)
