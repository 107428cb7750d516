import numpy as np
import pytest
from support.runtime_kernels import N, add_program, program, slots

from tilewright.report.profile import Profile, measure_profile
from tilewright.report.steps import steps_of
from tilewright.runtime.hal import Sizes
from tilewright.runtime.model import Model
from tilewright.runtime.program import Barrier, Copy, Dispatch, Fill, Reference

COMMANDS = [
    Fill(Reference(4), 0, 8, N),
    Barrier(),
    Dispatch("add", slots(2, 3, 1), (), N, nodes=("a", "b"), flops=N, bytes_moved=24 * N),
    Barrier(),
    Dispatch("add", slots(2, 1, 4), (), N, nodes=("b", "c"), flops=N, bytes_moved=24 * N),
    Barrier(),
    Copy(Reference(4), Reference(1), 8 * N),
]
PROGRAM = program(add_program().inputs, dict(add_program().outputs), COMMANDS, arena_bytes=8 * N)


@pytest.fixture
def profile():
    """Two typical runs, between one that is too fast and one that was disturbed."""
    durations = np.array([[90, 9000, 300, 50], [90, 400, 300, 200], [1, 1, 1, 1], [110, 600, 100, 200]])
    ends = durations.cumsum(axis=1)
    return Profile(steps_of(PROGRAM.commands), Sizes({"n": 350}), np.stack([ends - durations, ends], axis=-1))


def test_rows(profile):
    add, copy, fill = profile.rows()
    assert (add.name, add.calls, add.nodes, add.flops) == ("add", 2, ("a", "b", "c"), 700)
    assert (add.gflops_per_second, add.gb_per_second) == (1, 24)
    assert (copy.kind, copy.bytes_moved, fill.kind, fill.bytes_moved) == ("copy", 5600, "fill", 2800)
    assert [row.time_ms for row in (add, copy, fill)] == pytest.approx([7e-4, 2e-4, 1e-4])
    assert [row.share for row in (add, copy, fill)] == pytest.approx([0.7, 0.2, 0.1])


def test_the_trace_is_the_median_run_in_microseconds(profile):
    events = profile.trace()["traceEvents"]
    expected = [("fill", 0, 0.11), ("add", 0.11, 0.6), ("add", 0.71, 0.1), ("copy", 0.81, 0.2)]
    assert [(event["name"], event["ts"], event["dur"]) for event in events] == expected


def test_the_spans_of_the_steps_leave_no_gap():
    spans = measure_profile(Model(PROGRAM), dict.fromkeys("ab", np.arange(1000)), 0).spans
    assert spans.shape == (5, 4, 2)
    np.testing.assert_array_equal(spans[:, 1:, 0], spans[:, :-1, 1])


def test_a_program_with_no_commands():
    profile = measure_profile(Model(program({}, {}, [])), {}, 0)
    assert [(row.name, row.share) for row in profile.rows()] == [("host", 1)]
    assert profile.trace()["traceEvents"] == []
