"""The small types on the command line and in NumPy's files."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.base.dtypes import DType
from tilewright.cli.array_files import read_npz, typed, write_npz
from tilewright.cli.values import parse_input


@pytest.mark.parametrize("name", ["i4", "f4e2m1fn", "f8e5m2", "f8e4m3fnuz"])
def test_values_come_back_from_a_file(name, tmp_path):
    _, array = parse_input(f"3x{name}=1,-6,4")
    write_npz(tmp_path / "a.npz", {"a": array})
    stored = read_npz(tmp_path / "a.npz", ["a"])["a"]
    assert typed(stored, DType[name]).astype(np.float32).tolist() == [1, -6, 4]
    with pytest.raises(tw.Error, match="untyped bytes where the model has u8"):
        typed(stored, DType.u8)


@pytest.mark.parametrize(
    "text", ["i4=8", "u2=-1", "f4e2m1fn=7", "f4e2m1fn=nan", "f8e4m3fn=500", "f8e4m3fn=inf"]
)
def test_a_value_that_the_type_lacks_is_refused(text):
    with pytest.raises(tw.Error, match="out of range"):
        parse_input(text)
