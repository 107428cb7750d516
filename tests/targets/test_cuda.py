import importlib.util
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.graphs import assert_matches, build, random

import tilewright as tw
from tilewright.base.dtypes import DType
from tilewright.compiler import compile_module
from tilewright.ir.composites import matmul, softmax
from tilewright.ir.composites.convolution import convolve
from tilewright.ir.primitives import Elementwise
from tilewright.kernels.gpu import generate
from tilewright.runtime.model import Model
from tilewright.settings import Settings
from tilewright.simulator.driver_api import SIMULATED
from tilewright.targets import cuda


def nvidia_tool(name):
    package = importlib.util.find_spec("nvidia")
    folders = package.submodule_search_locations if package else []
    found = [path for folder in folders for path in Path(folder).glob(f"*/bin/{name}")]
    return found[0] if found else pytest.skip(f"NVIDIA's {name} is not installed")


def program(function, *arrays, target="cuda:sm_80", dynamic=(), **settings):
    return compile_module(build(function, arrays, dynamic), Settings(target, **settings))


def assemble(ptx, folder, architecture="sm_80"):
    (folder / "kernel.ptx").write_bytes(ptx)
    command = [nvidia_tool("ptxas"), "-v", f"-arch={architecture}", "kernel.ptx", "-o", "kernel.cubin"]
    report = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stderr
    assert "0 bytes stack frame, 0 bytes spill stores" in report
    assert "serialized" not in report and "ignored" not in report
    return folder / "kernel.cubin"


def use_schedule(monkeypatch, like, **changes):
    """Contractions get the schedule that a product of two such matrices would, with changes."""
    chosen, default = [], generate.schedule_contraction
    monkeypatch.setattr(generate, "schedule_contraction", lambda *a: chosen.append(default(*a)) or chosen[0])
    program(matmul, like, like)
    monkeypatch.setattr(generate, "schedule_contraction", lambda *_: replace(chosen[0], **changes))


LARGE = np.broadcast_to(np.float16(0), (4096, 4096))


def test_the_large_gemm_uses_tensor_cores_and_async_copies(tmp_path):
    (ptx,) = program(matmul, LARGE, LARGE).binary.images
    sass = subprocess.check_output([nvidia_tool("nvdisasm"), assemble(ptx, tmp_path)], text=True)
    assert all(instruction in sass for instruction in ("HMMA", "LDSM", "LDGSTS"))
    assert re.search(rb"^\.version 7\.0$", ptx, re.MULTILINE)


def attention(q, k):
    return matmul(softmax(matmul(q, k.move_axis(1, 2)), [-1]), k)


HEADS = np.broadcast_to(np.float16(0), (64, 2048, 128))


@pytest.mark.one_in(2)
@pytest.mark.parametrize(("function", "operand"), [(matmul, LARGE), (attention, HEADS)])
def test_hopper_kernels_use_warpgroups_and_tensor_maps(function, operand, tmp_path):
    (ptx,) = program(function, operand, operand, target="cuda:sm_90a").binary.images
    sass = subprocess.check_output([nvidia_tool("nvdisasm"), assemble(ptx, tmp_path, "sm_90a")], text=True)
    assert all(instruction in sass for instruction in ("HGMMA", "UTMALDG", "USETMAXREG"))


@pytest.mark.one_in(4)
@pytest.mark.parametrize(
    ("rows", "depth", "activates", "teams", "cluster"),
    [(4096, 4096, True, 1, 2), (4096, 768, False, 1, 2), (4096, 768, True, 2, 2), (256, 768, True, 1, 1)],
)
def test_hopper_overlaps_an_epilogue_that_is_a_real_share(rows, depth, activates, teams, cluster, tmp_path):
    def layer(a, b):
        x = matmul(a, b)
        return x * ((x * 0.7071).apply(Elementwise("erf")) + 1) * 0.5 if activates else x

    made = program(layer, LARGE[:rows, :depth], LARGE[:depth], target="cuda:sm_90a")
    assert f"teams={teams}, cluster={cluster}, box_stores=True" in made.kernels[0].schedule
    cubin = assemble(made.binary.images[0], tmp_path, "sm_90a")
    sass = subprocess.check_output([nvidia_tool("nvdisasm"), cubin], text=True)
    assert "UTMASTG" in sass and ("MULTICAST" in sass) == (cluster == 2)


@pytest.mark.one_in(4)
@pytest.mark.parametrize("dtype", [DType.f16, DType.f32])
@pytest.mark.parametrize("pipeline", [{}, {"pipeline": "registers", "stages": 2}])
def test_the_large_gemms_schedule_has_no_bank_conflicts(monkeypatch, dtype, pipeline):
    use_schedule(monkeypatch, np.broadcast_to(dtype.numpy.type(0), LARGE.shape), **pipeline)
    a, b = random(128, 512, dtype=dtype), random(512, 128, dtype=dtype)
    made = program(matmul, a, b)
    with SIMULATED.counting() as launches:
        (result,) = Model(made, "cuda-sim")(a, b)
    assert_matches(result, (a.astype(np.float64) @ b).astype(dtype.numpy))
    ((_, counters),) = launches
    (ptx,) = made.binary.images
    before_epilogue = counters.within(range(ptx[: ptx.rindex(b"bar.sync")].count(b"\n")))
    assert before_epilogue.shared_accesses > 1000 and before_epilogue.bank_conflicts == 0
    assert counters.global_sectors * 32 == a.nbytes + b.nbytes + result.nbytes


