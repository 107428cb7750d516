"""Exports that this machine runs only in an emulator or the simulator, or only links."""

import platform
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto
from support import exports
from support.export_models import STATE, encoder, encoder_inputs, flow, flow_inputs, stateful, stateful_calls
from support.exports import Export, Failure, needs
from support.graphs import assert_matches
from support.kernel_models import AROUND_THE_GUARD, DEPTH, batched_product
from support.onnx_models import assert_close, make_model, node, random, run_onnxruntime
from support.simulated_libcuda import SimulatedLibcuda

from tilewright.kernels.knobs import Knobs
from tilewright.simulator.driver_api import DriverApi

pytestmark = needs("cc", "make")


@needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
def test_arm_under_qemu(tmp_path):
    nodes = [
        node("Conv", "x filters", "c", pads=[1] * 4),
        node("Tanh", "c", "y"),
        node("MatMulInteger", "q table", "dots"),
        node("MatMul", "rows w", "h"),
        node("Softmax", "h", "p"),
    ]
    inputs = {"x": random(1, 32, 23, 21), "q": random(9, 70, dtype=np.uint8) * 25, "rows": random(13, 24)}
    constants = {
        "filters": random(32, 32, 3, 3) / 17,
        "table": random(70, 19, dtype=np.int8),
        "w": random(24, 41),
    }
    model = make_model(nodes, inputs, constants, outputs=["y", "dots", "p"], shapes={"rows": ["n", 24]})
    export = Export(model, tmp_path, "cpu:neoverse-n1").make("LDFLAGS=-static")
    assert any("winograd" in kernel.name for kernel in export.model.kernels)
    actual = export.example(inputs.values(), "--threads", 2, under=["qemu-aarch64", "-cpu", "neoverse-n1"])
    assert_close(actual, [array.ravel() for array in run_onnxruntime(model, inputs)], atol=1e-4)
    old = ["qemu-aarch64", "-cpu", "cortex-a53"]
    assert "needs dotprod, which this CPU lacks" in export.example(inputs.values(), under=old, status=2)


@needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
def test_arm_matrix_instructions_under_qemu(tmp_path):
    nodes = [
        node("MatMulInteger", "q table", "dots"),
        node("Cast", "x", "narrow", to=TensorProto.BFLOAT16),
        node("Cast", "w", "weights", to=TensorProto.BFLOAT16),
        node("MatMul", "narrow weights", "h"),
        node("Cast", "h", "y", to=TensorProto.FLOAT),
    ]
    inputs = {"q": random(9, 70, dtype=np.uint8) * 25, "x": np.float32(random(11, 27, dtype=np.int8) // 3)}
    constants = {"table": random(70, 19, dtype=np.int8), "w": np.float32(random(27, 14, dtype=np.int8) // 3)}
    model = make_model(nodes, inputs, constants, outputs=["dots", "y"], shapes={"x": ["n", 27]})
    export = Export(model, tmp_path, "cpu:neoverse-v1").make("LDFLAGS=-static")
    disassemble = ["aarch64-linux-gnu-objdump", "-d", "example"]
    assert {"smmla", "bfmmla"} <= set(subprocess.check_output(disassemble, cwd=tmp_path, text=True).split())
    dots, y = export.example(inputs.values(), under=["qemu-aarch64", "-cpu", "max"])
    np.testing.assert_array_equal(dots, (inputs["q"].astype(np.int32) @ constants["table"]).ravel())
    np.testing.assert_array_equal(y, (inputs["x"] @ constants["w"]).ravel())
    old = ["qemu-aarch64", "-cpu", "neoverse-n1"]
    assert "needs i8mm, which this CPU lacks" in export.example(inputs.values(), under=old, status=2)


@needs("qemu-x86_64")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a C compiler for x86-64")
@pytest.mark.parametrize("target", ["cpu:x86-64-v4", "cpu:sapphirerapids"])
def test_an_x86_that_lacks_a_feature_is_told(tmp_path, target):
    export = Export(make_model([node("Neg", "x", "y")], {"x": random(3)}), tmp_path, target).make()
    message = export.example([random(3)], under=["qemu-x86_64", "-cpu", "Haswell"], status=2)
    assert "needs avx512f, which this CPU lacks" in message


@pytest.fixture(scope="module")
def cuda(tmp_path_factory):
    """NVIDIA's header, and the simulator as the library."""
    if not (find_spec("nvidia") and (package := find_spec("nvidia.cuda_runtime"))):
        pytest.skip("needs cuda.h, from nvidia-cuda-runtime-cu12")
    home = tmp_path_factory.mktemp("cuda home")
    (home / "include").symlink_to(Path(package.submodule_search_locations[0], "include"))
    driver = SimulatedLibcuda(home / "lib64" / "stubs")

    def build(model, folder, target="cuda:sm_80", **settings):
        export = Export(model, folder, target, **settings).make(f"CUDA_HOME={home}")
        driver.calls.clear()
        return export.link("-isystem", home / "include", driver.path), driver.calls

    return build


def test_a_driver_that_miscompiles_is_refused(cuda, tmp_path, monkeypatch):
    export, _ = cuda(encoder(), tmp_path)
    monkeypatch.setattr(DriverApi, "cuDriverGetVersion", lambda _: (0, 11030))
    with pytest.raises(Failure, match=r"11\.4 or later"), export.create(0):
        pass


def test_cuda_in_the_simulator(cuda, tmp_path):
    export, calls = cuda(encoder(), tmp_path)
    with export.create(0) as run:
        ids, scale = encoder_inputs(2, 3).values()
        assert run.failure(ids + 10, scale, batch=2, length=3)[0] == exports.BAD_INDEX
        for batch, length in [(0, 2), (3, 7)]:
            inputs = encoder_inputs(batch, length)
            actual = run(*inputs.values(), batch=batch, length=length)
        assert_close(actual, run_onnxruntime(encoder(), inputs))
    names = [call[0] for call in calls]
    assert {"cuMemsetD8Async", "cuMemsetD16Async", "cuMemsetD32Async", "cuLaunchKernel"} <= set(names)
    assert min(call[3] for call in calls if call[0] == "cuFuncSetAttribute") > 48 << 10
    assert names.count("cuStreamCreate") == 1
    for taken, returned in [
        ("cuMemAlloc", "cuMemFree"),
        ("cuModuleLoadData", "cuModuleUnload"),
        ("cuStreamCreate", "cuStreamDestroy"),
        ("cuCtxPushCurrent", "cuCtxPopCurrent"),
        ("cuDevicePrimaryCtxRetain", "cuDevicePrimaryCtxRelease"),
    ]:
        assert names.count(taken) == names.count(returned)
    with pytest.raises(Failure, match="cuDeviceGet failed with code 101") as raised:
        export.create(1)
    assert raised.value.args[0] == exports.DEVICE_FAILED


def test_cuda_follows_control_flow(cuda, tmp_path):
    export, _ = cuda(flow(), tmp_path)
    with export.create(0) as run:
        for call in [(3, True, [2, 3]), (1, False, [4, 1])]:
            inputs = flow_inputs(*call)
            assert_close(run(*inputs.values()), run_onnxruntime(flow(), inputs))


def test_cuda_keeps_a_state_on_the_device(cuda, tmp_path):
    export, calls = cuda(stateful(), tmp_path, state=STATE)
    with export.create(0) as model, model.session() as session:
        for inputs, sizes, _, expected in stateful_calls([63, 1, 2]):
            assert session.failure(inputs[0] + 10, **sizes)[0] == exports.BAD_INDEX
            assert_close(session(*inputs, **sizes), expected[:2], atol=1e-3)
        session.reset()
        for inputs, sizes, state, expected in stateful_calls([2, 1], batch=1):
            assert_close(session(*inputs, **sizes), expected[:2], atol=1e-3)
            lengths = {"length": state[0].shape[1], "found": len(state[2])}
            assert_close(model(*inputs, *state, **sizes, **lengths), expected, atol=1e-3)
    names = [call[0] for call in calls]
    assert names.count("cuMemAlloc") == names.count("cuMemFree")


def test_cuda_runs_one_variant_of_a_product(cuda, tmp_path):
    export, calls = cuda(batched_product(), tmp_path)
    launched = []
    with export.create(0) as run:
        for batch, length in AROUND_THE_GUARD:
            x = random(batch, length, DEPTH)
            calls.clear()
            assert_close(run(x, batch=batch, length=length), run_onnxruntime(batched_product(), {"x": x}))
            (launch,) = (call for call in calls if call[0] == "cuLaunchKernel")
            launched.append(launch[1])
    assert launched[0] is not launched[1]


def test_hopper_gets_its_tensor_maps(cuda, tmp_path):
    nodes = [node("MatMul", "q k", "scores"), node("Softmax", "scores", "p"), node("MatMul", "p v", "y")]

    def inputs(batch):
        shapes = {"q": (64, 16), "k": (16, 40), "v": (40, 24)}
        return {name: random(batch, *shape, dtype=np.float16) for name, shape in shapes.items()}

    model = make_model(nodes, inputs(1), shapes={name: ["n", *x.shape[1:]] for name, x in inputs(1).items()})
    export, calls = cuda(model, tmp_path, "cuda:sm_90a")
    with export.create(0) as run:
        for batch in (2, 3):
            q, k, v = (x.astype(np.float64) for x in inputs(batch).values())
            powers = np.exp(q @ k)
            assert_matches(
                run(*inputs(batch).values(), n=batch)[0],
                (powers / powers.sum(2, keepdims=True) @ v).astype(np.float16),
            )
    assert [call[0] for call in calls].count("cuTensorMapEncodeTiled") == 4


def test_hopper_stores_through_a_tensor_map(cuda, tmp_path, monkeypatch):
    knobs, choose = {"warpgroups": 1, "cluster": 2}, Knobs.choose
    monkeypatch.setattr(
        Knobs, "choose", lambda self, name, *rest: knobs.get(name) or choose(self, name, *rest)
    )
    inputs = {"a": random(70, 16, dtype=np.float16), "b": random(16, 24, dtype=np.float16)}
    model = make_model([node("MatMul", "a b", "y")], inputs, shapes={"a": ["n", 16]})
    export, calls = cuda(model, tmp_path, "cuda:sm_90a")
    with export.create(0) as run:
        expected = (inputs["a"].astype(np.float64) @ inputs["b"]).astype(np.float16)
        assert_matches(run(*inputs.values(), n=70)[0], expected)
    assert [call[0] for call in calls].count("cuTensorMapEncodeTiled") == 3


@needs("ld.lld-22")
@pytest.mark.skipif(not Path("/usr/include/hip/hip_runtime_api.h").exists(), reason="needs libamdhip64-dev")
def test_hip_links_and_reports_a_missing_gpu(tmp_path):
    export = Export(stateful(), tmp_path, "rocm:gfx942", state=STATE).make()
    ((inputs, _, state, _),) = stateful_calls([2])
    assert b"hipMemsetD32Async" in (tmp_path / "example").read_bytes()
    message = export.example([*inputs, *state], "--gpu", 999, status=2)
    assert "error: hip" in message and "failed with code" in message
