"""What is particular to Vulkan. A lesser adapter is the installed one with limits or features taken away."""

import importlib
import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support import accuracy
from support.graphs import AVAILABLE, assert_matches, check, compiled, random
from support.onnx_models import make_model, node

import tilewright as tw
from tilewright.base.dtypes import DType
from tilewright.ir import primitives as p
from tilewright.ir.composites import concat, matmul
from tilewright.runtime.drivers import DRIVERS, open_device
from tilewright.runtime.drivers.vulkan import helpers
from tilewright.runtime.drivers.vulkan.driver import VulkanDriver
from tilewright.runtime.hal import Sizes
from tilewright.runtime.model import Model
from tilewright.runtime.program import Barrier, Copy, Fill, Reference

needs_adapter = pytest.mark.skipif(
    "vulkan" not in AVAILABLE, reason="no usable Vulkan adapter: make lavapipe"
)


@pytest.fixture
def lesser(monkeypatch):
    def plug_in(*without, **limits):
        real, driver = DRIVERS["vulkan"]._find()[0], VulkanDriver()
        adapter = SimpleNamespace(
            info=real.info,
            features=real.features - set(without),
            limits=real.limits | {name.replace("_", "-"): value for name, value in limits.items()},
        )
        adapter.request_device_sync = lambda **options: real.request_device_sync(
            required_limits=adapter.limits, **options
        )
        driver._adapters = [adapter]
        monkeypatch.setitem(DRIVERS, "vulkan", driver)
        return open_device("vulkan")

    return plug_in


def on_vulkan(function, *arrays):
    return compiled(function, *arrays, target="vulkan")(*arrays)


@pytest.mark.skipif(not os.environ.get("TILEWRIGHT_NEEDS_VULKAN"), reason="only .ci/run insists on Vulkan")
def test_ci_has_an_adapter():
    assert open_device("vulkan").name in AVAILABLE


@pytest.mark.parametrize("module", ["wgpu", "wgpu.backends.wgpu_native.extras"])
def test_a_missing_extra_is_named_and_compiling_does_not_need_it(module, monkeypatch):
    """wgpu itself imports even without the packages that its back end needs."""
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setitem(DRIVERS, "vulkan", VulkanDriver())
    model = tw.compile(make_model([node("Relu", "x", "y")], {"x": random(3)}), "vulkan")
    with pytest.raises(tw.Error, match=r"pip install 'tilewright\[vulkan\]'"):
        model(random(3))


def test_metal_and_direct3d_adapters_are_offered_too(monkeypatch):
    wgpu = pytest.importorskip("wgpu")
    importlib.import_module("wgpu.backends.wgpu_native")
    ranked = [
        ("DiscreteGPU", "Vulkan"),
        ("DiscreteGPU", "D3D12"),
        ("IntegratedGPU", "Metal"),
        ("CPU", "Vulkan"),
    ]
    adapters = [
        SimpleNamespace(info={"adapter_type": kind, "backend_type": backend})
        for kind, backend in [*ranked, ("DiscreteGPU", "OpenGL")]
    ]
    monkeypatch.setattr(wgpu.gpu, "enumerate_adapters_sync", lambda: adapters[::-1])
    assert VulkanDriver()._find() == adapters[:-1]


def test_no_adapter_is_an_error(tmp_path):
    pytest.importorskip("wgpu")
    compiled(lambda x: -x, random(3), target="vulkan").save(tmp_path / "model.twm")
    absent = dict.fromkeys(["VK_ICD_FILENAMES", "VK_DRIVER_FILES"], str(tmp_path / "absent.json"))
    command = [sys.executable, "-m", "tilewright", "run", tmp_path / "model.twm"]
    result = subprocess.run(command, env=os.environ | absent, capture_output=True, text=True)
    assert result.returncode == 2 and "there is no Vulkan adapter" in result.stderr


@needs_adapter
def test_a_wrong_device_is_an_error():
    with pytest.raises(tw.Error, match="no device 'vulkan:99'"):
        open_device("vulkan:99")
    with pytest.raises(tw.Error, match="compile for the target 'vulkan'"):
        open_device("vulkan").load(compiled(lambda x: -x, random(3)).program.binary, [])


@needs_adapter
def test_an_adapter_that_leaves_loops_early_is_refused(lesser, monkeypatch):
    monkeypatch.setattr(helpers, "_PROBE", helpers._PROBE.replace("data[at.thread]", "min(data[0], 65535)"))
    with pytest.raises(tw.Error, match="ends long loops early"):
        lesser()


