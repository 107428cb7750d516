import platform
import re

import numpy as np
import pytest
from support.graphs import CPU_TARGETS, build, check, compiled, random
from support.guard_pages import guarded_model, in_child

import tilewright as tw
from tilewright.base.dtypes import DType
from tilewright.compiler import compile_module
from tilewright.ir.composites import matmul, softmax
from tilewright.ir.composites.convolution import convolve
from tilewright.ir.tensor import elementwise
from tilewright.runtime.model import Model
from tilewright.settings import Settings


def network(x):
    constant = x.builder.constant
    x = convolve(x, constant(random(3, 3, 5, 21)), [1, 1], [1, 1], [(1, 1)] * 2)
    x = convolve(elementwise("erf", x), constant(random(3, 3, 1, 21)), [2, 2], [1, 1], [(1, 1)] * 2, 21)
    return softmax(matmul(x, x.move_axis(-1, -2)), [-1])


def program(target, dump=None):
    return compile_module(build(network, [random(2, 9, 11, 5)], dynamic=[11]), Settings(target, dump=dump))


@pytest.mark.one_in(6)
@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("cpu:x86-64-v3", r"vfmadd\d+ps\s.*%ymm"),
        ("cpu:x86-64-v4", r"vfmadd\d+ps\s.*%zmm"),
        ("cpu:neoverse-n1", r"fmla\s+v\d+\.4s"),
    ],
)
def test_each_instruction_set_assembles_with_its_own_vectors(target, instruction, tmp_path):
    assert program(target, tmp_path).binary.images[0].startswith(b"\x7fELF")
    (micro_kernel, *_) = sorted(tmp_path.glob("multiply_*.s"))
    assert re.search(instruction, micro_kernel.read_text())


def test_code_for_another_processor_is_refused_at_the_first_call():
    foreign = "cpu:neoverse-n1" if platform.machine() == "x86_64" else "cpu:x86-64-v3"
    with pytest.raises(tw.Error, match="compile"):
        Model(program(foreign))(np.zeros((2, 9, 11, 5), np.float32))


@pytest.mark.parametrize("target", ["tpu", "cpu:z80"])
def test_an_unknown_target_lists_the_known(target):
    with pytest.raises(tw.Error, match=r"unknown .* use "):
        program(target)


@pytest.mark.parametrize("types", ["i32 u8", "i32 i16", "i64 i32", "i64 i8", "i16 i8", "f32 bf16"])
def test_a_truncated_element_after_the_last_whole_vector_is_stored_at_its_own_width(types):
    wide, narrow = (DType[name] for name in types.split())
    check(lambda x: x.slice(0, 2, 3, -1).cast(narrow), random(3, 65, dtype=wide))


def test_a_masked_load_keeps_its_mask_when_its_result_is_selected_by_the_same_one():
    def function(x):
        x = x.transpose([1, 0, 2]) * 0.5 + 1
        return matmul(x, x.move_axis(-1, -2))

    x = random(33, 4, 13)
    model = guarded_model(compiled(function, x, dynamic=[13]).program, at_end=True)
    in_child(lambda: model(x))


@pytest.mark.parametrize("target", [CPU_TARGETS[-1], *["cpu:sandybridge"] * (platform.machine() == "x86_64")])
@pytest.mark.parametrize("dtype", [DType.i64, DType.f64])
def test_padding_that_fills_one_of_a_load_s_two_registers_is_zero(target, dtype):
    def function(x, wide):
        return x + wide.pad((1, 6), (0, 0)).cast(DType.f32)

    check(function, random(10, 8), random(9, 2, dtype=dtype), target=target)


@pytest.mark.one_in(2)
@pytest.mark.parametrize(("name", "precision"), [("neoverse-v2", None), ("apple-m1", "int8")])
def test_an_arm_tile_multiplies_by_element_and_does_not_spill(name, precision, tmp_path):
    module = build(lambda x: matmul(x, x.builder.constant(random(256, 128))), [random(120, 256)])
    compile_module(module, Settings(f"cpu:{name}", precision=precision, dump=tmp_path))
    blocks = re.split(r"\n\.LBB|\tb\.", max(tmp_path.glob("multiply_*.s")).read_text())
    count, loop = max((len(re.findall(r"(?:fmla|sdot)\s.*\[\d\]", block)), block) for block in blocks)
    assert count == 5 * 4 * 4 and not re.search(r"\[sp|dup|ld1r", loop)