@pytest.mark.one_in(9)
@pytest.mark.parametrize(
    ("pipeline", "stages"), [("none", 1), ("registers", 2), *(("async", depth) for depth in range(2, 6))]
)
@pytest.mark.parametrize("fragments", [False, True])
def test_each_pipeline_is_right_at_any_trip_count(monkeypatch, pipeline, stages, fragments):
    like = np.zeros((64, 64), np.float16)
    changes = {"pipeline": pipeline, "stages": stages, "pipelines_fragments": fragments and stages > 1}
    use_schedule(monkeypatch, like, block_depth=32, **changes)

    def product(a, b):
        return matmul(a.reshape((40, a.shape[1] * 8)), b.reshape((b.shape[0] * 8, 24)))

    def operands(depth):
        return random(40, depth, 8, dtype=DType.f16), random(depth, 8, 24, dtype=DType.f16)

    model = Model(program(product, *operands(3), dynamic=[3]), "cuda-sim")
    for depth in (0, 1, 4, 7, 12, 29):
        a, b = operands(depth)
        expected = a.reshape(40, depth * 8).astype(np.float64) @ b.reshape(depth * 8, 24)
        assert_matches(model(a, b)[0], expected.astype(np.float16))


def test_a_schedule_over_the_shared_memory_limit_is_refused(monkeypatch):
    use_schedule(monkeypatch, LARGE, stages=5)
    with pytest.raises(tw.Error, match=r"163840 bytes of shared memory.*fewer stages"):
        program(matmul, LARGE, LARGE, target="cuda:sm_86")


def network(x):
    x = convolve(x, x.builder.constant(random(3, 3, 16, 32)), [1, 1], [1, 1], [(1, 1)] * 2)
    x = convolve(x, x.builder.constant(random(3, 3, 1, 32)), [2, 2], [1, 1], [(1, 1)] * 2, 32)
    return softmax(matmul(softmax(matmul(x, x.move_axis(-1, -2)), [-1]), x), [2])


@pytest.mark.one_in(3)
@pytest.mark.parametrize(
    ("architecture", "precision"), [("sm_80", None), ("sm_86", "tf32"), ("sm_90", "bf16")]
)
def test_every_generator_assembles_without_spills(architecture, precision, tmp_path):
    made = program(
        network, random(2, 9, 11, 16), target=f"cuda:{architecture}", dynamic=[11], precision=precision
    )
    assert {"contract", "reduce", "attend"} <= {kernel.name.split("_")[0] for kernel in made.kernels}
    for ptx in made.binary.images:
        assemble(ptx, tmp_path, architecture)


@pytest.mark.one_in(6)
@pytest.mark.parametrize(("architecture", "dtype"), [("sm_80", "f4"), ("sm_80", "f2"), ("sm_90a", "f2")])
@pytest.mark.parametrize("function", [matmul, attention])
def test_the_second_sums_of_a_deep_kernel_do_not_spill(architecture, dtype, function, tmp_path):
    shapes = [(4096, 1 << 17), (1 << 17, 4096)] if function is matmul else [(64, 2048, 128), (64, 77, 128)]
    arrays = [np.broadcast_to(np.zeros((), dtype), shape) for shape in shapes]
    (ptx,) = program(function, *arrays, target=f"cuda:{architecture}", dynamic=[77]).binary.images
    assemble(ptx, tmp_path, architecture)


def loop_headers(ptx):
    """The labels that a depth-first walk of the branches comes back to."""
    blocks = re.split(r"^(\$L__\w+):", ptx, flags=re.MULTILINE)
    labels, bodies = ["entry", *blocks[1::2]], blocks[::2]
    successors = {
        label: re.findall(r"bra(?:\.uni)?\s+([$\w]+)", body)
        + ([] if re.search(r"^\s(bra\.uni|ret)", body, re.MULTILINE) else labels[number + 1 : number + 2])
        for number, (label, body) in enumerate(zip(labels, bodies, strict=True))
    }
    headers, seen = set(), set()

    def walk(label, path):
        seen.add(label)
        for following in successors[label]:
            if following in path:
                headers.add(following)
            elif following not in seen:
                walk(following, path | {following})

    walk("entry", set())
    return headers


@pytest.mark.one_in(2)
@pytest.mark.parametrize("old_driver", [False, True])
def test_no_unroll_marks_every_loop(monkeypatch, old_driver):
    x = random(2, 9, 11, 16)
    plain = program(network, x, dynamic=[11])
    monkeypatch.setattr(cuda, "driver_miscompiles_unrolled_loops", lambda: old_driver)
    marked = program(network, x, dynamic=[11], unroll=old_driver)
    assert (plain.binary.features, marked.binary.features) == ((), ("no-unroll",))
    for ptx in marked.binary.images:
        assert ptx.count(b'.pragma "nounroll"') == len(loop_headers(ptx.decode()))
    assert b"nounroll" in marked.binary.images[0]
    assert b"nounroll" not in b"".join(plain.binary.images)
    np.testing.assert_array_equal(Model(marked, "cuda-sim")(x)[0], Model(plain, "cuda-sim")(x)[0])


def test_a_deep_narrow_product_is_split():
    a, b = random(8, 4096), random(4096, 64)
    made = program(lambda a, b: matmul(a, b) + 1, a, b)
    assert [kernel.name for kernel in made.kernels] == ["contract_0", "reduce_1"]
    assert_matches(Model(made, "cuda-sim")(a, b)[0], (a.astype(np.float64) @ b + 1).astype(np.float32))
