"""The HIP driver, beyond the conformance suite."""

import ctypes
import gc
from dataclasses import replace

import numpy as np
import pytest
from support.rocm import compile_c, counter, hip_stand_in, needs_headers  # noqa: F401 (a fixture)
from support.runtime_kernels import KERNELS, TABLE, cuda_binary, lookup_program, rocm_binary, slots

import tilewright as tw
from tilewright.runtime.drivers import list_devices, open_device
from tilewright.runtime.drivers.cuda_hip import api as shared
from tilewright.runtime.drivers.rocm import api, driver
from tilewright.runtime.hal import Sizes
from tilewright.runtime.model import Model
from tilewright.runtime.program import Dispatch
from tilewright.targets import full_name

on_stand_in = pytest.mark.usefixtures("hip_stand_in")


def c_matches(ctype, expression):
    """A C condition: that the expression is passed as the ctypes type is."""
    size = f"sizeof({expression}) == {ctypes.sizeof(ctype)}"
    if ctype is api.Properties:
        return f"{size} && __builtin_types_compatible_p(typeof({expression}), hipDeviceProp_t)"
    example = {ctypes.c_void_p: "(void *)0", ctypes.c_char_p: "(void *)0", ctypes.c_float: "1.0"}.get(
        ctype, 1
    )
    facts = [size, f"__builtin_classify_type({expression}) == __builtin_classify_type({example})"]
    if example == 1:
        facts.append(f"((typeof({expression}))-1 < 0) == {int(ctype(-1).value < 0)}")
    return " && ".join(facts)


@needs_headers
def test_signatures_enums_and_structs_are_those_of_the_header(tmp_path):
    head = "#include <stddef.h>\n#include <hip/hip_runtime_api.h>\n"
    compile_c("-xc", "-E", "-P", "-", "-o", tmp_path / "hip.i", source=head)
    header, variables, facts = (tmp_path / "hip.i").read_text(), [], []
    for call in api.CALLS.values():
        declared = header.partition(f"hipError_t {call.name}(")[2].partition(")")[0].split(",")
        ours = [call.result] * bool(call.result) + [*call.parameters]
        for number, (declaration, ctype) in enumerate(zip(declared, ours, strict=True)):
            name = f"{call.name}_{number}"
            variables.append(f"extern struct {{ {declaration}; }} {name};")
            member = f"{name}.{declaration.replace('*', ' ').split()[-1]}"
            facts.append(c_matches(ctype, f"*{member}" if call.result and number == 0 else member))
    for name, _ in api.Properties._fields_:
        if not name.startswith("_"):
            field = getattr(api.Properties, name)
            facts.append(f"offsetof(hipDeviceProp_t, {name}) == {field.offset}")
            facts.append(f"sizeof(((hipDeviceProp_t *)0)->{name}) == {field.size}")
    facts += [
        f"hipStreamNonBlocking == {shared.STREAM_NON_BLOCKING}",
        f"hipEventDefault == {shared.EVENT_DEFAULT}",
        f"hipEventDisableTiming == {shared.EVENT_DISABLE_TIMING}",
        f"hipErrorOutOfMemory == {shared.OUT_OF_MEMORY}",
        f"HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK == {api.MOST_THREADS_ATTRIBUTE}",
        *(f"{name} != hipSuccess" for name in api._ADVICE),
    ]
    checks = [f'_Static_assert({fact}, "");' for fact in facts]
    compile_c("-xc", "-fsyntax-only", "-", source="\n".join([head, *variables, *checks]))


def test_without_the_library_the_error_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    monkeypatch.setattr(driver, "find_library", lambda _: str(tmp_path / "absent.so"))
    with pytest.raises(tw.Error, match=r"install ROCm.*name its architecture: rocm:gfx942"):
        full_name("rocm")


def test_the_real_library_has_every_call_and_says_that_there_is_no_gpu(monkeypatch):
    real = driver.RocmDriver()
    try:
        hip = api.Hip(real.load_library())
    except tw.Error:
        pytest.skip("libamdhip64 is not installed")
    assert all(callable(getattr(hip, name)) for name in api.CALLS)
    if driver.Path("/dev/kfd").exists():
        pytest.skip("this machine may have an AMD GPU")
    with pytest.raises(tw.Error, match=r"no usable AMD GPU.*HIP_VISIBLE_DEVICES"):
        real.open(0, None)


@on_stand_in
def test_devices_are_listed_and_a_bare_target_is_the_installed_chip():
    listed = {device.name: device.detail for device in list_devices() if device.available}
    assert (listed["rocm"], listed["rocm:1"]) == ("Stand-in, gfx942, 4 GiB", "Stand-in, gfx1100, 4 GiB")
    assert (full_name(" ROCm"), full_name("rocm", "rocm:1")) == ("rocm:gfx942", "rocm:gfx1100")
    with pytest.raises(tw.Error, match="no device 'rocm:2': this machine has rocm, rocm:1"):
        open_device("rocm:2")
    with pytest.raises(tw.Error, match="'cpu' cannot run ROCm code"):
        full_name("rocm", "cpu")


@on_stand_in
def test_code_for_another_chip_is_refused():
    device = open_device("rocm:1")
    with pytest.raises(tw.Error, match=r"for gfx942, but .* --target rocm:gfx1100"):
        device.load(rocm_binary("rocm:gfx942"), KERNELS)
    with pytest.raises(tw.Error, match="for the device 'cuda'"):
        device.load(cuda_binary(), KERNELS)


@on_stand_in
def test_a_saved_model_runs_on_the_second_gpu_and_leaves_nothing_behind(tmp_path):
    gc.collect()
    before, current = counter("live"), api.Hip(driver.ROCM.load_library()).current_device
    Model(replace(lookup_program(), binary=rocm_binary("rocm:gfx1100"))).save(tmp_path / "lookup.twm")
    model = tw.load(tmp_path / "lookup.twm", device="rocm:1")
    for ids in (np.array([3, 9, 0]), np.arange(1000) % 10):
        np.testing.assert_array_equal(model(ids)["flipped"], TABLE[ids][::-1] + 1)
    assert counter("live") > before and current() == 0
    del model
    for _ in range(3):  # Finalizers hold what they need until they have run.
        gc.collect()
    assert counter("live") == before


@on_stand_in
def test_idle_memory_is_freed_when_the_gpu_is_full():
    device = open_device("rocm")
    device.mirror(np.empty(40 << 20, np.uint8))
    kept = device.allocate(41 << 20)
    with pytest.raises(tw.Error, match="cannot allocate"):
        device.allocate(kept.nbytes)
    assert driver.ROCM.load_library().hipGetLastError() == 0


@on_stand_in
def test_launches_beyond_the_limits_are_refused():
    device = open_device("rocm")
    executable, table = device.load(rocm_binary(), KERNELS), [device.allocate(8)]
    for dispatch, message in [
        (
            Dispatch("count", slots(0), (), 1, scratch_bytes=65537),
            "65,536: compile with --target rocm:gfx942",
        ),
        (Dispatch("count", slots(0), (), 2**32 + 1), "blocks"),
        (Dispatch("count", slots(0), (), 2**24, threads=256), r"fewer than 2\*\*32 threads"),
    ]:
        with pytest.raises(tw.Error, match=message):
            device.submit(device.record(executable, [dispatch], Sizes({})), table)
