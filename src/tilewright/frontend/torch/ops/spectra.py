"""Fourier transforms, their frequencies, and windows."""

from collections.abc import Sequence
from typing import Any

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import Dim, product
from tilewright.frontend.torch.registry import Node, aten_op, complex_op
from tilewright.frontend.torch.special.bessel import scaled_i
from tilewright.frontend.torch.tensors import Number
from tilewright.ir.composites import fourier, where, widened
from tilewright.ir.composites.complex_numbers import Complex
from tilewright.ir.composites.mathematics import absolute, exp, sqrt
from tilewright.ir.tensor import Operand, Tensor


def _normalized(x: Tensor, lengths: Sequence[Dim], normalization: int) -> Tensor:
    """0 leaves it, 1 divides by the root of the number of points, and 2 by that number."""
    count = x.builder.scalar(product(lengths), DType.f64)
    return x * (1 / (sqrt(count) if normalization == 1 else count)).cast(x.dtype) if normalization else x


@complex_op("_fft_r2c")
def of_real(x: Tensor, dims: Sequence[int], normalization: int, onesided: bool) -> Complex:
    result = fourier.spectrum(widened(x), dims, onesided=onesided)
    return result.map(lambda part: _normalized(part, [x.shape[dim] for dim in dims], normalization))


@complex_op("_fft_c2c")
def of_complex(z: Complex, dims: Sequence[int], normalization: int, forward: bool) -> Complex:
    result = fourier.spectrum(z.map(widened), dims, -1 if forward else 1)
    return result.map(lambda part: _normalized(part, [z.shape[dim] for dim in dims], normalization))


@complex_op("_fft_c2r")
def to_real(z: Complex, dims: Sequence[int], normalization: int, length: Dim) -> Tensor:
    result = fourier.real_signal(z.map(widened), dims, length)
    return _normalized(result, [result.shape[dim] for dim in dims], normalization)


@aten_op("fft_rfftfreq")
def frequencies(count: Dim, spacing: Number, *, dtype: Any, node: Node) -> Tensor:
    return node.builder.iota(node.shape[0]).cast(DType.f64) / (node.tensor(spacing, DType.f64) * count)


@aten_op("fft_fftfreq")
def signed_frequencies(count: Dim, spacing: Number, *, dtype: Any, node: Node) -> Tensor:
    index = node.builder.iota(count)
    signed = where(2 * index < count, index, index - count)
    return signed.cast(DType.f64) / (node.tensor(spacing, DType.f64) * count)


def _window(values: Tensor) -> Tensor:
    """One of a single point is 1."""
    return where(values.builder.scalar(values.shape[0], DType.i64) > 1, values, 1)


def _from_middle(node: Node, count: Dim, periodic: bool) -> Tensor:
    """From -1 to 1."""
    return node.builder.iota(count).cast(DType.f64) * 2 / (count if periodic else count - 1) - 1


@aten_op("hann_window", "hann_window.periodic")
def hann(count: Dim, periodic: bool = True, *, dtype: Any, node: Node) -> Tensor:
    return _window(fourier.cosine_window(node.builder, count, periodic, (0.5, -0.5)))


@aten_op(*(f"hamming_window{form}" for form in ("", ".periodic", ".periodic_alpha", ".periodic_alpha_beta")))
def hamming(
    count: Dim, periodic: bool = True, alpha: Operand = 0.54, beta: Operand = 0.46, *, dtype: Any, node: Node
) -> Tensor:
    return _window(fourier.cosine_window(node.builder, count, periodic, (alpha, -beta)))


@aten_op("blackman_window", "blackman_window.periodic")
def blackman(count: Dim, periodic: bool = True, *, dtype: Any, node: Node) -> Tensor:
    return _window(fourier.cosine_window(node.builder, count, periodic, (0.42, -0.5, 0.08)))


@aten_op("bartlett_window", "bartlett_window.periodic")
def bartlett(count: Dim, periodic: bool = True, *, dtype: Any, node: Node) -> Tensor:
    return _window(1 - absolute(_from_middle(node, count, periodic)))


@aten_op("kaiser_window", "kaiser_window.periodic", "kaiser_window.beta")
def kaiser(count: Dim, periodic: bool = True, beta: Number = 12.0, *, dtype: Any, node: Node) -> Tensor:
    place, peak = _from_middle(node, count, periodic), absolute(node.tensor(beta, DType.f64))
    height = peak * sqrt(absolute(1 - place * place))
    return _window(scaled_i(height, 0) / scaled_i(peak, 0) * exp(height - peak))