@needs_adapter
def test_an_adapter_that_loses_infinities_is_refused(lesser, monkeypatch):
    monkeypatch.setattr(helpers, "_COMMON", helpers._COMMON.replace("(x) ^", "(max(x, -3e38f)) ^"))
    with pytest.raises(tw.Error, match="loses infinities"):
        lesser()


@needs_adapter
def test_one_thread_may_loop_for_long():
    check(lambda x: x.apply(p.Scan("add", 0)), random(200_000, dtype=DType.i32), target="vulkan")


@needs_adapter
@pytest.mark.parametrize("without", [(), ("subgroup", "shader-f16")])
def test_one_file_serves_adapters_with_and_without_features(lesser, without, tmp_path):
    """Every f16 is widened, and each float between two of them is rounded."""
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    exact = np.sort(halves[np.isfinite(halves)]).astype(np.float32)
    ties = (exact[1:] + exact[:-1]) / 2
    extremes = np.array([65519.9, 65520, 1e30, -np.inf, np.nan, 1e-30], np.float32)
    floats = np.concatenate([ties, np.nextafter(ties, 1e9), np.nextafter(ties, -1e9), extremes])
    arrays = halves, floats, random(5, 1000)

    def function(halves, floats, rows):
        return halves.cast(DType.f32), floats.cast(DType.f16), rows.reduce("max", [1])

    compiled(function, *arrays, target="vulkan").save(tmp_path / "model.twm")
    device = lesser(*without)
    widened, narrowed, peaks = tw.load(tmp_path / "model.twm")(*arrays)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(widened, halves.astype(np.float32))
        np.testing.assert_array_equal(narrowed, floats.astype(np.float16))
    np.testing.assert_array_equal(peaks.ravel(), arrays[2].max(1))
    chosen = device.helpers.chosen
    assert ("subgroupShuffleXor" in chosen["exchange"]) == ("subgroup" in device.context.features)
    assert not without or chosen["to_half"] == helpers.HELPERS["to_half"].portable


@needs_adapter
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_adapter_that_rounds_products_gets_an_exact_fma(lesser, monkeypatch, dtype):
    for name in ("fused_f32", "fused_f64"):
        helper = helpers.HELPERS[name]
        unfused = helper.native.replace("fma(a, b, c)", f"kept_{name[-3:]}(a * b) + c")
        monkeypatch.setitem(helpers.HELPERS, name, replace(helper, native=unfused))
    device = lesser()
    assert accuracy.largest_error(accuracy.FUNCTIONS["pow"], dtype, 2000, "vulkan")[0] <= 1
    assert accuracy.largest_error(accuracy.FUNCTIONS["exp"], dtype, 2000, "vulkan")[0] <= 1.1
    assert all(text == helpers.HELPERS[name].portable for name, text in device.helpers.chosen.items())


@needs_adapter
def test_weights_and_arena_may_exceed_a_binding(lesser):
    lesser(max_storage_buffer_binding_size=4096, min_storage_buffer_offset_alignment=256)
    x, weights = random(31, 31), [random(31, 31, seed=seed) for seed in range(1, 6)]

    def layers(x):
        for weight in weights:
            x = matmul(x, x.builder.constant(weight))
        return x

    program = check(layers, x, target="vulkan").program
    assert program.weights.nbytes > 4096 < program.arena_bytes


SMALL = {"max_storage_buffer_binding_size": 5000, "max_buffer_size": 13_000}
"""Pages have 4,096 bytes, and the parts of a buffer three pages."""


