"""Change the length of an axis: each result is a weighted sum of a few elements."""

from dataclasses import dataclass
from functools import reduce

from tilewright.base.symbolic import Dim
from tilewright.ir.composites import scatter, take, where
from tilewright.ir.primitives import Scatter
from tilewright.ir.tensor import Tensor, elementwise

MAX_UNROLLED_TAPS = 4


def cubic_weight(distance: Tensor, a: float) -> Tensor:
    """Keys' cubic convolution kernel, of a distance that is not negative."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (distance - 1) * (distance - 2) * (distance - 2)
    return where(distance <= 1, near, where(distance < 2, far, 0))


def along(x: Tensor, later_axes: int) -> Tensor:
    return x.reshape(x.shape + (1,) * later_axes)


def put_back(x: Tensor, indices: Tensor, axis: int, size: Dim) -> Tensor:
    """The gradient of `take` on an axis of this size."""
    after = axis + indices.rank
    zeros = x.builder.scalar(0, x.dtype).broadcast_to((*x.shape[:axis], size, *x.shape[after:]))
    places = along(elementwise("min", elementwise("max", indices, 0), size - 1), x.rank - after)
    how = Scatter("add", (*range(axis), -1, *range(after, x.rank)))
    return scatter(zeros, how, x, [places.stretchable_to(x.shape)])


@dataclass(frozen=True)
class Resampling:
    """Each tensor is `[results, taps]`. Indices are clamped to the axis."""

    indices: Tensor
    weights: Tensor
    inside: Tensor | None = None
    """Where this is false there is no tap, so that not even a NaN is passed on."""

    def apply(self, x: Tensor, axis: int) -> Tensor:
        count, taps = self.indices.shape
        if isinstance(taps, int) and taps <= MAX_UNROLLED_TAPS:
            return reduce(Tensor.__add__, (self._tap(tap)._terms(x, axis) for tap in range(taps)))
        return self._terms(x, axis).reduce("add", [axis + 1]).reshape(resized(x, axis, count))

    def gradient(self, x: Tensor, axis: int, size: Dim) -> Tensor:
        """From that of the result of `apply`, for an axis that had this size."""
        x = x.reshape((*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]))
        return put_back(self._weighted(x, x.rank - axis - 2), self.indices, axis, size)

    def _tap(self, tap: int) -> "Resampling":
        def column(x: Tensor) -> Tensor:
            return x.slice(1, tap, 1).reshape(x.shape[:1])

        return Resampling(column(self.indices), column(self.weights), self.inside and column(self.inside))

    def _terms(self, x: Tensor, axis: int) -> Tensor:
        return self._weighted(take(x, self.indices, axis), x.rank - axis - 1)

    def _weighted(self, x: Tensor, later_axes: int) -> Tensor:
        terms = x * along(self.weights, later_axes)
        return terms if self.inside is None else where(along(self.inside, later_axes), terms, 0)


def resized(x: Tensor, axis: int, size: Dim) -> tuple[Dim, ...]:
    return (*x.shape[:axis], size, *x.shape[axis + 1 :])


def repeated(x: Tensor, axis: int, times: Dim) -> Tensor:
    """Each element so many times in a row."""
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    copies = x.reshape((*before, 1, *after)).broadcast_to((*before, times, *after))
    return copies.reshape(resized(x, axis, x.shape[axis] * times))


def summed_runs(x: Tensor, axis: int, size: Dim, length: Dim) -> Tensor:
    """The sum of each of `size` runs of one length: the gradient of `repeated`."""
    runs = x.reshape((*x.shape[:axis], size, length, *x.shape[axis + 1 :]))
    return runs.reduce("add", [axis + 1]).reshape(resized(x, axis, size))
