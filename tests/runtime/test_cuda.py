"""What the CUDA driver does beyond the conformance suite, on the stand-in for the driver API."""

import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from support import runtime_kernels
from support.cuda import DeviceTensor, on_gpu, plug_in
from support.ptx import box_kernel, expected_box
from support.runtime_kernels import (
    TABLE,
    N,
    add_program,
    cuda_binary,
    identity_program,
    lookup_program,
    slots,
)

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.base.signature import TensorType
from tilewright.base.tensor_maps import TensorMap
from tilewright.runtime.drivers import cuda, list_devices, open_device
from tilewright.runtime.drivers.cuda_hip import memory
from tilewright.runtime.hal import Sizes
from tilewright.runtime.model import Model, time_commands
from tilewright.runtime.program import Barrier, Copy, Dispatch, Fill, Reference
from tilewright.simulator.driver_api import DriverApi
from tilewright.simulator.memory import GlobalMemory
from tilewright.targets import find_target, full_name

A, B = np.random.default_rng(0).integers(-(2**40), 2**40, (2, 37))
IDS = np.arange(37) * 7 % 10


@pytest.fixture
def api(monkeypatch):
    return plug_in(monkeypatch, DriverApi())


def adding(**changes):
    program = add_program()
    return replace(program, commands=(replace(program.commands[0], **changes),))


def test_a_steady_call_only_copies_and_launches(api):
    model = on_gpu(add_program())
    model(A, B)
    api.calls.clear()
    np.testing.assert_array_equal(model(B, B)[0], 2 * B)
    assert api.calls["cuGraphLaunch"] == 1
    assert api.calls["cuMemcpyHtoDAsync"] == 3
    assert not [name for name in api.calls if any(w in name for w in ("Alloc", "Create", "Node", "Instant"))]


def test_a_dropped_model_frees_everything(api):
    model = on_gpu(lookup_program())
    for count in (5, 37):
        time_commands(model, {"ids": IDS[:count]})
    gc.disable()
    try:
        del model
        assert (api.memory.used, api.pinned, api.live) == (0, {}, set())
    finally:
        gc.enable()
    assert api.calls["cuDevicePrimaryCtxRelease"] == api.calls["cuDevicePrimaryCtxRetain"]
    assert api.calls["cuCtxPopCurrent"] == api.calls["cuCtxPushCurrent"]


def test_threads_share_a_model(api):
    model = on_gpu(lookup_program())

    def check(seed):
        ids = np.random.default_rng(seed).integers(0, 10, 5 + seed % 3)
        np.testing.assert_array_equal(model(ids)["flipped"], TABLE[ids][::-1] + 1)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(check, range(60)))


