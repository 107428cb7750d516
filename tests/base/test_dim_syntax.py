import random

import pytest

from tilewright.base.dim_syntax import parse_dim
from tilewright.base.errors import Error
from tilewright.base.symbolic import minimum, symbol


def test_precedence_and_bounds():
    a, b = symbol("a"), symbol("b", 1, 9)
    assert parse_dim("-a + 2*(b[1..9] - 1)//3 % 4") == -a + 2 * (b - 1) // 3 % 4
    assert parse_dim('min(a, "x\\"y")') == minimum(a, symbol('x"y'))


@pytest.mark.parametrize(
    "text", ["", "a +", "(a", "a b", "a // 0", "a[b..]", "1.5", "(" * 199 + "a" + ")" * 199]
)
def test_bad_text_is_an_error(text):
    with pytest.raises(Error, match="cannot read the dimension"):
        parse_dim(text)


def test_any_text_is_read_or_refused():
    generator, read = random.Random(0), 0
    tokens = [
        "a",
        "b",
        "0",
        "7",
        "+",
        "-",
        "*",
        "//",
        "%",
        "(",
        ")",
        "[",
        "..",
        "]",
        "min",
        ",",
        '"',
        "é",
        "²",
    ]
    for _ in range(5000):
        try:
            value = parse_dim(" ".join(generator.choices(tokens, k=generator.randrange(1, 8))))
        except Error:
            continue
        assert parse_dim(str(value)) == value
        read += 1
    assert read > 100
