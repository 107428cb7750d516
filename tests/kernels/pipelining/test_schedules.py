"""The schedules that the generators use: their orders, versions, barriers and waits, and their results."""

import pytest
from support.pipelines import Do, Repeat, build, lower, results, through_registers, with_async_copies
from xdsl.dialects import scf

from tilewright.base.errors import Error
from tilewright.ir.dialects import tile

COUNTS = range(8)


def checked(loop, **options):
    module = build(loop, **options)
    expected = results(module, COUNTS)
    kernel = lower(module)
    assert results(module, COUNTS) == expected
    return kernel


def versions(kernel):
    return {array.name: array.versions for array in kernel.record.pipelines[0].arrays}


def steady_state(kernel):
    """The synchronization in the loop that runs up to the dynamic count, which must have no guards."""
    (loop,) = [op for op in kernel.body.ops if isinstance(op, scf.ForOp) and op.ub is kernel.body.args[2]]
    assert not any(isinstance(op, scf.IfOp) for op in loop.walk())
    kinds = (tile.BarrierOp, tile.AsyncCommitOp, tile.AsyncWaitOp)
    found = [op for op in loop.walk() if isinstance(op, kinds)]
    return [op.record.count if op.record else op.name.removeprefix("tile.") for op in found]


@pytest.mark.one_in(7)
@pytest.mark.parametrize("inner", range(2, 9))
def test_through_registers(inner):
    kernel = checked(through_registers(inner))
    runs = [event for event in kernel.record.pipelines[0].step if event.kind == "run"]
    order = dict.fromkeys(f"s{run.number}({'k' if run.first else 'k+1'})" for run in runs)
    assert " ".join(order) == "s0(k+1) s2(k+1) s5(k) s1(k+1) s3(k+1) s4(k+1) s6(k)"
    assert steady_state(kernel) == ["barrier"]
    each = {"registers": 1, "shared": 2, "fragment": 2 + inner % 2}
    assert versions(kernel) == {f"{x} {kind}": count for x in "AB" for kind, count in each.items()}


@pytest.mark.one_in(3)
@pytest.mark.parametrize("stages", range(2, 6))
@pytest.mark.parametrize("inner", [None, 2, 3])
def test_async_copies(stages, inner):
    kernel = checked(with_async_copies(stages, inner))
    wait = [stages - 2, "barrier"]
    assert steady_state(kernel) == (["async_commit", *wait] if inner else [*wait, "async_commit"])
    assert versions(kernel)["A shared"] == versions(kernel)["B shared"] == stages


@pytest.mark.one_in(8)
@pytest.mark.parametrize("count", range(7))
def test_constant_counts(count):
    checked(with_async_copies(4, 2, count), repeats=2)
    kernel = checked(through_registers(3, count), repeats=2)
    assert not any(isinstance(op, scf.IfOp) for op in kernel.walk())
    assert bool(kernel.record.pipelines) == (count > 1)


def test_attention():
    items = [
        Do("copy K", 0, 0, (), ("K shared",), True),
        Do("copy V", 0, 1, (), ("V shared",), True),
        Do("scores", 1, 2, ("K shared",), ("P shared",)),
        Do("mix", 1, 3, ("P shared", "V shared", "sum"), ("sum",)),
    ]
    kernel = checked(Repeat("keys", None, ("K shared", "V shared", "P shared"), items))
    assert versions(kernel) == {"K shared": 2, "V shared": 2, "P shared": 1}
    assert steady_state(kernel).count("barrier") == 2


def test_one_stage_is_a_plain_loop():
    kernel = checked(with_async_copies(1))
    assert steady_state(kernel) == ["barrier", "async_commit", 0, "barrier"]
    assert not kernel.record.pipelines


def test_registers_that_outlive_a_step_rotate():
    items = [Do("load", 0, 0, (), ("x",)), Do("use", 2, 1, ("x", "sum"), ("sum",))]
    assert versions(checked(Repeat("loop", None, ("x",), items))) == {"x": 3}


def test_a_closing_barrier_only_where_something_follows():
    once, twice = (checked(with_async_copies(3), repeats=n).record.pipelines[0] for n in (1, 2))
    assert (once.end, [event.kind for event in twice.end]) == ((), ["barrier"])


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ((1, 0), (0, 1), "'use' would run before 'load', which reads 'sum'"),
        ((0, 1), (0, 0), "'use' would run before 'load'"),
        ((0, 0), (1, 1), "'load' of the next iteration would run before 'use', which writes 'sum'"),
        ((0, 1), (1, 1), "'load' and 'use' both have the order 1"),
        ((-1, 0), (0, 1), "'load' has the stage -1"),
    ],
)
def test_refusals(first, second, message):
    items = [Do("load", *first, ("sum",), ("x",)), Do("use", *second, ("x",), ("sum",))]
    with pytest.raises(Error, match=message):
        lower(build(Repeat("loop", None, ("x",), items)))


@pytest.mark.parametrize(
    ("kind", "message"), [(tile.BarrierOp, "race|unset"), (tile.AsyncWaitOp, "not awaited")]
)
def test_the_interpreter_notices_what_is_missing(kind, message):
    module = build(with_async_copies(3))
    for op in [op for op in lower(module).walk() if isinstance(op, kind)]:
        op.detach()
    with pytest.raises(AssertionError, match=message):
        results(module, [5])
