"""What a code object says of its kernels, and a stand-in for HIP's library."""

import ctypes
import gc
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from unittest.mock import patch

import pytest

from tilewright.runtime.drivers.rocm.driver import ROCM
from tilewright.targets.rocm import find_linker

CHIPS = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"]
HAS_HEADERS = bool(shutil.which("cc")) and Path("/usr/include/hip/hip_runtime_api.h").exists()
needs_linker = pytest.mark.skipif(find_linker() is None, reason="ld.lld is not installed")
needs_headers = pytest.mark.skipif(not HAS_HEADERS, reason="a C compiler and libamdhip64-dev are needed")


def metadata(made, key):
    """A number of each kernel, from the MessagePack in the code object's note."""
    image, name = b"".join(made.binary.images), bytes([0xA0 + len(key)]) + key.encode()
    found = re.findall(re.escape(name) + rb"(?:([\x00-\x7f])|\xcc(.)|\xcd(..)|\xce(....))", image, re.DOTALL)
    assert len(found) == len(made.kernels)
    return [int.from_bytes(b"".join(forms)) for forms in found]


def assert_in_registers(made):
    for key in (".vgpr_spill_count", ".sgpr_spill_count", ".private_segment_fixed_size"):
        assert not any(metadata(made, key)), key


def compile_c(*arguments, source=None):
    command = ["cc", "-D__HIP_PLATFORM_AMD__", "-D_GNU_SOURCE", "-Wall", "-Werror", *arguments]
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@cache
def stand_in():
    """Its calls keep the GIL, which is its lock."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "libstand_in.so")
        compile_c("-shared", "-fPIC", "-O1", Path(__file__).with_name("hip_stand_in.c"), "-o", path)
        return ctypes.PyDLL(str(path))


def counter(name):
    return ctypes.c_int.in_dll(stand_in(), name).value


@pytest.fixture(scope="module")
def hip_stand_in():
    """`rocm` is a gfx942 of the stand-in, and `rocm:1` a gfx1100."""
    if not HAS_HEADERS or find_linker() is None:
        pytest.skip("the stand-in for HIP needs a C compiler, libamdhip64-dev and ld.lld")
    with patch.object(ROCM, "load_library", stand_in):
        yield stand_in()
    gc.collect()
    assert counter("misuses") == 0
