"""Hopper's products with alternating teams, clusters and box stores, on the simulator or on an H100."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest
from support.graphs import HOPPER, assert_matches, check, compiled, random, run_poisoned
from xdsl.ir import Region

import tilewright as tw
from tilewright.base.dtypes import DType
from tilewright.base.tensor_maps import TensorMap
from tilewright.ir.composites import matmul
from tilewright.ir.dialects import tile
from tilewright.kernels.builder import KernelBuilder
from tilewright.kernels.gpu import warpgroup_contraction
from tilewright.kernels.knobs import Knobs
from tilewright.kernels.pipelining.roles import split_roles
from tilewright.runtime.model import Model
from tilewright.simulator.driver_api import SIMULATED

STORE, MULTICAST = b".global.shared::cta.bulk_group", b"multicast::cluster"
FORMS = [
    {"warpgroup_block": block, "teams": teams, "cluster": cluster, "box_stores": stores}
    for block, teams, cluster, stores in itertools.product(range(5), (1, 2), (1, 2), (0, 1))
    if teams == 1 or block >= 2
]
EVERYTHING = {"warpgroup_block": 4, "teams": 2, "cluster": 2, "box_stores": 1}


@pytest.fixture
def given(monkeypatch):
    """Knobs for every kernel, on a GPU so small that each workgroup takes several blocks."""
    values, choose, schedule = {"warpgroups": 1}, Knobs.choose, warpgroup_contraction.schedule_warpgroups

    def forced(self, name, default, options):
        self.given = values
        return choose(self, name, default, options)

    def on_few(group, machine, knobs):
        return schedule(group, replace(machine, multiprocessors=values.get("multiprocessors", 2)), knobs)

    monkeypatch.setattr(Knobs, "choose", forced)
    monkeypatch.setattr(warpgroup_contraction, "schedule_warpgroups", on_few)
    return values


def half(*shape, seed=0):
    return random(*shape, dtype=DType.f16, seed=seed)


def assert_has_form(model, form):
    ptx = b"".join(model.program.binary.images)
    assert (STORE in ptx, MULTICAST in ptx) == (form["box_stores"], form["cluster"] == 2)
    assert all(f"teams={form['teams']}" in kernel.schedule for kernel in model.program.kernels)


@pytest.mark.one_in(20)
@pytest.mark.parametrize("seed", range(len(FORMS)))
def test_each_form_with_ragged_batched_and_transposed_operands(given, seed):
    chance = np.random.default_rng(seed)
    given |= FORMS[seed] | {"ring": int(chance.integers(2, 5)), "multiprocessors": int(chance.integers(2, 6))}
    rows, columns, depth = (int(chance.integers(*ends)) * 8 for ends in [(17, 42), (1, 40), (1, 30)])
    turns_a, turns_b = chance.integers(2, size=2)
    dtype = [DType.f16, DType.bf16][chance.integers(2)]
    a = random(*((2, depth, rows) if turns_a else (2, rows - 3, depth)), dtype=dtype)
    b = random(*((2, columns, depth) if turns_b else (2, depth, columns)), dtype=dtype, seed=1)

    def product(a, b, bias):
        return matmul(a.move_axis(1, 2) if turns_a else a, b.move_axis(1, 2) if turns_b else b) + bias

    assert_has_form(check(product, a, b, random(columns, dtype=dtype), target=HOPPER), FORMS[seed])


def test_one_compile_serves_every_count_of_rows_and_columns(given):
    """From no block to several for each team. Three clusters are launched as four, one of which is spare."""
    given |= EVERYTHING | {"multiprocessors": 6}

    def product(a, b):
        return matmul(a, b.reshape((72, b.shape[1] * 8)))

    model = check(product, half(5, 72), half(72, 3, 8), dynamic=[5, 3], target=HOPPER)
    assert_has_form(model, EVERYTHING)
    for rows, columns in [(0, 2), (3, 0), (1, 1), (260, 2), (129, 33)]:
        a, b = half(rows, 72), half(72, columns, 8)
        expected = (a.astype(np.float64) @ b.reshape(72, columns * 8)).astype(np.float16)
        assert_matches(run_poisoned(model, [a, b], [expected])[0], expected)


def test_a_cluster_takes_any_depth(given):
    """A depth that may be long is summed in runs, which teams do not take."""
    given |= EVERYTHING

    def product(a, b):
        return matmul(a.reshape((130, a.shape[1] * 8)), b.reshape((b.shape[0] * 8, 24)))

    model = check(product, half(130, 3, 8), half(3, 8, 24), dynamic=[3], target=HOPPER)
    assert_has_form(model, EVERYTHING | {"teams": 1})
    for depth in (0, 41):
        a, b = half(130, depth, 8), half(depth, 8, 24)
        expected = a.reshape(130, depth * 8).astype(np.float64) @ b.reshape(depth * 8, 24)
        assert_matches(model(a, b)[0], expected.astype(np.float16))


def two_widths(a, b, rest):
    result = matmul(a, b) + rest
    return result, result.cast(DType.f32) * 3


def heads_last(a, b, rest):
    return matmul(a, b).move_axis(0, 1) + rest.move_axis(0, 1)


def split_columns(a, b, rest):
    return (matmul(a, b) + rest).reshape((2, 70, 3, 24)).move_axis(1, 2)


@pytest.mark.one_in(3)
@pytest.mark.parametrize(
    ("function", "is_mapped"),
    [
        (two_widths, True),
        (heads_last, True),
        (split_columns, False),
        (lambda a, b, rest: matmul(a, b).cast(DType.i8), False),
        (lambda a, b, rest: matmul(a, b.slice(2, 0, 68)), False),
    ],
)
def test_results_leave_as_boxes_if_a_map_describes_them(given, function, is_mapped):
    given |= EVERYTHING | {"warpgroup_block": 3}
    a, b = (random(*shape, dtype=DType.i8).astype(np.float16) // 4 for shape in [(2, 70, 16), (2, 16, 72)])
    model = check(function, a, b, half(2, 70, 72), target=HOPPER, kernels=1)
    assert_has_form(model, EVERYTHING | {"box_stores": is_mapped})


def test_the_parts_of_a_split_depth_leave_as_boxes(given):
    given |= EVERYTHING | {"splits": 2}
    model = check(matmul, half(130, 128), half(128, 36 * 2), target=HOPPER, kernels=2)
    assert STORE in b"".join(model.program.binary.images)


def test_staging_a_box_has_no_bank_conflicts(given):
    given |= EVERYTHING
    a, b = half(128, 64), half(64, 64)
    with SIMULATED.counting() as launches:
        Model(compiled(matmul, a, b, target=HOPPER).program, "cuda-sim")(a, b)
    ((_, counters),) = launches
    assert (counters.shared_accesses, counters.bank_conflicts) == (128, 0)


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            rb"cp\.async\.bulk\.wait_group\.read 1",
            b"cp.async.bulk.wait_group.read 2",
            "wait for the tensor store",
        ),
        (rb"(?s)(.*)barrier\.cluster\.arrive; barrier\.cluster\.wait;", rb"\1", "the block may end before"),
        (rb"(?s)(setmaxnreg\.inc.*?)mbarrier\.try_wait[^;]*;", rb"\1setp.eq.u32 done, 0, 0;", "wrong phase"),
    ],
    ids=["store", "exit", "order"],
)
def test_the_simulator_would_notice_a_missing_wait(given, old, new, message):
    given |= EVERYTHING | {"warpgroup_block": 2, "ring": 2}
    a, b = half(256, 192), half(192, 192)
    program = compiled(matmul, a, b, target=HOPPER).program
    broken, count = re.subn(old, new, program.binary.images[0])
    assert count
    with pytest.raises(tw.Error, match=message):
        Model(replace(program, binary=replace(program.binary, images=(broken,))), "cuda-sim")(a, b)


@pytest.mark.parametrize(
    ("workgroups", "rows", "options", "message"),
    [
        (3, 64, {"common": ["copy"]}, "must come in pairs"),
        (2, 8, {"common": ["copy"]}, "cannot be halved"),
        (2, 64, {"teams": 2}, "its count is the same in every turn"),
    ],
)
def test_pipelines_that_cannot_be_shared_are_refused(workgroups, rows, options, message):
    kernel = KernelBuilder(DType.i32)
    for turn in kernel.loop(5):
        for _ in kernel.pipeline("tiles", turn + 2, producers=128, **options):
            box, zero = kernel.shared(DType.f16, 64 * rows, "box"), kernel.index(0).ssa
            with kernel.statement("copy", stage=0, order=0):
                kernel.emit(tile.CopyBoxOp, tile.Count(0), [box.ssa, zero, zero, zero])
            with kernel.statement("use", stage=1, order=1):
                box.load(0)
    maps = (TensorMap(0, 0, (64, 64), (128,), (64, rows)),)
    launch = tile.Launch("k", (), workgroups, threads=128, tensor_maps=maps)
    with pytest.raises(tw.Error, match=message):
        split_roles(tile.KernelOp.of(launch, regions=[Region(kernel.entry)]))
