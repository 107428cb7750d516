"""Distances between the rows of matrices, and their gradients."""

import math
from typing import Any

from tilewright.frontend.torch.ops.diagonals import triangle
from tilewright.frontend.torch.ops.reduction import known_order, norm
from tilewright.frontend.torch.registry import Node, aten_op, decomposed
from tilewright.frontend.torch.tensors import Number
from tilewright.ir.composites import take, where, widened
from tilewright.ir.composites.mathematics import sign
from tilewright.ir.tensor import Tensor, elementwise

decomposed("dist")


def _differences(left: Tensor, right: Tensor) -> Tensor:
    """`[.., rows of left, rows of right, columns]`."""
    left = left.reshape((*left.shape[:-1], 1, left.shape[-1]))
    return widened(left) - widened(right.reshape((*right.shape[:-2], 1, *right.shape[-2:])))


def _lengths(differences: Tensor, order: float) -> Tensor:
    """Unlike a norm, the count of what differs keeps a NaN."""
    if order == 0:
        return elementwise("min", elementwise("ceil", elementwise("abs", differences)), 1).reduce("add", [-1])
    return norm(differences, order, [differences.rank - 1])


@aten_op("_cdist_forward")
def cross_distances(left: Tensor, right: Tensor, order: Number, method: Any) -> Tensor:
    differences = _differences(left, right)
    if (order := known_order(order)) == math.inf:  # Eager mode's largest passes over NaN here.
        differences = where(elementwise("equal", differences, differences), differences, 0)
    return _lengths(differences, order)


@aten_op("_pdist_forward")
def pair_distances(x: Tensor, order: Number, *, node: Node) -> Tensor:
    pairs = triangle(x.builder, x.shape[0], x.shape[0], 1, True, node.shape[0])
    first, second = (widened(take(x, rows, 0)) for rows in pairs)
    return _lengths(first - second, known_order(order))


@aten_op("_cdist_backward")
def cross_backward(gradient: Tensor, left: Tensor, right: Tensor, order: Number, distances: Tensor) -> Tensor:
    order, differences = known_order(order), _differences(left, right)
    gradient, distances = (widened(each.reshape((*each.shape, 1))) for each in (gradient, distances))
    sizes = elementwise("abs", differences)
    if order == 2:
        slopes = differences / distances
    elif order == math.inf:
        slopes = where(sizes < distances, 0, sign(differences))
    else:
        slopes = sign(differences) * (
            order if order in (0, 1) else elementwise("pow", sizes / distances, order - 1)
        )
    is_flat = elementwise("equal", sizes, 0) | elementwise("equal", distances, 0)
    return where(is_flat, 0, slopes * gradient).reduce("add", [-2])


@aten_op("_pdist_backward")
def pair_backward(gradient: Tensor, x: Tensor, order: Number, distances: Tensor) -> Tensor:
    count = x.shape[0]
    rows = x.builder.iota(count)
    low, high = (elementwise(kind, rows.reshape((count, 1)), rows) for kind in ("min", "max"))
    pairs = low * (-low + (2 * count - 3)) / 2 + high - 1
    return cross_backward(take(gradient, pairs, 0), x, x, order, take(distances, pairs, 0))
