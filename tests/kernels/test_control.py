"""Branches, loops and late sizes, on the interpreter and on each device, against plain NumPy."""

import signal

import numpy as np
import pytest
from support.graphs import GPU_TARGETS, assert_matches, build, compiled, random
from xdsl.context import Context

from tilewright import compiler
from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.graph.interpreter import interpret
from tilewright.ir import primitives as p
from tilewright.ir.composites import concat, matmul, softmax, take
from tilewright.ir.composites.random import uniform
from tilewright.ir.composites.stacking import stacking_loop
from tilewright.ir.control import bind_size, if_else, nonzero, while_loop
from tilewright.ir.dialects.graph import ControlOp
from tilewright.ir.dialects.parsing import Source, parse
from tilewright.report.bench import benchmark
from tilewright.report.explain import explanation, explanation_lines
from tilewright.report.profile import measure_profile
from tilewright.runtime import program as rt
from tilewright.runtime.control import CACHED_RECORDINGS
from tilewright.runtime.model import Model, load
from tilewright.runtime.repetition import repeat_dispatches
from tilewright.settings import Settings

YES, NO = np.array(True), np.array(False)


def integer(value):
    return np.array(value, np.int64)


def repeated(count, step, *initial, resizable=False):
    start = [count.builder.scalar(0, DType.i64), *initial]
    return while_loop(lambda i, *_: i < count, lambda i, *xs: [i + 1, *step(i, *xs)], start, resizable)[1:]


@pytest.fixture
def agree(target):
    def run(function, oracle, *calls, dynamic=()):
        model = compiled(function, *calls[0], dynamic=dynamic, target=target)
        for arrays in calls:
            before = [array.copy() for array in arrays]
            for results in (interpret(build(function, calls[0], dynamic), arrays), model(*arrays)):
                for actual, expected in zip(results, oracle(*arrays), strict=True):
                    assert_matches(actual, np.asarray(expected))
            assert all(map(np.array_equal, arrays, before))
        return model

    return run


def test_branches_give_computed_outer_and_constant_values(agree):
    def function(flag, x):
        twice, ones = x * 2, x.builder.scalar(1, x.dtype).broadcast_to(x.shape)
        a, b, c = if_else(flag, lambda: [twice + 1, x, ones], lambda: [twice, twice, x * x])
        return a + b, b, c

    def oracle(flag, x):
        return (3 * x + 1, x, np.ones_like(x)) if flag else (4 * x, 2 * x, x * x)

    agree(function, oracle, (YES, random(7)), (NO, random(7)), (NO, random(0)), dynamic=[7])


def uneven_branches(flag, x):
    a, b = if_else(flag, lambda: [concat([x, x], 0), x * 2], lambda: [x, take(x, nonzero(x > 0), 0)])
    return a, b + 1, x.builder.sizes(a.shape)


@pytest.mark.one_in(2)
def test_branches_give_different_sizes(agree):
    def oracle(flag, x):
        a, b = (np.tile(x, 2), x * 2) if flag else (x, x[x > 0])
        return a, b + 1, integer(a.shape)

    agree(uneven_branches, oracle, (YES, random(9)), (NO, random(9)), (YES, random(9, seed=1)))


def test_carried_values_change_places(agree):
    def oracle(count, a, b, c):
        for _ in range(count):
            a, b, c = b, a, a + c
        return a, b, c

    values = [random(5, seed=seed) for seed in range(3)]
    agree(
        lambda count, *xs: repeated(count, lambda _, a, b, c: [b, a, a + c], *xs),
        oracle,
        *[(integer(count), *values) for count in (0, 1, 4, 5)],
    )


def test_a_loop_may_read_the_value_that_it_started_from(agree):
    def function(count, x):
        start = x * 2
        return repeated(count, lambda _, y: [y + start], start)

    agree(function, lambda n, x: [2 * x * np.float32(n + 1)], (integer(3), random(5)))


def test_a_carried_value_is_updated_in_place(agree):
    def function(count, x):
        def step(i, rows):
            return [rows.apply(p.Scatter("replace", (-1, 1)), (take(rows, i, 0) * 2).with_rank(2), i + 1)]

        def write(i, rows):
            return [rows.apply(p.Scatter("replace", (-1, 1)), take(x, i, 0).with_rank(2), 5 - i)]

        return repeated(count, step, x) + repeated(count, write, x * 0)

    def oracle(count, x):
        return x[:1] * np.float32([[1], [2], [4], [8], [16], [32]]), np.vstack([0 * x[:1], x[4::-1]])

    model = agree(function, oracle, (integer(5), random(6, 3)))
    last = [each for each in model.program.commands if isinstance(each, rt.While)][-1]
    assert [each.bytes for each in last.body if isinstance(each, rt.Copy)] == [8]


