"""The linker, HIP's headers and a stand-in for its library, where this machine has what they need."""

import ctypes
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from unittest.mock import patch

import pytest

from tilewright.runtime.drivers.rocm.driver import ROCM
from tilewright.targets.rocm import find_linker

HAS_HEADERS = bool(shutil.which("cc")) and Path("/usr/include/hip/hip_runtime_api.h").exists()
needs_linker = pytest.mark.skipif(find_linker() is None, reason="ld.lld is not installed")
needs_headers = pytest.mark.skipif(not HAS_HEADERS, reason="a C compiler and libamdhip64-dev are needed")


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


def plugged_in():
    """While this is entered, `rocm` is a gfx942 of the stand-in, and `rocm:1` a gfx1100."""
    if not HAS_HEADERS or find_linker() is None:
        pytest.skip("the stand-in for HIP needs a C compiler, libamdhip64-dev and ld.lld")
    return patch.object(ROCM, "load_library", stand_in)
