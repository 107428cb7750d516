import re

import ml_dtypes
import numpy as np
import pytest

from tilewright import Error
from tilewright.cli.values import parse_input


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("2x2xf32=1,2,3,4", None, np.float32([[1, 2], [3, 4]])),
        ("x = 2X1XF64= 0.1, -inf ", "x", np.float64([[0.1], [-np.inf]])),
        ("a=b=3xi8=-128", "a=b", np.int8([-128] * 3)),
        ("f32=f32=2.5", "f32", np.float32(2.5)),
        ("2xu64=18446744073709551615,1", None, np.uint64([2**64 - 1, 1])),
        ("i64=9007199254740993", None, np.int64(2**53 + 1)),
        ("3xbool=True,0,1", None, np.array([True, False, True])),
        ("2xbf16=1.5", None, np.array([1.5, 1.5], ml_dtypes.bfloat16)),
        ("0x2xf32=", None, np.zeros((0, 2), np.float32)),
    ],
)
def test_values(text, name, expected):
    parsed_name, array = parse_input(text)
    assert parsed_name == name
    np.testing.assert_array_equal(array, expected, strict=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x.npy", "@file.npy"),
        ("x=1,2", "@file.npy"),
        ("-1xf32=1", "@file.npy"),
        ("2xf33=1", "no type 'f33'"),
        ("3xf32=1,2", "takes 3 values"),
        ("2xf32=", "takes 2 values"),
        ("i32=1.5", "not a value of type i32"),
        ("bool=2", "not a value of type bool"),
        ("u8=256", "out of range"),
        ("f16=1e5", "out of range"),
        ("f64=1e999", "out of range"),
        ("9999999x9999999xf32=1", "does not fit in memory"),
        ("1x" * 100 + "f32=1", "too large"),
    ],
)
def test_bad_values(text, message):
    with pytest.raises(Error, match=re.escape(message)):
        parse_input(text)