@needs_adapter
@pytest.mark.parametrize("dtype", [DType.f32, DType.i64, DType.f16, DType.i8])
def test_inputs_and_outputs_may_exceed_a_binding_and_a_buffer(lesser, dtype):
    lesser(**SMALL)
    arrays = random(211, 77 // dtype.size, dtype=dtype), random(64, 128 // dtype.size, dtype=dtype)
    check(lambda x, y: (x.transpose((1, 0)), y.slice(0, 63, 64, -1)), *arrays, target="vulkan")


@needs_adapter
def test_weights_and_temporaries_may_exceed_a_binding_and_a_buffer(lesser):
    """A table is both an embedding and a head. Only the longer call has temporaries in pages."""
    lesser(**SMALL)
    table, back = random(203, 32), random(203, 8, seed=1)
    nodes = [
        node("Gather", "table ids", "x"),
        node("Gemm", "x table", "logits", transB=1),
        node("MatMul", "logits back", "y"),
    ]
    ids = np.random.default_rng(0).permutation(203)[:21]
    model = tw.compile(
        make_model(nodes, {"ids": ids}, {"table": table, "back": back}, shapes={"ids": ["n"]}), "vulkan"
    )
    for some in (ids[:2], ids):
        expected = table[some].astype(np.float64) @ table.T @ back
        assert_matches(model(some)[-1], expected.astype(np.float32))


@needs_adapter
def test_packed_weights_may_exceed_a_binding(lesser):
    x, weight = random(3, 64), random(64, 512, seed=1)
    model = compiled(lambda x: matmul(x, x.builder.constant(weight)), x, target="vulkan", precision="w8")
    (whole,) = model(x)
    lesser(**SMALL)
    assert 13_000 < model.program.weights.nbytes < weight.nbytes / 2
    np.testing.assert_array_equal(Model(model.program)(x)[0], whole)


@needs_adapter
def test_a_tensor_beyond_the_reach_of_an_index_is_refused():
    model = compiled(lambda x: x.reduce("add", [0]), random(5), dynamic=[5], target="vulkan")
    with pytest.raises(tw.Error, match=r"tensor of 2,147,483,648 bytes, but .* reaches at most"):
        model(np.zeros(1 << 29, np.float32))


@needs_adapter
def test_fills_and_copies_may_exceed_a_binding_and_a_buffer(lesser):
    device = lesser(max_storage_buffer_binding_size=1024, max_buffer_size=6500)
    data = random(20_000, dtype=DType.u8)
    fill = Fill(Reference(0, 251), 0x0102, 2, 4001)
    commands = [fill, Barrier(), Copy(Reference(0, 3), Reference(0, 10_001), 9_998)]
    nothing = device.load(compiled(lambda x: x, data, target="vulkan").program.binary, [])
    buffer, result = device.upload(data), np.empty_like(data)
    device.submit(device.record(nothing, commands, Sizes({})), [buffer]).wait()
    buffer.download(result)
    data[251:8253] = [2, 1] * 4001
    data[10_001:-1] = data[3:10_001]
    np.testing.assert_array_equal(result, data)


@needs_adapter
def test_workgroups_may_exceed_one_dimension(lesser):
    lesser(max_compute_workgroups_per_dimension=7)
    x = random(10_001)
    assert_matches(on_vulkan(lambda x: x * 2, x)[0], x * 2)


@needs_adapter
@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("max_storage_buffer_binding_size", 256, r"needs \d+ buffer bindings"),
        ("max_storage_buffers_per_shader_stage", 4, "needs 5 buffer bindings"),
        ("max_compute_workgroup_storage_size", 256, "bytes of workgroup memory"),
        ("max_compute_invocations_per_workgroup", 128, "needs 256 threads"),
        ("max_compute_workgroups_per_dimension", 1, "needs 2 workgroups"),
    ],
)
def test_a_limit_is_named(lesser, limit, value, message):
    lesser(**{limit: value})
    with pytest.raises(tw.Error, match=message):
        on_vulkan(lambda x, y: (concat([x, y], 0) * 2, x.reduce("add", [0])), random(1000), random(1000))


@needs_adapter
@pytest.mark.parametrize(("feature", "dtype"), [("shader-f64", DType.f64), ("shader-int64", DType.i64)])
def test_a_missing_type_is_named(lesser, feature, dtype):
    lesser(feature)
    check(lambda x: x * x, random(5), target="vulkan")
    with pytest.raises(tw.Error, match=rf"\({dtype}\), which the device 'vulkan'"):
        on_vulkan(lambda x: x * x, random(5, dtype=dtype))


@needs_adapter
@pytest.mark.parametrize("dtype", [DType.bool, DType.i8, DType.bf16])
def test_threads_may_share_a_word(dtype):
    arrays = random(37, 61, dtype=dtype), random(12, 64, dtype=dtype)
    check(lambda x, y: (x.transpose((1, 0)), y.slice(0, 11, 12, -1)), *arrays, target="vulkan")


@needs_adapter
def test_a_forked_process_is_refused(monkeypatch):
    device = open_device("vulkan")
    monkeypatch.setattr(device.context, "_process", 0)
    with pytest.raises(tw.Error, match="after fork"):
        device.allocate(4)
