import re
from itertools import product

import numpy as np
import pytest
from support.graphs import build, random
from support.rocm import CHIPS, assert_in_registers, metadata, needs_linker

import tilewright as tw
from tilewright.base.dtypes import DType
from tilewright.compiler import compile_module
from tilewright.ir.composites import matmul, softmax
from tilewright.ir.composites.convolution import convolve
from tilewright.runtime.program import Dispatch
from tilewright.settings import Settings
from tilewright.targets import find_target
from tilewright.targets.llvm.emitter import typed
from tilewright.targets.llvm.rocm_emitter import RocmEmitter

# From AMD's Matrix Instruction Calculator. For element n of a lane: (i, k) of A, which is also (j, k) of B,
# and (i, j) of D.
CDNA = (lambda lane, n: (lane % 16, 4 * (lane // 16) + n), lambda lane, n: (4 * (lane // 16) + n, lane % 16))
AMD_LAYOUTS = {
    "gfx90a": CDNA,
    "gfx942": CDNA,
    "gfx950": (lambda lane, n: (lane % 16, 8 * (lane // 16) + n), CDNA[1]),
    "gfx1100": (lambda lane, n: (lane % 16, n), lambda lane, n: (2 * n + lane // 16, lane % 16)),
    "gfx1201": (
        lambda lane, n: (lane % 16, n // 4 * 8 + lane // 16 * 4 + n % 4),
        lambda lane, n: (8 * (lane // 16) + n, lane % 16),
    ),
}


def program(function, *arrays, chip="gfx942", dynamic=(), **settings):
    return compile_module(build(function, arrays, dynamic), Settings(f"rocm:{chip}", **settings))


@pytest.mark.parametrize(("chip", "dtype"), list(product(CHIPS, [DType.f16, DType.bf16])))
def test_fragments_multiply_where_amd_puts_them(chip, dtype):
    instruction = find_target(f"rocm:{chip}").machine.instruction(dtype, DType.f32, tf32=False)
    operand_place, result_place = AMD_LAYOUTS[chip]
    left, right = (
        random(16, depth := instruction.depth, dtype=DType.i32),
        random(depth, 16, dtype=DType.i32, seed=1),
    )
    held = {"%left": (left, instruction.left), "%right": (right.T, instruction.right)}
    emitter = RocmEmitter()
    emitter.multiply(instruction.name, *(typed(name, dtype, 4) for name in [*held, "%total"]))

    def as_amd_reads(matrix, layout):
        seen = {}
        for lane in range(instruction.threads):
            for n, place in enumerate(layout(lane)):
                assert seen.setdefault(operand_place(lane, n), matrix[place]) == matrix[place]
        return np.array([[seen[i, k] for k in range(depth)] for i in range(16)])

    casts = dict(re.findall(r"(%v\d+) = bitcast <.*?> (%\w+)", "\n".join(emitter.lines)))
    order = [casts.get(name, name) for name in re.findall(r"> (%\w+)", emitter.lines[-1])[:2]]
    a, b = (as_amd_reads(*held[name]) for name in order)
    results = {
        place: (a @ b.T)[result_place(lane, n)]
        for lane in range(instruction.threads)
        for n, place in enumerate(instruction.result(lane))
    }
    assert results == dict(np.ndenumerate(left @ right))


@pytest.mark.one_in(9)
@needs_linker
@pytest.mark.parametrize(
    ("chip", "dtype", "instruction"),
    [
        ("gfx90a", DType.f16, "v_mfma_f32_16x16x16f16"),
        ("gfx942", DType.bf16, "v_mfma_f32_16x16x16_bf16"),
        ("gfx1100", DType.f16, "v_wmma_f32_16x16x16_f16"),
        ("gfx1101", DType.bf16, "v_wmma_f32_16x16x16_bf16"),
        ("gfx1102", DType.f16, "v_wmma_f32_16x16x16_f16"),
        ("gfx950", DType.f16, "v_mfma_f32_16x16x32_f16"),
        ("gfx950", DType.bf16, "v_mfma_f32_16x16x32_bf16"),
        ("gfx1201", DType.f16, "v_wmma_f32_16x16x16_f16"),
        ("gfx1201", DType.bf16, "v_wmma_f32_16x16x16_bf16"),
    ],
)
def test_a_gemm_uses_matrix_instructions_and_the_pipeline(chip, dtype, instruction, tmp_path):
    matrix = np.zeros((256, 256), dtype.numpy)
    made = program(matmul, matrix, matrix, chip=chip, dump=tmp_path)
    (assembly,) = tmp_path.rglob("*.s")
    assert instruction in assembly.read_text()
    assert "pipeline='registers'" in made.kernels[0].schedule


@pytest.mark.one_in(3)
@needs_linker
@pytest.mark.parametrize("chip", ["gfx942", "gfx950", "gfx1102", "gfx1201"])
def test_the_largest_tiles_do_not_spill(chip):
    large = np.broadcast_to(np.float16(0), (4096, 4096))
    assert_in_registers(program(matmul, large, large, chip=chip))


def network(x, keep):
    x = convolve(x, x.builder.constant(random(3, 3, 16, 32)), [1, 1], [1, 1], [(1, 1)] * 2)
    x = convolve(x, x.builder.constant(random(3, 3, 1, 32)), [1, 1], [1, 1], [(1, 1)] * 2, 32)
    return softmax(matmul(softmax(matmul(x, x.move_axis(-1, -2)) + keep, [-1]), x), [2])


@pytest.mark.one_in(4)
@needs_linker
@pytest.mark.parametrize(
    ("chip", "precision"), [("gfx90a", "bf16"), ("gfx950", "f16"), ("gfx1100", None), ("gfx1201", "f16")]
)
def test_every_generator_links_without_spills_and_takes_what_the_driver_passes(chip, precision):
    made = program(network, random(2, 9, 11, 16), random(11), chip=chip, dynamic=[11], precision=precision)
    assert {"contract", "reduce", "attend"} <= {kernel.name.split("_")[0] for kernel in made.kernels}
    assert_in_registers(made)
    dispatches = {each.kernel: each for each in made.commands if isinstance(each, Dispatch)}.values()
    arguments = [8 * (len(each.bindings) + len(each.dims) + 1) for each in dispatches]
    assert metadata(made, ".kernarg_segment_size") == arguments
    assert metadata(made, ".max_flat_workgroup_size") == [each.threads for each in dispatches]
    assert set(metadata(made, ".wavefront_size")) == {find_target(made.target).machine.subgroup}
    assert not any(metadata(made, ".group_segment_fixed_size"))  # So dynamic shared memory starts at 0.


def test_an_unknown_chip_gets_the_known_ones():
    with pytest.raises(tw.Error, match="'gfx803'; use one of gfx90a, gfx942, gfx950, gfx1100"):
        find_target("rocm:gfx803")


@pytest.mark.parametrize("is_installed", [False, True])
def test_a_missing_or_old_linker_is_named(monkeypatch, tmp_path, is_installed):
    for variable in ("PATH", "ROCM_PATH"):
        monkeypatch.setenv(variable, str(tmp_path))
    if is_installed:
        (tmp_path / "ld.lld").write_text("#!/bin/sh\necho unknown abi version: 3 >&2\nexit 1\n")
        (tmp_path / "ld.lld").chmod(0o755)
    reason = r"unknown abi version: 3\), and may be too old" if is_installed else "needs the linker ld.lld"
    with pytest.raises(tw.Error, match=f"{reason}: install lld 22"):
        program(lambda x: -x, random(4))