def test_transfers_larger_than_the_staging_memory(api):
    data = np.arange(memory.STAGING_BYTES // 3 + 5)
    np.testing.assert_array_equal(on_gpu(identity_program(DType.i64, (N,)))(data)[0], data)


def test_empty_tensors(api):
    assert on_gpu(lookup_program())(IDS[:0])["found"].shape == (0,)
    tensor = DeviceTensor(api, A[:0])
    assert on_gpu(add_program())(tensor, tensor)[0].shape == (0,)


@pytest.mark.parametrize("version", [11040, 13000])
def test_fills_copies_and_timing_with_and_without_graphs(monkeypatch, version):
    api = plug_in(monkeypatch, DriverApi(version))
    device = open_device("cuda-sim")
    fills = [Fill(Reference(0, 16 * k), 0x0807060504030201, 2**k, 16 >> k) for k in range(4)]
    steps = [*fills, Barrier(), Dispatch("count", slots(0), (), 8), Barrier(), Copy(*slots(0, 1), 64)]
    commands = device.record(device.load(cuda_binary(), ["count"]), steps, Sizes({}))
    expected = np.concatenate([np.resize(np.arange(1, 2**k + 1, dtype="u1"), 16) for k in range(4)]).view(
        "i8"
    )
    for table in [[device.allocate(64), device.allocate(64)] for _ in range(2)]:
        assert len(device.submit(commands, table, timed=True).wait()) == len(steps)
        table[1].download(result := np.zeros(8, np.int64))
        np.testing.assert_array_equal(result, expected + 1)
    assert api.calls["cuGraphInstantiate"] == (version >= 12000)


def test_a_missing_barrier_shows(api):
    program = lookup_program()
    model = on_gpu(replace(program, commands=tuple(c for c in program.commands if c != Barrier())))
    assert not np.array_equal(model(IDS)["found"], TABLE[IDS])


def test_a_fault_reaches_the_user_and_the_device_recovers(api):
    model = on_gpu(adding(workgroups=37))
    with pytest.raises(Error, match="out-of-bounds"):
        model(A[:36], B[:36])
    np.testing.assert_array_equal(model(A, B)[0], A + B)


def test_launches_are_counted_on_request(api):
    with api.counting() as launches:
        on_gpu(add_program())(A, B)
    assert [(name, counters.global_requests) for name, counters in launches] == [("add", 3 * 37)]


def test_device_tensors_are_used_in_place_and_the_graph_follows_them(api):
    model = on_gpu(lookup_program())
    model(IDS)
    api.calls.clear()
    for ids in (IDS, IDS[::-1].copy()):
        out = {"found": DeviceTensor(api, A), "flipped": DeviceTensor(api, A)}
        assert model.run({"ids": DeviceTensor(api, ids)}, out)["found"] is out["found"]
        np.testing.assert_array_equal(out["found"].array, TABLE[ids])
        np.testing.assert_array_equal(out["flipped"].array, TABLE[ids][::-1] + 1)
    assert api.calls["cuMemcpyHtoDAsync"] == 2  # The blocks.
    assert not {"cuMemcpyDtoDAsync", "cuMemAlloc", "cuGraphInstantiate"} & set(api.calls)


BOX = (64, 8)
ROWS = TensorMap(1, 16, (64, N), (144,), BOX)
"""All of x but its first 8 columns."""


def boxing(tensor=ROWS):
    dispatch = Dispatch("box", slots(3, 2), (), 1, 2048, threads=32, tensor_maps=(tensor,))
    x, y = TensorType(DType.f16, (N, 72)), TensorType(DType.f16, BOX[::-1])
    images = (box_kernel(BOX, (0, 0)).encode(),)
    return on_gpu(
        runtime_kernels.program({"x": x}, {"y": y}, [dispatch]), architecture="sm_90a", images=images
    )


@pytest.mark.parametrize("version", [11040, 13000])
def test_tensor_maps_follow_buffers_and_sizes(monkeypatch, version):
    api, model = plug_in(monkeypatch, DriverApi(version)), boxing()
    for seed, rows in enumerate([5, 5, 11, 5]):
        x = np.random.default_rng(seed).standard_normal((rows, 72)).astype(np.float16)
        np.testing.assert_array_equal(model(DeviceTensor(api, x))[0], expected_box(x[:, 8:], BOX, (0, 0)))
    assert api.calls["cuGraphInstantiate"] == (version >= 12000)


def test_tensor_maps_of_no_elements_and_of_too_many(api):
    x = np.zeros((0, 72), np.float16)
    boxing(replace(ROWS, offset=2**40, strides=(N,)))(x)
    assert api.calls["cuTensorMapEncodeTiled"] == 1
    with pytest.raises(Error, match="'box' reads a tensor with 2,147,483,648 elements along one axis"):
        boxing(replace(ROWS, sizes=(64, N + 2**31)))(x)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"offset": 8}, "address is null, or no multiple of 16"),
        ({"strides": (136,)}, "stride must be"),
        ({"strides": (2**40,)}, "stride must be"),
        ({"box": (64, 257)}, "from 1 to 256"),
        ({"box": (128, 8)}, "128 bytes"),
        ({"sizes": (64,) * 6, "strides": (16,) * 5, "box": (64,) * 6}, "rank"),
        ({"sizes": (64, N + 1)}, "out-of-bounds"),
    ],
)
def test_wrong_tensor_maps(api, changes, message):
    with pytest.raises(Error, match=message):
        boxing(replace(ROWS, **changes))(np.zeros((5, 72), np.float16))


