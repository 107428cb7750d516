"""WGSL that the adapter's driver has compiled."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tilewright.base.errors import Error
from tilewright.runtime import hal
from tilewright.runtime.drivers.vulkan.context import Context
from tilewright.runtime.drivers.vulkan.paging import paged
from tilewright.runtime.program import Binary

_WIDE_TYPES = {"f64": ("shader-f64", "64-bit floats (f64)"), "i64": ("shader-int64", "64-bit integers (i64)")}


class Pipeline(NamedTuple):
    handle: Any
    layout: Any


def compile_kernel(context: Context, name: str, text: str) -> Pipeline:
    """wgpu would leave out of its own layout a binding that the kernel does not use."""
    bindings, subject = text.count("@binding("), f"the kernel {name!r}"
    threads = int(re.findall(r"const threads = (\d+)", text)[0])
    shared = 4 * sum(
        threads if size == "threads" else int(size)
        for size in re.findall(r"var<workgroup> \w+: array<\w32, (\w+)>", text)
    )
    context.require("max-storage-buffers-per-shader-stage", bindings, subject, "buffer bindings")
    context.require("max-compute-workgroup-storage-size", shared, subject, "bytes of workgroup memory")
    for limit in ("max-compute-invocations-per-workgroup", "max-compute-workgroup-size-x"):
        context.require(limit, threads, subject, "threads in a workgroup")
    kinds = ["read-only-storage", *["storage"] * (bindings - 1)]
    entries = [{"binding": n, "visibility": "COMPUTE", "buffer": {"type": k}} for n, k in enumerate(kinds)]
    device = context.device
    with context.calling(f"compile {subject}"):
        layout = device.create_bind_group_layout(entries=entries)
        handle = device.create_compute_pipeline(
            layout=device.create_pipeline_layout(bind_group_layouts=[layout]),
            compute={"module": device.create_shader_module(code=text), "entry_point": name},
        )
    return Pipeline(handle, layout)


class VulkanExecutable(hal.Executable):
    def __init__(
        self,
        context: Context,
        compile: Callable[[str, str], Pipeline],
        binary: Binary,
        kernels: Iterable[str],
    ) -> None:
        for type in binary.features:
            feature, words = _WIDE_TYPES[type]
            if feature not in context.features:
                raise Error(f"the model computes with {words}, which {context.title} does not have")
        self._compile, self._page_bytes = compile, context.page_bytes
        self._texts = {
            re.findall(r"@compute.*\s+fn (\w+)", text)[0]: text for text in map(bytes.decode, binary.images)
        }
        self._pipelines: dict[tuple[str, tuple[int, ...]], Pipeline] = {}
        for name in sorted(kernels):
            if name not in self._texts:
                raise Error(f"the code has no kernel {name!r}: compile the model again")
            self.pipeline(name, ())

    def pipeline(self, name: str, pages: tuple[int, ...]) -> Pipeline:
        """For so many pages of each tensor. A form with more than one is compiled when it is first needed."""
        key = name, pages if max(pages, default=1) > 1 else ()
        if key not in self._pipelines:
            self._pipelines[key] = self._compile(name, paged(self._texts[name], key[1], self._page_bytes))
        return self._pipelines[key]
