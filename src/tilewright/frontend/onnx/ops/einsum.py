"""Einsum, as a chain of matrix products."""

import re
from collections.abc import Sequence

from tilewright.base.symbolic import Dim
from tilewright.frontend.onnx.registry import onnx_op
from tilewright.ir.composites import positions_along
from tilewright.ir.composites.labelled import Term, multiplied
from tilewright.ir.primitives import Gather, check
from tilewright.ir.tensor import Tensor

TERM = r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?"


@onnx_op("Einsum", since=12)
def einsum(*operands: Tensor, equation: str) -> Tensor:
    inputs, output = _parse(equation.replace(" ", ""), [operand.rank for operand in operands])
    sizes: dict[str, Dim] = {}
    for operand, labels in zip(operands, inputs, strict=True):
        for label, size in zip(labels, operand.shape, strict=True):
            if size != 1:
                reason = f"the axes labelled '{label}' must have equal sizes"
                sizes[label] = operand.builder.unify(sizes.get(label, size), size, reason)
    result, *rest = (_term(operand, labels, sizes) for operand, labels in zip(operands, inputs, strict=True))
    while rest:
        right = rest.pop(max(range(len(rest)), key=lambda i: len({*rest[i].labels} & {*result.labels})))
        result = multiplied(result, right, {*output, *(label for term in rest for label in term.labels)})
    ordered = result.summed_to(output).ordered([label for label in output if label in sizes])
    return ordered.reshape([sizes.get(label, 1) for label in output])


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    check(re.fullmatch(f"{TERM}(,{TERM})*(->{TERM})?", equation), f"cannot read the equation '{equation}'")
    left, arrow, right = equation.partition("->")
    terms = left.split(",")
    check(len(terms) == len(ranks), f"the equation '{equation}' does not have {len(ranks)} operands")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    inputs = [_labels(term, count) for term, count in zip(terms, hidden, strict=True)]
    check([*map(len, inputs)] == [*ranks], f"the equation '{equation}' does not suit the ranks {list(ranks)}")
    if not arrow:
        right = "..." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    output = _labels(right, max(hidden))
    valid = len({*output}) == len(output) and {*output} <= {label for labels in inputs for label in labels}
    check(valid, f"the result of '{equation}' must use labels of the operands, each once")
    return inputs, output


def _labels(term: str, hidden: int) -> list[str]:
    """Those of an ellipsis are numbers, counted from its end."""
    before, ellipsis, after = term.partition("...")
    return [*before, *(str(axis) for axis in range(-hidden, 0) if ellipsis), *after]


def _term(x: Tensor, labels: Sequence[str], sizes: dict[str, Dim]) -> Term:
    """Drops the axes of size 1, which broadcast, and takes the diagonal where a label repeats."""
    labels = [label for label, size in zip(labels, x.shape, strict=True) if size != 1]
    x = x.reshape([size for size in x.shape if size != 1]).with_sizes([sizes[label] for label in labels])
    distinct = list(dict.fromkeys(labels))
    if distinct != labels:
        result = x.builder.scalar(0, x.dtype).broadcast_to([sizes[label] for label in distinct])
        indices = [positions_along(result, distinct.index(label)) for label in labels]
        x = x.apply(Gather((-1,) * x.rank, result.shape), *indices)
    return Term(x, distinct)
