"""The CPU's native host program: its arithmetic, and that Python stays out of a loop."""

import itertools

import numpy as np
import pytest
from onnx import parser
from support.onnx_models import i64, random

import tilewright as tw
from tilewright.base.dtypes import DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import evaluate, maximum, minimum, symbol
from tilewright.report.profile import measure_profile
from tilewright.runtime import hal
from tilewright.runtime import program as rt
from tilewright.runtime.drivers.cpu.driver import CpuDevice
from tilewright.runtime.drivers.cpu.host_code import HostCode
from tilewright.runtime.drivers.cpu.host_program import HostProgram
from tilewright.runtime.drivers.cpu.linker import Library
from tilewright.runtime.drivers.cpu.pool import POOL

A, B = symbol("a", -(2**62)), symbol("b")


def worked_out(instructions, sizes, **symbols):
    device, found = CpuDevice(1), []
    code = HostCode([*instructions, rt.Provide(0)], list(symbols), 1, [TensorType(DType.u8, tuple(sizes))])
    host, buffer = HostProgram(code, Library([], []), 1, device.allocate), device.allocate(8)
    host.run(host.packed(hal.Sizes(symbols)), [buffer], lambda _, shape: found.extend(shape) or buffer)
    return found


def test_sizes_are_what_python_makes_of_them():
    sizes = [A // B, A % B, (A - 3) // 4, 3 * A * B - A + 7, minimum(A, B), maximum(A * A, B + 1) % 5]
    for a, b in itertools.product([-9, -8, -1, 0, 7, 8], [0, 1, 4]):
        assert worked_out([], sizes, a=a, b=b) == [evaluate(size, {"a": a, "b": b}) for size in sizes]


@pytest.mark.parametrize("size", [A * B, A + B + B, A + 2**70])
def test_an_overflow_is_an_error(size):
    with pytest.raises(tw.Error, match="64 bits"):
        worked_out([], [size], a=2**62, b=2**62)


def test_symbols_are_bound_all_at_once_and_their_sizes_are_worked_out_again():
    steps = [rt.Allocate(1, A + 1), rt.Bind((A, B), (B, A))]
    assert worked_out(steps, [A + 1, B], a=3, b=10) == [11, 3]


LOOP = parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
    g (int64 count, float[n] x, float[m] y) => (float[] p, float[] q) {
        p, q = Loop(count, , x, y) <body = b (int64 i, bool go, float[] a, float[] b)
            => (bool on, float[] c, float[] d) {
            on = Identity(go) c = Concat<axis=0>(b, x) d = Neg(a) }> }""")


def test_a_loop_whose_values_grow_and_change_places_stays_native(monkeypatch):
    model, x, y, entries, advance = tw.compile(LOOP), random(3), random(5), [], None
    a, b = x, y
    for _ in range(301):
        a, b = np.concatenate([b, x]), -a
    for _ in range(3):
        model(i64(301), x, y)
    advance = POOL.advance
    monkeypatch.setattr(POOL, "advance", lambda *arguments: entries.append(1) or advance(*arguments))
    for ours, theirs in zip(model(i64(301), x, y), (a, b), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert len(entries) < 10


def test_a_profile_has_every_step_of_a_long_loop_and_all_of_a_call():
    profile = measure_profile(tw.compile(LOOP), {"count": i64(3000), "x": random(1), "y": random(1)}, 0.01)
    assert max(row.calls for row in profile.rows()) >= 3000
    assert sum(row.time_ms for row in profile.rows()) >= profile.call_ms * (1 - 1e-9) > 0
