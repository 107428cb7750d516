"""The stand-in is strict, and it and the driver's calls agree with NVIDIA's own module."""

import ctypes
import dataclasses
import inspect
import re
from enum import IntEnum

import numpy as np
import pytest
from support.cuda import plug_in
from support.runtime_kernels import cuda_binary, slots

from tilewright.base.errors import Error
from tilewright.base.tensor_maps import TensorMap
from tilewright.runtime.drivers import open_device
from tilewright.runtime.drivers.cuda.api import Api
from tilewright.runtime.hal import Sizes
from tilewright.runtime.program import Barrier, Copy, Dispatch, Fill, Reference
from tilewright.simulator import driver_types
from tilewright.simulator.driver_api import DriverApi
from tilewright.simulator.driver_objects import Handle

FUNCTIONS = [name for name in vars(DriverApi) if re.match("cu[A-Z]", name)]
IN_C = {"cuTensorMapEncodeTiled"}
HANDLES = {
    "Device": "CUdevice",
    "Context": "CUcontext",
    "LoadedModule": "CUmodule",
    "Function": "CUfunction",
    "Stream": "CUstream",
    "Event": "CUevent",
    "Graph": "CUgraph",
    "Node": "CUgraphNode",
    "GraphExec": "CUgraphExec",
}


@pytest.fixture
def real():
    return pytest.importorskip("cuda.bindings.driver")


@pytest.fixture
def api():
    api = Api(DriverApi())
    api.cuInit(0)
    api.cuCtxPushCurrent(api.cuDevicePrimaryCtxRetain(api.cuDeviceGet(0)))
    return api


def test_signatures_and_results_are_nvidias(real):
    for name in sorted(set(FUNCTIONS) - IN_C):
        own, theirs = inspect.signature(getattr(DriverApi(), name)), getattr(real, name)
        assert list(own.parameters) == list(inspect.signature(theirs).parameters), name
        results = re.findall(r"^ *\w+ : (.*)", theirs.__doc__.split("Returns\n")[-1], re.MULTILINE)
        assert len(results) == (own.return_annotation is not None) + (name == "cuGetProcAddress"), name
        if handle := HANDLES.get(getattr(own.return_annotation, "__name__", "")):
            assert f".{handle}`" in results[0], name


def test_enums_and_structs_are_nvidias(real):
    for name, own in vars(driver_types).items():
        if name.startswith("CU_"):
            assert getattr(real, name) == own
        elif name.startswith("CU") and issubclass(own, IntEnum):
            assert [getattr(getattr(real, name), member.name) for member in own] == list(own)
        elif name.startswith("CU"):
            assert {field.name for field in dataclasses.fields(own)} <= set(dir(getattr(real, name)))


class Tee:
    """Passes each call to NVIDIA's module too, which converts the arguments before it misses its library."""

    def __init__(self, real, stand_in):
        self.real, self.stand_in = real, stand_in

    def convert(self, value):
        kind = type(value).__name__
        if isinstance(value, Handle):
            return getattr(self.real, HANDLES[kind])(1)
        if isinstance(value, IntEnum):
            return getattr(getattr(self.real, kind), value.name)
        if isinstance(value, list):
            return list(map(self.convert, value))
        if not dataclasses.is_dataclass(value):
            return value
        struct = getattr(self.real, kind)()
        for field in dataclasses.fields(value):
            setattr(struct, field.name, self.convert(getattr(value, field.name)))
            assert int(getattr(struct, field.name)) == int(self.convert(getattr(value, field.name)))
        return struct

    def __getattr__(self, name):
        if name not in FUNCTIONS:
            return getattr(self.stand_in, name)

        def call(*arguments):
            converted = list(map(self.convert, arguments))
            with pytest.raises(RuntimeError):
                getattr(self.real, name)(*converted)
            return getattr(self.stand_in, name)(*arguments)

        return call


