"""Fourier transforms, and the windows and filter banks that go with them.

The last axis of a signal holds a real part, and perhaps an imaginary one.
"""

from collections.abc import Sequence
from functools import partial

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import maximum, minimum
from tilewright.frontend.onnx.checks import checked_axis, one_size
from tilewright.frontend.onnx.registry import Dims, Ints, Node, onnx_op
from tilewright.frontend.onnx.tensors import dtype_of
from tilewright.ir.composites import take, where, widened
from tilewright.ir.composites.fourier import cosine_window, from_half, transform
from tilewright.ir.primitives import Window, check
from tilewright.ir.tensor import Tensor, elementwise


@onnx_op("DFT", since=20)
def dft(
    x: Tensor, dft_length: Dims = (), axis: Ints = (-2,), *, inverse: int = 0, onesided: int = 0
) -> Tensor:
    """The inverse of a one-sided spectrum is real."""
    along = checked_axis(one_size(axis, "axis"), x.rank)
    check(along < x.rank - 1, "the last axis holds real and imaginary parts, and cannot be transformed")
    signal, given = widened(x).move_axis(along, -2), x.shape[along]
    usual = 2 * (given - 1) if inverse and onesided else given
    length = one_size(dft_length or [usual], "dft_length")
    x.builder.require_at_most(1, length, "a transform needs a positive length")
    kept = minimum(given, length // 2 + 1 if inverse and onesided else length)
    signal = signal.slice(x.rank - 2, 0, kept)
    if inverse and onesided:
        result = from_half(signal, length)
    else:
        result = transform(signal, length, length // 2 + 1 if onesided else length, 1 if inverse else -1)
    return (result / length if inverse else result).cast(x.dtype).move_axis(-2, along)


@onnx_op("DFT", since=17)
def dft_with_axis_attribute(
    x: Tensor, dft_length: Dims = (), *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    return dft(x, dft_length, (axis,), inverse=inverse, onesided=onesided)


@onnx_op("STFT", since=17)
def stft(
    signal: Tensor,
    frame_step: Ints,
    window: Tensor | None = None,
    frame_length: Dims = (),
    *,
    onesided: int = 1,
) -> Tensor:
    """PyTorch writes a real signal without its last axis, and ONNX Runtime takes that."""
    check(signal.rank in (2, 3), f"the signal must have two or three axes, not the shape {signal.shape}")
    if signal.rank == 2:
        signal = signal.reshape((*signal.shape, 1))
    check(window is None or window.rank == 1, "the window must be a vector")
    check(len(frame_step) == 1 and frame_step[0] > 0, "frame_step must be one positive number")
    length = one_size(frame_length or (window.shape if window else signal.shape[1:2]), "frame_length")
    signal.builder.require_at_most(1, length, "a frame needs a positive length")
    if window is not None:
        length = signal.builder.unify(length, window.shape[0], "the window must be as long as a frame")
    if isinstance(length, int):
        frames = widened(signal).apply(Window(1, (length,), frame_step, (1,)))
    else:
        count = maximum((signal.shape[1] - length) // frame_step[0] + 1, 0)
        starts = signal.builder.iota(count).reshape((count, 1)) * frame_step[0]
        frames = take(widened(signal), starts + signal.builder.iota(length), 1)
    if window is not None:
        frames *= widened(window).reshape((length, 1))
    spectra = transform(frames, length, length // 2 + 1 if onesided else length, -1)
    if signal.shape[2] == 1 and isinstance(length, int) and length.bit_count() > 1:
        spectra = _without_exact_zeros(spectra)
    return spectra.cast(signal.dtype)


def _without_exact_zeros(spectra: Tensor) -> Tensor:
    """Unless its frame is silent, a zero becomes a positive number far below rounding error.

    PyTorch exports `atan2(y, x)` as `atan(y / x)` with the test `y > 0`. So exact zeros give NaN, or -pi
    where PyTorch gives pi. ONNX Runtime has them only if the length is a power of two, and published vocoders
    rely on that: with them, Kokoro is a fifth too quiet, or NaN throughout.
    """
    re, first_re, first_im = (
        elementwise("abs", spectra.slice(2, n, 1).slice(3, part, 1)) for n, part in [(0, 0), (1, 0), (1, 1)]
    )
    return where(elementwise("equal", spectra, 0), (re + first_re + first_im) * 2.0**-50, spectra)


def _window(
    weights: Sequence[float], size: Dims, *, node: Node, output_datatype: int = 1, periodic: int = 1
) -> Tensor:
    count = one_size(size, "size")
    node.builder.require_sizes(size)
    return cosine_window(node.builder, count, bool(periodic), weights).cast(dtype_of(output_datatype))


onnx_op("HannWindow", since=17)(partial(_window, (0.5, -0.5)))
onnx_op("BlackmanWindow", since=17)(partial(_window, (0.42, -0.5, 0.08)))
onnx_op("HammingWindow", since=17)(partial(_window, (25 / 46, -21 / 46)))


@onnx_op("HammingWindow", since=29)
def hamming_window(
    size: Dims,
    *,
    node: Node,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: int = 1,
    periodic: int = 1,
) -> Tensor:
    return _window((alpha, -beta), size, node=node, output_datatype=output_datatype, periodic=periodic)


@onnx_op("MelWeightMatrix", since=17)
def mel_weight_matrix(
    num_mel_bins: Dims,
    dft_length: Dims,
    sample_rate: Tensor,
    lower: Tensor,
    upper: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    """Triangles between edges evenly spaced in `log(1 + hertz / 700)`, and moved down to whole bins."""
    count, length = one_size(num_mel_bins, "num_mel_bins"), one_size(dft_length, "dft_length")
    builder = lower.builder
    builder.require_sizes([count, length])
    rate, lower, upper = (each.reshape(()).cast(DType.f64) for each in (sample_rate, lower, upper))
    growth = elementwise("log", (700 + upper) / (700 + lower)) / (count + 2)
    hertz = (700 + lower) * elementwise("exp", builder.iota(count + 2).cast(DType.f64) * growth) - 700
    edges = elementwise("floor", hertz * (length + 1) / rate)
    left, peak, right = (edges.slice(0, start, count) for start in range(3))
    bins = builder.iota(length // 2 + 1).reshape((length // 2 + 1, 1)).cast(DType.f64)
    slopes = where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return where(elementwise("equal", bins, peak), 1, elementwise("max", slopes, 0)).cast(
        dtype_of(output_datatype)
    )