@pytest.mark.parametrize(
    ("capability", "version", "sms", "shared", "target"),
    [
        ((9, 0), 12000, 132, 227, "sm_90a"),
        ((9, 0), 12000, 114, 227, "sm_90a,sms=114"),
        ((9, 0), 11080, 132, 227, "sm_90"),
        ((8, 0), 13000, 108, 163, "sm_80,shared=163"),
        ((7, 5), 13000, 40, 64, "sm_75"),
        ((11, 0), 13000, 20, 227, "sm_103,sms=20"),
        ((14, 2), 15000, 200, 128, "sm_121,shared=128,sms=200"),
    ],
)
def test_the_target_of_a_gpu(monkeypatch, capability, version, sms, shared, target):
    api = DriverApi(version, capability, multiprocessors=sms, shared_bytes=shared << 10)
    monkeypatch.setattr(cuda.CUDA, "_load_module", lambda: api)
    assert full_name("cuda") == f"cuda:{target}"
    machine = find_target(f"cuda:{target}").machine
    assert (machine.multiprocessors, machine.shared_bytes) == (sms, shared << 10)
    assert cuda.installed_gpu().runs(target.partition(",")[0])


@pytest.mark.parametrize("name", ["sm_70", "sm_99", "sm_100a", "sm_80,sms=0", "sm_80,cores=4"])
def test_a_wrong_target_is_refused(name):
    with pytest.raises(Error, match=r"unknown (architecture|option)"):
        find_target(f"cuda:{name}")


LAYOUTS = [lambda x: x[1:2], lambda x: x.T, lambda x: x[::-2, 1::3]]


@pytest.mark.parametrize("dtype", [DType.bool, DType.i8, DType.f16, DType.f32, DType.i64])
@pytest.mark.parametrize("select", LAYOUTS)
def test_misaligned_and_strided_device_tensors(api, dtype, select):
    data, expected = np.random.default_rng(1).integers(-3, 3, (2, 21, 15)).astype(dtype.numpy)
    source, target = DeviceTensor(api, data, select), DeviceTensor(api, expected, select)
    on_gpu(identity_program(dtype, source.array.shape)).run({"x": source}, [target])
    select(expected)[...] = select(data)
    np.testing.assert_array_equal(target.base, expected)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32])
def test_narrow_integers_widen_on_the_device(api, dtype):
    narrow = A.astype(dtype)
    np.testing.assert_array_equal(on_gpu(add_program())(DeviceTensor(api, narrow), B)[0], narrow + B)


def test_an_output_may_be_an_input(api):
    ids = DeviceTensor(api, IDS)
    program = replace(
        add_program(), commands=(Fill(Reference(4), 0, 8, N), Barrier(), *add_program().commands)
    )
    on_gpu(program).run({"a": ids, "b": B}, [ids])
    np.testing.assert_array_equal(ids.array, IDS + B)


def test_bad_device_tensors(api):
    model, tensor = on_gpu(lookup_program()), DeviceTensor(api, IDS)
    with pytest.raises(Error, match="overlaps the one for 'found'"):
        model.run({"ids": IDS}, [tensor, tensor])
    with pytest.raises(Error, match="has type float64"):
        model(DeviceTensor(api, IDS * 1.0))
    tensor.array.flags.writeable = False
    with pytest.raises(Error, match="read-only"):
        model.run({"ids": IDS}, {"found": tensor})
    tensor.__dlpack_device__ = lambda: (2, 1)
    for other, name in ((model, "cuda-sim"), (Model(lookup_program()), "cpu")):
        with pytest.raises(Error, match=f"it is on 'cuda:1', but the model runs on '{name}'"):
            other(tensor)


