"""Other libraries' tensors on the GPU: used in place, or rearranged there if kernels cannot take them."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.runtime import dlpack, hal
from tilewright.runtime.drivers.cuda.executable import CudaExecutable
from tilewright.runtime.drivers.cuda_hip.memory import Memory
from tilewright.runtime.drivers.cuda_hip.operations import Launch, Words

POINTER_ALIGNMENT = 16
THREADS = 256


class CudaArray(hal.DeviceArray):
    def __init__(self, rearranger: "Rearranger", view: dlpack.View) -> None:
        self._rearranger, self.view = rearranger, view

    @property
    def is_plain(self) -> bool:
        return self.view.is_contiguous and self.view.address % POINTER_ALIGNMENT == 0

    def empty_like(self, dtype: np.dtype[Any]) -> "CudaArray":
        shape = self.view.shape
        buffer = self._rearranger.memory.take(math.prod(shape) * dtype.itemsize)
        strides = dlpack.row_major(shape, dtype.itemsize)
        view = replace(self.view, address=buffer.address, dtype=dtype, strides=strides, owner=buffer)
        return CudaArray(self._rearranger, view)

    def assign(self, source: hal.DeviceArray) -> None:
        self._rearranger.copy(source.view, self.view)


class Rearranger:
    def __init__(self, memory: Memory) -> None:
        self.memory, self._context = memory, memory.context
        self._kernels: dict[bytes, CudaExecutable] = {}

    def borrow(self, tensor: Any) -> CudaArray:
        gpu = self._context.gpu
        # A real library must never be handed a simulated stream, so the simulator is a kind of its own.
        kinds = (dlpack.EXTENSION,) if gpu.simulated else (dlpack.CUDA, dlpack.CUDA_MANAGED)
        kind, index = tensor.__dlpack_device__()
        if kind not in kinds or index != gpu.index:
            raise dlpack.on_another_device(tensor, gpu.name)
        with self._context:
            return CudaArray(self, dlpack.device_view(tensor, int(self._context.stream)))

    def copy(self, source: dlpack.View, target: dlpack.View) -> None:
        """It waits, because the caller may then use the target on any stream, or free the source."""
        context, count = self._context, math.prod(source.shape)
        if count == 0:
            return
        with context:
            if source.dtype == target.dtype and source.is_contiguous and target.is_contiguous:
                context.api.cuMemcpyDtoDAsync(target.address, source.address, source.nbytes, context.stream)
            else:
                axes = list(zip(source.shape, source.strides, target.strides, strict=True))[::-1]
                ptx = _strided_copy(len(axes), source.dtype, target.dtype)
                executable = self._kernels.get(ptx) or CudaExecutable(context, [ptx], ["rearrange"])
                function = self._kernels.setdefault(ptx, executable).functions["rearrange"]
                arguments = source.address, target.address, count, *(n for axis in axes for n in axis)
                words, last = Words([*arguments, -(-count // THREADS), 0]), len(arguments)
                Launch(function, THREADS, tuple(range(last)), last, last + 1).enqueue(context, words)
            context.api.cuStreamSynchronize(context.stream)


def _strided_copy(rank: int, source: np.dtype[Any], target: np.dtype[Any]) -> bytes:
    """A thread for each element. Axes come innermost first, and strides are in bytes. Integers may widen."""
    axes = [f"{name}{axis}" for axis in range(rank) for name in ("size", "source_stride", "target_stride")]
    parameters = ", ".join(f".param .u64 {name}" for name in ["source", "target", "count", *axes])
    steps = "".join(
        f"""
        ld.param.u64 %number, [size{axis}];
        rem.u64 %position, %rest, %number;
        div.u64 %rest, %rest, %number;
        ld.param.u64 %number, [source_stride{axis}];
        mad.lo.s64 %from, %position, %number, %from;
        ld.param.u64 %number, [target_stride{axis}];
        mad.lo.s64 %to, %position, %number, %to;"""
        for axis in range(rank)
    )
    return f"""
    .version 6.3
    .target sm_75
    .address_size 64
    .visible .entry rearrange({parameters})
    {{
        .reg .pred %outside;
        .reg .b32 %block, %thread;
        .reg .b64 %rest, %number, %position, %from, %to, %value;
        mov.u32 %block, %ctaid.x;
        mov.u32 %thread, %tid.x;
        cvt.u64.u32 %rest, %thread;
        mad.wide.u32 %rest, %block, {THREADS}, %rest;
        ld.param.u64 %number, [count];
        setp.ge.u64 %outside, %rest, %number;
        @%outside bra done;
        ld.param.u64 %from, [source];
        ld.param.u64 %to, [target];{steps}
        ld.global.{"s" if source.kind == "i" else "u"}{8 * source.itemsize} %value, [%from];
        st.global.u{8 * target.itemsize} [%to], %value;
    done:
        ret;
    }}
    """.encode()
