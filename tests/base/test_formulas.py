import itertools

from tilewright.base.formulas import formulas
from tilewright.base.symbolic import evaluate, maximum, minimum, substitute, symbol

NAME = 'x"]; raise SystemExit\n'


def test_formulas_and_evaluation_agree_with_substitution():
    a, b = symbol(NAME), symbol("b")
    long = sum((a + n) // (n + 2) for n in range(100))
    values = [
        -7,
        a,
        3 - 2 * a * b,
        (a - 5) // 4,
        (a - 5) % 4,
        a // b,
        a % b,
        minimum(a, b) - maximum(a - 2, b),
        long,
    ]
    function = formulas(values)
    for x, y in itertools.product([0, 1, 9], [0, 1, 4]):
        symbols = {NAME: x, "b": y}
        expected = [substitute(value, symbols) for value in values]
        assert function(symbols) == [evaluate(value, symbols) for value in values] == expected
