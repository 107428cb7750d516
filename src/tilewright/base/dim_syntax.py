"""Read back what `str` prints of a symbolic integer."""

import json
import re

from tilewright.base.errors import Error
from tilewright.base.symbolic import OPERATORS, Dim, Variable, bounds, depth, terms

MAX_NESTING = 128
MAX_DEPTH = 60
"""Of operators within each other. Printing may put two pairs of brackets around each."""
MAX_NUMBER = 10**30 - 1
_TOKEN = re.compile(r'[0-9]{1,30}|[A-Za-z_][A-Za-z_0-9]*|"(?:[^"\\]|\\.)*"|//|\.\.|\S')


def parse_dim(text: str) -> Dim:
    parser = _Parser(text)
    try:
        value = parser.until("")
        bounds(value)
    except OverflowError:
        raise parser.error("its bounds are too large") from None
    return value


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = ["", *reversed(_TOKEN.findall(text))]
        self.depth = 0

    def error(self, reason: str) -> Error:
        return Error(f"cannot read the dimension {self.text[:80]!r}: {reason}")

    def accept(self, *choices: str) -> str | None:
        return self.tokens.pop() if self.tokens[-1] in choices else None

    def expect(self, token: str) -> None:
        if self.accept(token) is None:
            raise self.error(f"expected {token or 'the end'}, found {self.tokens[-1] or 'the end'}")

    def sum(self) -> Dim:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise self.error(f"it nests deeper than {MAX_NESTING}")
        value = -self.product() if self.accept("-") else self.product()
        while sign := self.accept("+", "-"):
            value += self.product() * (1 if sign == "+" else -1)
        self.depth -= 1
        return self.checked(value)

    def product(self) -> Dim:
        value = self.factor()
        while operator := self.accept("*", "//", "%"):
            right = self.factor()
            if operator != "*" and isinstance(right, int) and right <= 0:
                raise self.error("a divisor must be positive")
            value = self.checked(value * right if operator == "*" else OPERATORS[operator](value, right))
        return value

    def checked(self, value: Dim) -> Dim:
        if max(map(abs, terms(value).values()), default=0) > MAX_NUMBER:
            raise self.error("a number has over 30 digits")
        if depth(value) > MAX_DEPTH:
            raise self.error(f"its operators nest deeper than {MAX_DEPTH}")
        return value

    def factor(self) -> Dim:
        token = self.tokens.pop()
        if token.isascii() and token.isdigit():
            return int(token)
        if token == "(":
            return self.until(")")
        if token in ("min", "max") and self.accept("("):
            return OPERATORS[token](self.until(","), self.until(")"))
        try:
            name = token if token.isidentifier() else json.loads(token)
        except ValueError:
            raise self.error(f"unexpected {token or 'end'}") from None
        low: Dim = 0
        high = None
        if self.accept("["):
            low = self.until("..")
            high = None if self.accept("]") else self.until("]")
        typical = self.tokens.pop() if self.accept("~") else "0"
        if not isinstance(low, int) or not (typical.isascii() and typical.isdigit()):
            raise self.error("a lower bound and a typical size must be numbers")
        return Variable(name, low, high, int(typical)).expr

    def until(self, closing: str) -> Dim:
        value = self.sum()
        self.expect(closing)
        return value
