"""Softmax and the normalisations."""

from collections.abc import Sequence

from tilewright.base.dtypes import DType
from tilewright.frontend.onnx.checks import checked_axes, checked_axis
from tilewright.frontend.onnx.ops.reduction import l1_norm, l2_norm
from tilewright.frontend.onnx.registry import Ints, onnx_op
from tilewright.frontend.onnx.standard import TensorProto
from tilewright.frontend.onnx.tensors import dtype_of
from tilewright.ir import composites
from tilewright.ir.composites import deviations, mathematics, mean, where, widened
from tilewright.ir.composites.normalization import affine, reciprocal_rms, standardized
from tilewright.ir.primitives import Window, check
from tilewright.ir.tensor import Tensor, elementwise


@onnx_op("Softmax", since=1)
def softmax_of_trailing_axes(x: Tensor, *, axis: int = 1) -> Tensor:
    return composites.softmax(x, axes_from(axis, x))


@onnx_op("Softmax", since=13)
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return composites.softmax(x, [checked_axis(axis, x.rank)])


@onnx_op("LogSoftmax", since=1)
def log_softmax_of_trailing_axes(x: Tensor, *, axis: int = 1) -> Tensor:
    return mathematics.log_softmax(x, axes_from(axis, x))


@onnx_op("LogSoftmax", since=13)
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return mathematics.log_softmax(x, [checked_axis(axis, x.rank)])


@onnx_op("LayerNormalization", since=17)
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = TensorProto.FLOAT,
) -> Sequence[Tensor]:
    normal, average, reciprocal, _ = standardized(stashed(x, stash_type), axes_from(axis, x), epsilon)
    stash = dtype_of(stash_type)
    return affine(normal, scale, bias).cast(x.dtype), average.cast(stash), reciprocal.cast(stash)


@onnx_op("RMSNormalization", since=23)
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = TensorProto.FLOAT
) -> Tensor:
    wide = stashed(x, stash_type)
    return affine(wide * reciprocal_rms(wide, axes_from(axis, x), epsilon), scale, None).cast(scale.dtype)


@onnx_op("InstanceNormalization", since=6)
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    normal = standardized(widened(x), range(2, x.rank), epsilon).normal
    return affine(normal, _per_channel(scale, x), _per_channel(bias, x)).cast(x.dtype)


@onnx_op("GroupNormalization", since=18)
def group_normalization_scaled_by_group(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5
) -> Tensor:
    return instance_normalization(_grouped(x, num_groups), scale, bias, epsilon=epsilon).reshape(x.shape)


@onnx_op("GroupNormalization", since=21)
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = TensorProto.FLOAT,
) -> Tensor:
    scale, bias = _per_channel(scale, x), _per_channel(bias, x)
    groups = _grouped(stashed(x, stash_type), num_groups)
    normal = standardized(groups, range(2, groups.rank), epsilon).normal
    return affine(normal.reshape(x.shape), scale, bias).cast(x.dtype)


@onnx_op("BatchNormalization", since=7)
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    average: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Sequence[Tensor]:
    wide = widened(x).reshape((*x.shape, 1)) if x.rank == 1 else widened(x)
    gain, offset, centre, spread = (
        (_per_channel(each, wide) if spatial else each.broadcast_to(wide.shape[1:])).cast(wide.dtype)
        for each in (scale, bias, average, variance)
    )
    if not training_mode:
        factor = gain / elementwise("sqrt", spread + epsilon)
        return [(wide * factor + (offset - centre * factor)).reshape(x.shape).cast(x.dtype)]
    batch = standardized(wide, [0, *range(2, wide.rank)], epsilon)
    running = [
        (old * momentum + new * (1 - momentum)).reshape(average.shape).cast(average.dtype)
        for old, new in ((centre, batch.mean), (spread, batch.variance))
    ]
    return [affine(batch.normal, gain, offset).reshape(x.shape).cast(x.dtype), *running]


@onnx_op("MeanVarianceNormalization", since=9)
def mean_variance_normalization(x: Tensor, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    chosen = checked_axes(axes or range(x.rank), x.rank)
    centred, _ = deviations(widened(x), chosen)
    return (centred / (elementwise("sqrt", mean(centred * centred, chosen)) + epsilon)).cast(x.dtype)


@onnx_op("LpNormalization", since=1)
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    check(p in (1, 2), f"p must be 1 or 2, not {p}")
    wide = widened(x)
    norm = (l1_norm if p == 1 else l2_norm)(wide, [checked_axis(axis, x.rank)])
    return where(elementwise("equal", norm, 0), 0, wide / norm).cast(x.dtype)


@onnx_op("LRN", since=1)
def local_response_normalization(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    check(x.rank >= 2 and size > 0, f"a window of {size} channels does not suit the shape {x.shape}")
    wide, others = widened(x), [0] * (x.rank - 2)
    padded = (wide * wide).pad((0, (size - 1) // 2, *others), (0, size // 2, *others))
    sums = padded.apply(Window(1, (size,), (1,), (1,))).reduce("add", [2]).reshape(x.shape)
    return (wide / elementwise("pow", bias + alpha / size * sums, beta)).cast(x.dtype)


def _grouped(x: Tensor, groups: int) -> Tensor:
    check(x.rank >= 2 and groups > 0, f"the shape {x.shape} cannot have {groups} groups of channels")
    batch, channels, *spatial = x.shape
    return x.reshape((batch, groups, channels // groups, *spatial))


def axes_from(axis: int, x: Tensor) -> range:
    return range(checked_axis(axis, x.rank), x.rank)


def stashed(x: Tensor, stash_type: int) -> Tensor:
    """In a type at least as precise as the one asked for."""
    stash = dtype_of(stash_type)
    check(stash.is_float, f"stash_type must be a float, not {stash}")
    return x.cast(stash) if stash is DType.f64 else widened(x)


def _per_channel(values: Tensor, x: Tensor) -> Tensor:
    check(x.rank >= 2, f"the shape {x.shape} has no axis of channels")
    check(values.rank == 1, f"expected a value for each channel, not the shape {values.shape}")
    x.builder.unify(values.shape[0], x.shape[1], "there must be as many values as channels")
    return values.reshape((*values.shape, *[1] * (x.rank - 2)))
