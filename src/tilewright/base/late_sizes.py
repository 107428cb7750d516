"""Checks of sizes that are known only during a run. The interpreter and the runtime share them."""

from collections.abc import Mapping

from tilewright.base.errors import Error
from tilewright.base.signature import Requirement
from tilewright.base.symbolic import Dim, Expr, Variable, evaluate


def variable_of(symbol: Dim) -> Variable:
    if not isinstance(symbol, Expr) or not isinstance(symbol.atom, Variable):
        raise Error(f"binds {symbol}, which is not a symbol")
    return symbol.atom


def check_bounds(variable: Variable, value: int, symbols: Mapping[str, int], nodes: tuple[str, ...]) -> None:
    """Kernels were simplified with the symbol's bounds, so a value outside them must not reach one."""
    highest = min([variable.high, *(evaluate(ceiling, symbols) for ceiling in variable.ceilings)])
    if not variable.low <= value <= highest:
        where = "".join(f" in node '{node}'" for node in nodes[:1])
        limit = f"at least {variable.low}" if value < variable.low else f"at most {highest}"
        raise Error(f"a size computed{where} is {value}, but it must be {limit}: check the inputs' values")


def check_requirement(requirement: Requirement, symbols: Mapping[str, int]) -> None:
    if not requirement.holds(lambda size: evaluate(size, symbols)):
        left, right = evaluate(requirement.left, symbols), evaluate(requirement.right, symbols)
        found = "" if requirement.is_condition else f": found {left} and {right}"
        raise Error(f"the inputs do not fit the model ({requirement.reason}){found}")
