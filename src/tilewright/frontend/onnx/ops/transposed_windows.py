"""The ops that put windows back where they came from: ConvTranspose, Col2Im and MaxUnpool."""

from tilewright.base.symbolic import Dim, ceil_div, maximum, product
from tilewright.frontend.onnx.ops.windows import Sliding, biased
from tilewright.frontend.onnx.registry import Dims, Ints, onnx_op
from tilewright.ir.composites.transposed_convolution import convolve_transposed, cropped, overlap_add
from tilewright.ir.primitives import CheckIndex, Scatter, check, static
from tilewright.ir.tensor import Tensor


@onnx_op("ConvTranspose", since=1)
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    output_padding: Ints = (),
    output_shape: Ints = (),
    window: Sliding,
) -> Tensor:
    kernel = window.kernel(weights)
    rank, channels = len(kernel), static(weights.shape)[0]
    strides, dilations, pads = window.steps(x, kernel)
    extra = output_padding or (0,) * rank
    check(len(extra) == rank and min(extra) >= 0, f"output_padding needs {rank} values, none negative")
    check(len(output_shape) in (0, rank, rank + 2), f"output_shape needs {rank} values")
    check(group > 0 and channels % group == 0, f"{channels} channels do not make {group} groups")
    starts: list[Dim] = []
    sizes: list[Dim] = []
    for axis, length in enumerate(x.shape[2:]):
        full = (length - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1 + extra[axis]
        if output_shape or window.auto_pad.startswith("SAME"):
            sizes.append(output_shape[axis - rank] if output_shape else length * strides[axis])
            cut = maximum(full - sizes[-1], 0)
            starts.append(cut // 2 if window.auto_pad == "SAME_UPPER" else ceil_div(cut, 2))
        else:
            sizes.append(full - pads[axis] - pads[rank + axis])
            starts.append(pads[axis])
    x.builder.require_sizes(sizes)
    result = convolve_transposed(x.move_axis(1, -1), weights, strides, dilations, group, starts, sizes)
    return biased(result, bias).move_axis(-1, 1)


@onnx_op("Col2Im", since=18)
def columns_to_image(x: Tensor, image_shape: Dims, block_shape: Ints, *, window: Sliding) -> Tensor:
    check(x.rank == 3, f"the columns must have three axes, not the shape {x.shape}")
    x.builder.require_sizes(image_shape)
    image = x.builder.scalar(0, x.dtype).broadcast_to((1, 1, *image_shape))
    sweeps = window.sweeps(image, block_shape)
    taps, rank = product(block_shape), len(block_shape)
    patches = x.reshape((x.shape[0], x.shape[1] // taps, *block_shape, *(s.positions for s in sweeps)))
    patches = patches.transpose((0, *range(rank + 2, 2 * rank + 2), *range(2, rank + 2), 1))
    steps = tuple(sweep.stride for sweep in sweeps), tuple(sweep.dilation for sweep in sweeps)
    total = overlap_add(patches.cast(x.dtype.computed_as), *steps).cast(x.dtype)
    return cropped(total, [sweep.before for sweep in sweeps], image_shape).move_axis(-1, 1)


@onnx_op("MaxUnpool", since=9)
def max_unpool(x: Tensor, indices: Tensor, output_shape: Dims = (), *, window: Sliding) -> Tensor:
    strides, _, pads = window.steps(x, window.kernel_shape)
    axes = zip(x.shape[2:], strides, window.kernel_shape, pads, pads[len(strides) :], strict=False)
    spatial = [(size - 1) * stride + taps - before - after for size, stride, taps, before, after in axes]
    shape = output_shape or (*x.shape[:2], *spatial)
    check(len(shape) == x.rank, f"output_shape needs {x.rank} values")
    x.builder.require_sizes(shape)
    values, places = (
        each.reshape((x.type.count,)) for each in (x, indices.apply(CheckIndex(product(shape))))
    )
    zeros = x.builder.scalar(0, x.dtype).broadcast_to((product(shape),))
    return zeros.apply(Scatter("replace", (-1,)), values, places).reshape(shape)
