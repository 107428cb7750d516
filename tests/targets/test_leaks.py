"""Counted in a process of its own, by the allocators: the resident size would be noise."""

import ctypes
import os
import subprocess
import sys

import pytest

SCRIPT = """
import ctypes, gc, sys
import numpy as np, onnx, tilewright as tw

class Usage(ctypes.Structure):
    _fields_ = [("fields", ctypes.c_size_t * 10)]

usage = ctypes.CDLL(None).mallinfo2
usage.restype = Usage

def compile(number):
    graph = f"g (float[n{number},8] x) => (float[n{number},8] y) {{ y = Softmax(x) }}"
    source = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {graph}')
    tw.compile(source).save("m.twm")
    tw.load("m.twm")(np.ones((2, 8), np.float32))

for numbers in (range(4), range(4, 14)):
    list(map(compile, numbers))
    gc.collect()
    print(usage().fields[7], len(gc.get_objects()))
"""


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc 2.33")
def test_ten_compiles_and_loads_keep_next_to_nothing(tmp_path):
    environment = {**os.environ, "TILEWRIGHT_CACHE": "off"}
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment)
    bytes_before, objects_before, bytes_after, objects_after = map(int, printed.split())
    print(printed)
    assert bytes_after - bytes_before < 10 * 15_000
    assert objects_after - objects_before < 10 * 100
