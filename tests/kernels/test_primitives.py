"""One case for each primitive, on every device, so that none can come to work on the CPU alone."""

import numpy as np
import pytest
from support.graphs import build, compiled, random
from support.rocm import CHIPS, assert_in_registers, needs_linker

from tilewright.base.dtypes import DType
from tilewright.ir import primitives as p
from tilewright.ir.composites import argsort, concat, matmul, take
from tilewright.ir.composites.forests import Branches, Ensemble, Votes, keys_of
from tilewright.ir.composites.fourier import transform
from tilewright.ir.composites.quantised import dequantize, quantize
from tilewright.ir.dialects.graph import PrimitiveOp
from tilewright.ir.formats import Format


def as_integers(x):
    return (x * 3).cast(DType.i32)


def attend(x):
    return matmul(x, x.move_axis(0, 1)).apply(p.Attend(DType.f32), x)


def attend_to_cache(x):
    cache, first = x.reshape((1, 1, *x.shape)), x.builder.constant(np.array([1]))
    return x.slice(0, 0, 2).reshape((1, 1, 2, 20)).apply(p.AttendToCache(), cache, -cache, first)


def forest(x):
    cuts = keys_of(np.array([0, 0.5], np.float32))
    branches = Branches(
        np.array([3, 19]), cuts, np.array([True, False]), np.array([~0, ~1]), np.array([1, ~2])
    )
    votes = Votes(np.arange(6) // 2, np.arange(6) % 2, random(6))
    return Ensemble(x, branches, np.array([0, 1]), 3).combined("add", votes, 2)


CASES = {
    p.Literal: lambda x: x + x.builder.constant(random(20)),
    p.Constant: lambda x: x.slice(0, 0, 1) + x.builder.constant(random(9, 20)),
    p.Sizes: lambda x: x.builder.sizes([x.shape[0], 3, x.shape[0] * 2]).cast(DType.f32),
    p.Iota: lambda x: x.builder.iota(x.shape[0]).cast(DType.i32),
    p.Elementwise: lambda x: x * x - 1,
    p.Cast: as_integers,
    p.Bitcast: lambda x: x.apply(p.Bitcast(DType.u32)),
    p.CheckIndex: lambda x: as_integers(x).apply(p.CheckIndex(50)).cast(DType.i32),
    p.Quantize: lambda x: quantize(x * 50, x.builder.scalar(3, DType.i8)),
    p.Dequantize: lambda x: dequantize(as_integers(x), x, x.builder.scalar(3, DType.i32)),
    p.Decode: lambda x: x.builder.constant(np.arange(24, dtype=np.uint32).reshape(6, 4) * 0x1234567).apply(
        p.Decode(Format(3, 2, scales=(40,)), 39), x.reshape((1, x.type.count)).slice(1, 0, 4).cast(DType.f32)
    ),
    p.Reshape: lambda x: x.reshape((x.shape[0] * 4, 5)),
    p.Transpose: lambda x: x.transpose((1, 0)),
    p.Broadcast: lambda x: x.broadcast_to((3, *x.shape)),
    p.Slice: lambda x: x.slice(1, 18, 6, -3),
    p.Pad: lambda x: x.pad((1, -2), (0, 3), 1.5),
    p.Concat: lambda x: concat([x, -x, x], 1),
    p.Window: lambda x: x.apply(p.Window(1, (3,), (2,), (2,))),
    p.Unpack: lambda x: x.reshape((x.shape[0], 5, 4)).slice(0, 0, 3).apply(p.Unpack(5, 2)),
    p.Gather: lambda x: take(x, as_integers(x.slice(0, 0, 1)).cast(DType.i64), 1),
    p.Insert: lambda x: x.apply(p.Insert((0, 1), (1, 3)), -x.slice(1, 0, 5)),
    p.Scatter: lambda x: x.apply(p.Scatter("add", (0, -1)), x, as_integers(x).cast(DType.i64)),
    p.Scan: lambda x: x.apply(p.Scan("add", 1)),
    p.Sort: lambda x: argsort(as_integers(x), 1).cast(DType.i32),
    p.Forest: forest,
    p.Fourier: lambda x: transform(x.reshape((*x.shape, 1)), 20, 11, -1),
    p.Reduce: lambda x: x.reduce("max", [0]),
    p.Contract: lambda x: matmul(x.move_axis(0, 1), x),
    p.Attend: attend,
    p.AttendToCache: attend_to_cache,
}


def test_no_primitive_is_left_out():
    """Winograd's form and a merge are not given to a target, but chosen by one."""
    assert set(p.Primitive.by_name.values()) == {*CASES, p.Winograd, p.Merge}


@pytest.mark.one_in(1)
@pytest.mark.parametrize("primitive", CASES, ids=lambda primitive: primitive.name)
def test_it_matches_the_reference(check, primitive):
    x = random(7, 20)
    ops = build(CASES[primitive], [x], [7]).walk()
    assert any(isinstance(op, PrimitiveOp) and op.record.__class__ is primitive for op in ops)
    check(CASES[primitive], x, dynamic=[7])


@pytest.mark.one_in(5)
@needs_linker
@pytest.mark.parametrize("chip", CHIPS)
def test_all_link_for_amd_without_spills(chip):
    def every_case(x):
        return [case(x) for case in CASES.values()]

    assert_in_registers(compiled(every_case, random(7, 20), dynamic=[7], target=f"rocm:{chip}").program)
