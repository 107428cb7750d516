"""Take each kernel to machine code by itself: from the cache, or else in whichever process is free."""

import pickle
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region

from tilewright.ir.dialects import tile
from tilewright.ir.dialects.verifier import apply_passes
from tilewright.kernels.builder import KernelBuilder
from tilewright.lowering import kernel_cache
from tilewright.lowering.generate_kernels import Kernel, add_kernels, generate_function, outline_kernels
from tilewright.lowering.workers import Workers
from tilewright.targets import find_target
from tilewright.targets.target import Target

JOBS_FOR_A_WORKER = 16
"""About as many as this process does while another one starts."""


class _Builder(NamedTuple):
    """`description` is that of the target, which a bare name need not mean in another process."""

    name: str
    description: str
    unroll: bool

    @property
    def target(self) -> Target:
        assert repr(find_target(self.name)) == self.description
        return find_target(self.name)

    def kernel(self, kernel: Kernel) -> bytes:
        target = self.target
        op, functions = kernel.generate(target)
        apply_passes(ModuleOp([op]), target.kernel_passes)
        return pickle.dumps((op.record, target.assemble(op, self.unroll), functions))

    def function(self, name: str, define: Callable[[KernelBuilder], None]) -> bytes:
        return self.target.assemble(generate_function(name, define), self.unroll)

    def run(self, jobs: dict[str, Callable[[], bytes]], workers: Workers) -> list[bytes]:
        keys = {name: [self.description, self.unroll, name] for name in jobs}
        found = {name: kernel_cache.stored(key) for name, key in keys.items()}
        missing = sorted((name for name in jobs if found[name] is None), key=len, reverse=True)
        workers.start(len(missing) // JOBS_FOR_A_WORKER)
        made = workers.run([partial(kernel_cache.keep, keys[name], jobs[name]) for name in missing])
        return [each or b"" for each in (found | dict(zip(missing, made, strict=True))).values()]


def build_kernels(module: ModuleOp, target_name: str, unroll: bool, workers: Workers) -> Sequence[bytes]:
    """Like the kernel passes, but the module is left only each kernel's launch. Gives the code."""
    builder = _Builder(target_name, repr(find_target(target_name)), unroll)
    kernels: dict[str, Any] = {repr(each): partial(builder.kernel, each) for each in outline_kernels(module)}
    built = list(map(pickle.loads, builder.run(kernels, workers)))
    add_kernels(module, (tile.KernelOp.of(launch, regions=[Region(Block())]) for launch, _, _ in built))
    functions: dict[str, Any] = {
        name: partial(builder.function, name, define)
        for *_, called in built
        for name, define in called.items()
    }
    return [*builder.run(functions, workers), *(image for _, image, _ in built)]