def test_weights_are_packed_and_scalars_inlined_inside_regions(agree, target):
    weights = random(24, 24) / 4

    def function(count, x):
        constant, half = x.builder.constant(weights), x.builder.scalar(0.5, x.dtype)
        return repeated(count, lambda _, h: [matmul(h, constant) * half], x)

    def oracle(count, x):
        return [x @ np.linalg.matrix_power(weights / 2, int(count))]

    model = agree(function, oracle, (integer(3), random(2, 24)))
    (product,) = [kernel for kernel in model.program.kernels if "contract" in " ".join(kernel.operations)]
    (dispatch,) = [c for c in rt.walk(model.program.commands) if getattr(c, "kernel", "") == product.name]
    assert len(dispatch.bindings) == 3 and (target in GPU_TARGETS or product.layouts)


def test_attention_is_not_fused_across_a_region(agree):
    def function(flag, q, k):
        scores = matmul(q, k.transpose((1, 0)))
        return if_else(flag, lambda: [matmul(softmax(scores, [1]), k)], lambda: [q])

    def oracle(flag, q, k):
        powers = np.exp(q @ k.T)
        return [powers / powers.sum(1, keepdims=True) @ k]

    agree(function, oracle, (YES, random(5, 8), random(6, 8)))


def growing(count, x):
    def step(i, kept):
        return if_else(
            i < 2, lambda: [concat([kept, x], 0)], lambda: [take(kept, nonzero(kept > 0), 0) - 0.5]
        )

    return repeated(count, step, x, resizable=True)


@pytest.mark.one_in(2)
def test_a_loop_resizes_what_it_carries(agree):
    def oracle(count, x):
        kept = x
        for i in range(count):
            kept = np.concatenate([kept, x]) if i < 2 else kept[kept > 0] - 0.5
        return [kept]

    agree(growing, oracle, *[(integer(count), random(11)) for count in (0, 1, 3, 9)])


@pytest.mark.one_in(2)
def test_stacks_grow_while_a_condition_holds(agree):
    def function(count, x):
        body = lambda i, y: ([y + x], [y, i])  # noqa: E731
        return stacking_loop(x.builder, lambda i, _: i < count, body, [x])[1]

    def oracle(count, x):
        return np.arange(1, count + 1, dtype=np.float32)[:, None] * x, np.arange(count)

    agree(function, oracle, *[(integer(count), random(3)) for count in (0, 16, 19)])


def selected(x, y):
    a, b = take(x, nonzero(x > 0), 0), take(y, nonzero(y > 0), 0)
    return a * b, (a + 1).reduce("add", [0]), x + 1


@pytest.mark.one_in(2)
def test_sizes_come_from_data(agree):
    def oracle(x, y):
        return x[x > 0] * y[y > 0], (x[x > 0] + 1).sum(keepdims=True), x + 1

    calls = [(x, 2 * x[::-1].copy()) for x in (random(70), -np.abs(random(3)), random(0), random(300))]
    model = agree(selected, oracle, *calls, dynamic=[70])
    with pytest.raises(Error, match=r"must be equal\): found 2 and 3"):
        model(np.float32([1, 1, -1]), np.float32([1, 1, 1]))
    with pytest.raises(Error, match=r"'y0' has shape \(7,\), but it must be"):
        model.run({"x0": random(3), "x1": random(3)}, out={"y0": random(7)})
    out = np.empty(3, np.float32)
    model.run({"x0": random(3), "x1": random(3)}, out={"y2": out})
    assert_matches(out, random(3) + 1)


@pytest.mark.parametrize(
    ("high", "value", "message"), [(9, -1, "at least 0"), (9, 10, "at most 9"), (None, 2**62, "allocate")]
)
def test_a_size_out_of_bounds_fails_the_run_only(target, high, value, message):
    model = compiled(lambda n: n.builder.iota(bind_size(n, high)), integer(0), target=target)
    with pytest.raises(Error, match=message):
        model(integer(value))
    assert model(integer(3))[0].tolist() == [0, 1, 2]


def test_a_requirement_in_a_branch_holds_only_there(agree):
    def function(flag, x, y):
        return if_else(flag, lambda: [(x + y).with_sizes(x.shape)], lambda: [x])

    calls = (NO, random(3), random(4)), (YES, random(3), random(3))
    model = agree(function, lambda flag, x, y: [x + y if flag else x], *calls, dynamic=[3, 4])
    with pytest.raises(Error, match="found 3 and 4"):
        model(YES, random(3), random(4))