@pytest.mark.parametrize(
    ("capability", "runs", "refused"),
    [
        ((8, 6), ["sm_80", "sm_86"], ["sm_89", "sm_90", "sm_100"]),
        ((9, 0), ["sm_80", "sm_90a"], ["sm_100", "gfx942"]),
        ((10, 3), ["sm_90", "sm_100f"], ["sm_90a", "sm_100a", "sm_120"]),
        ((12, 0), ["sm_100"], ["sm_100f"]),
    ],
)
def test_architectures(monkeypatch, api, capability, runs, refused):
    plug_in(monkeypatch, DriverApi(capability=capability), "cuda")
    for architecture in runs:
        np.testing.assert_array_equal(
            on_gpu(add_program(), "cuda", architecture=architecture)(A, B)[0], A + B
        )
    for architecture in refused:
        with pytest.raises(Error, match="compile it with --target cuda:sm_{}{}".format(*capability)):
            on_gpu(add_program(), "cuda", architecture=architecture)(A, B)
        on_gpu(add_program(), architecture=architecture)(A, B)


@pytest.mark.parametrize(("version", "old"), [(11030, True), (11040, False)])
def test_an_old_driver_needs_code_that_is_not_unrolled(monkeypatch, version, old):
    api = plug_in(monkeypatch, DriverApi(version))
    monkeypatch.setattr(cuda.CUDA, "_load_module", lambda: api)
    assert cuda.driver_miscompiles_unrolled_loops() == old
    np.testing.assert_array_equal(on_gpu(add_program(), features=("no-unroll",))(A, B)[0], A + B)
    if old:
        with pytest.raises(Error, match=r"CUDA 11\.3 driver miscompiles .* --no-unroll"):
            on_gpu(add_program())(A, B)


def test_code_that_cannot_be_loaded(monkeypatch):
    plug_in(monkeypatch, DriverApi(newest_ptx=(6, 5)))
    with pytest.raises(Error, match="too new for the NVIDIA driver, so upgrade"):
        on_gpu(add_program())(A, B)
    with pytest.raises(Error, match="the code is for the device 'cpu': compile it with --target cuda"):
        Model(add_program(), "cuda-sim")(A, B)


def test_launch_limits(api):
    np.testing.assert_array_equal(on_gpu(adding(scratch_bytes=100_000))(A, B)[0], A + B)
    for changes, message in [
        ({"scratch_bytes": 240_000}, "240,000 bytes of shared memory.* 232,448: compile with"),
        ({"scratch_bytes": 200_000}, "200000 bytes of shared memory are outside the limit of 166912"),
        ({"threads": 2048}, "2,048 threads"),
        ({"workgroups": 2**31}, "blocks.*use smaller inputs"),
    ]:
        with pytest.raises(Error, match=message):
            on_gpu(adding(**changes))(A, B)


def test_idle_memory_is_freed_before_running_out(monkeypatch):
    plug_in(monkeypatch, DriverApi(memory=GlobalMemory(100_000)))
    model = on_gpu(identity_program(DType.i64, (N,)))
    with pytest.raises(Error, match="cannot allocate 80,000 bytes on the device 'cuda-sim'"):
        model(np.arange(10_000))
    gc.collect()
    for count in (5000, 5001):
        np.testing.assert_array_equal(model(np.arange(count))[0], np.arange(count))


def test_missing_package_and_device(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    found = {device.name: device for device in list_devices()}
    assert "pip install 'tilewright[cuda]'" in found["cuda"].detail
    assert found["cuda-sim"].available
    assert full_name("cuda", "cuda-sim") == "cuda:sm_80"
    assert not cuda.driver_miscompiles_unrolled_loops()
    with pytest.raises(Error, match="name its architecture"):
        full_name("cuda")
    with pytest.raises(Error, match="no device 'cuda-sim:1': this machine has cuda-sim"):
        open_device("cuda-sim:1")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_use_after_fork_is_refused(api):
    model = on_gpu(add_program())
    model(A, B)
    if (child := os.fork()) == 0:
        try:
            model(A, B)
        except Error as failure:
            os._exit("'spawn'" not in str(failure))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