def exercise_the_driver():
    device = open_device("cuda-sim")
    fills = [Fill(Reference(0, 16 * k), -2, 2**k, 2) for k in range(4)]
    count = Dispatch("count", slots(0), (), 1, tensor_maps=(TensorMap(0, 0, (8, 4), (16,), (64, 8)),))
    steps = [*fills, Barrier(), count, Copy(Reference(0, 8), Reference(1), 8)]
    commands = device.record(device.load(cuda_binary(), ["count"]), steps, Sizes({}))
    for table in [[device.upload(np.arange(8)), device.allocate(64)] for _ in range(2)]:
        device.submit(commands, table, timed=True).wait()
        device.submit(commands, table).wait()
        table[0].download(np.arange(8))
    (image,) = (each.replace(b"sm_80", b"sm_90") for each in cuda_binary().images if b"entry count" in each)
    waiting = image.replace(b"ret;", b"griddepcontrol.wait;\nret;")
    code = device.load(dataclasses.replace(cuda_binary(), images=(waiting,)), ["count"])
    device.submit(device.record(code, [count, Barrier(), count], Sizes({})), table).wait()
    with pytest.raises(Error):
        device.load(dataclasses.replace(cuda_binary(), images=(b".entry broken",)), ["broken"])


def test_nvidias_module_accepts_every_call_of_the_driver(real, monkeypatch):
    try:
        Api(real)
    except Error as reason:
        assert "no usable NVIDIA driver" in str(reason)
    else:
        pytest.skip("made-up handles must not reach a real driver; the conformance suite runs on it instead")
    called = set()
    for version in (11040, 13000):
        tee = plug_in(monkeypatch, Tee(real, DriverApi(version)))
        exercise_the_driver()
        called |= set(tee.stand_in.calls)
    assert called == set(FUNCTIONS)


def test_contexts_handles_and_types_are_checked(api):
    with pytest.raises(Error, match="NOT_INITIALIZED"):
        Api(DriverApi()).cuDeviceGetCount()
    stream, address = api.cuStreamCreate(1), api.cuMemAlloc(8)
    with pytest.raises(OverflowError):
        api.cuMemsetD8Async(address, 256, 1, stream)
    with pytest.raises(TypeError):
        api.cuEventRecord(stream, api.cuEventCreate(0))
    with pytest.raises(Error, match="not pinned"):
        api.cuMemcpyHtoDAsync(address, np.zeros(1).ctypes.data, 8, stream)
    api.cuStreamDestroy(stream)
    with pytest.raises(Error, match="INVALID_HANDLE"):
        api.cuStreamSynchronize(stream)
    api.cuCtxPopCurrent()
    with pytest.raises(Error, match="INVALID_CONTEXT"):
        api.cuMemAlloc(8)


def test_work_waits_until_its_own_stream_is_synchronised(api):
    stream, other, address = api.cuStreamCreate(1), api.cuStreamCreate(1), api.cuMemAlloc(1)
    api.cuMemsetD8Async(address, 7, 1, stream)
    api.cuStreamSynchronize(other)
    assert api.module.memory.view(address, 1)[0] != 7
    api.cuStreamSynchronize(stream)
    assert api.module.memory.view(address, 1)[0] == 7
    api.cuMemsetD8Async(address, 8, 1, stream)
    api.cuMemFree(address)
    with pytest.raises(Error, match="out-of-bounds"):
        api.cuStreamSynchronize(stream)


def test_shared_memory_over_48_kb_needs_an_opt_in(api):
    function = api.cuModuleGetFunction(
        api.cuModuleLoadDataEx(cuda_binary().images[-1] + b"\0", 0, [], []), b"fail"
    )
    value = ctypes.c_int64()
    pointers = (ctypes.c_void_p * 2)(*[ctypes.addressof(value)] * 2)
    launch = (function, *[1] * 6, 49153, api.cuStreamCreate(1), ctypes.addressof(pointers), 0)
    with pytest.raises(Error, match="opted in to only 49152"):
        api.cuLaunchKernel(*launch)
    api.cuFuncSetAttribute(
        function, driver_types.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 49153
    )
    api.cuLaunchKernel(*launch)