def test_each_iteration_draws_other_random_numbers(target):
    def function(x):
        def inner(_):
            return [], stacking_loop(x.builder, 3, lambda _: ([], [uniform(x.builder, [4], x.dtype)]), [])[1]

        return stacking_loop(x.builder, 3, inner, [])[1]

    assert (
        len(np.unique(compiled(function, random(1).astype(np.float64), target=target)(np.zeros(1))[0])) == 36
    )


def test_constants_fold_and_unused_control_flow_goes():
    def function(x):
        yes = x.builder.scalar(1, DType.bool)
        (y,) = if_else(yes, lambda: [x + 1], lambda: pytest.fail("it was built"))
        (y,) = while_loop(lambda _: ~yes, lambda _: pytest.fail("it was built"), [y])
        assert bind_size(x.builder.sizes(x.shape)) == x.shape[0]
        return y

    assert not any(isinstance(op, ControlOp) for op in build(function, [random(3)], [3]).walk())
    model = compiled(lambda x: [nonzero(x > 0), x + 1][1], random(3))
    assert [type(command) for command in model.program.commands] == [rt.Dispatch]


def test_malformed_control_flow_is_refused():
    with pytest.raises(Error, match="agree in type and rank"):
        build(lambda flag, x: if_else(flag, lambda: [x], lambda: [x.with_rank(2)]), [YES, random(3)])
    with pytest.raises(Error, match="must keep its sizes"):
        build(lambda n, x: repeated(n, lambda _, y: [concat([y, y], 0)], x), [integer(1), random(3)])
    text = str(build(growing, [integer(1), random(3)]))
    with pytest.raises(Error, match=r"'graph\.if' op has a result of type"):
        parse(Source("f.mlir", text.replace('symbols = ["found_4"]', "symbols = []")))


@pytest.mark.one_in(2)
@pytest.mark.parametrize("function", [growing, lambda n, x: [*uneven_branches(n > 0, x), *selected(x, -x)]])
def test_every_stage_prints_parses_and_verifies(function):
    module = build(function, [integer(1), random(3)], [3])
    for stage in compiler.passes(Settings()):
        stage.apply(Context(), module)
        assert str(parse(Source(stage.name, str(module))).module) == str(module)


def test_it_is_saved_reported_and_repeated(tmp_path):
    inputs = {"x0": integer(4), "x1": random(11)}
    model = compiled(growing, *inputs.values())
    model.save(tmp_path / "m.twm")
    loaded = load(tmp_path / "m.twm")
    assert loaded.program.commands == model.program.commands
    assert_matches(loaded.run(inputs)[0], model.run(inputs)[0])
    lines = [line.strip() for line in explanation_lines(explanation(loaded.program, {}), {})]
    assert {"Control flow", "while", "do", "if", "else"} <= set(lines)
    issued = benchmark(loaded, inputs, 0).dispatches
    rows = measure_profile(loaded, inputs, 0).rows()
    assert sum(row.calls for row in rows if row.kind == "dispatch") == issued
    assert benchmark(loaded, inputs | {"x0": integer(0)}, 0).dispatches == 1 < issued
    assert benchmark(Model(repeat_dispatches(model.program, 3)), inputs, 0).dispatches == 3 * issued


def test_new_sizes_allocate_nothing_and_keep_few_recordings(monkeypatch):
    def function(n):
        steps = n.builder.iota(bind_size(n)).apply(p.Scan("add", 0))
        return steps + steps.reduce("max", [0])

    model = compiled(function, integer(0))
    model(integer(1000))
    monkeypatch.setattr("tilewright.runtime.memory.allocate", lambda _: pytest.fail("it allocated"))
    for count in range(1, 200):
        assert model(integer(count))[0][-1] == count * (count - 1)
    monkeypatch.undo()
    on_a_gpu = compiled(function, integer(0), target="cuda:sm_80")
    for count in range(1, CACHED_RECORDINGS + 9):
        on_a_gpu(integer(count))
    cached = [
        each.recorded.cache_info().currsize
        for each in on_a_gpu._instance._flow._actions
        if hasattr(each, "recorded")
    ]
    assert max(cached) == CACHED_RECORDINGS


@pytest.mark.one_in(2)
def test_a_signal_ends_an_endless_loop(target):
    model = compiled(
        lambda x: while_loop(lambda y: y > 0, lambda y: [y * 1.0 + 1], [x]), random(), target=target
    )
    model(np.float32(-1))
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05, 0.05)
            model(np.float32(1))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert model(np.float32(-2))[0] == -2
