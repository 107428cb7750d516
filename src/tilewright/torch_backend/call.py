"""Call one of our programs on PyTorch's tensors, where they lie."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.frontend.torch.tensors import TORCH_TYPES
from tilewright.runtime.arguments import convert_input, view_of
from tilewright.runtime.drivers import open_device
from tilewright.runtime.drivers.cpu.buffers import CpuBuffer
from tilewright.runtime.drivers.cpu.driver import CpuDevice
from tilewright.runtime.instance import CACHED_PLANS, Instance, Plan
from tilewright.runtime.program import Program
from tilewright.runtime.random_keys import RandomKeys
from tilewright.torch_backend.layouts import Order, inverse, strides_for


class Number(NamedTuple):
    """An input that is a scalar of this type or, with None, the last size of an empty tensor."""

    expr: Any
    dtype: DType | None


@dataclass(frozen=True)
class Slot:
    """A tensor that the program reads or writes."""

    dtype: Any
    order: Order | None
    """None is row-major."""

    @staticmethod
    def of(example: Any, order: Order) -> "Slot":
        return Slot(example.dtype, None if order == tuple(range(len(order))) else order)

    def stored(self, tensor: Any) -> Any:
        """A view of the tensor as the program sees it."""
        tensor = tensor if self.order is None else tensor.permute(self.order)
        return torch.view_as_real(tensor) if self.dtype.is_complex else tensor

    def layout(self, stored_shape: Sequence[int]) -> tuple[Sequence[int], Sequence[int], Any]:
        order = self.order or tuple(range(len(stored_shape) - self.dtype.is_complex))
        shape = [stored_shape[axis] for axis in inverse(order)]
        return shape, strides_for(shape, order), self.dtype


class Call:
    def __init__(
        self,
        program: Program,
        device: str | None,
        threads: int | None,
        place: Any,
        inputs: Sequence[Slot | Number],
        outputs: Sequence[Slot],
    ) -> None:
        self._instance = Instance(program, open_device(device or program.binary.driver, threads))
        self._program, self._place, self._outputs = program, place, outputs
        self._inputs = [
            partial(_number, each.dtype) if isinstance(each, Number) else partial(_tensor, each)
            for each in inputs
        ]
        self._planned = lru_cache(CACHED_PLANS)(partial(_planned, self._instance, outputs))
        self._keys = None if program.seed is None else RandomKeys(program.seed)
        is_on_host = place.type == "cpu" and isinstance(self._instance.device, CpuDevice)
        self._execute = _by_address if is_on_host else partial(_through_dlpack, program)

    def run(self, *arguments: Any) -> list[Any]:
        inputs = [prepare(argument) for prepare, argument in zip(self._inputs, arguments, strict=True)]
        plan, layouts = self._planned(*[tensor.shape for tensor in inputs])
        if self._program.is_random:
            inputs.append(self._key())
        place = self._place
        results = [
            torch.empty_strided(shape, strides, dtype=dtype, device=place)
            for shape, strides, dtype in layouts
        ]
        self._execute(self._instance, plan, inputs, results, self._outputs)
        return results

    def _key(self) -> Any:
        """Without a seed of its own, it follows PyTorch's generator."""
        if self._keys is None:
            return torch.randint(2**63 - 1, (2,), device="cpu").view(torch.uint64)
        return torch.from_numpy(next(self._keys))


def _number(dtype: DType | None, value: Any) -> Any:
    if dtype is None:
        return torch.empty((0, max(value, 0)), dtype=torch.uint8, device="cpu")
    return torch.scalar_tensor(value, dtype=TORCH_TYPES[dtype], device="cpu")


def _tensor(slot: Slot, tensor: Any) -> Any:
    if tensor.dtype is not slot.dtype:
        raise Error(f"a tensor is {tensor.dtype}, but PyTorch traced it as {slot.dtype}")
    if tensor.is_neg() or tensor.is_conj():
        tensor = tensor.resolve_neg().resolve_conj()
    elif tensor._is_zerotensor():  # Autograd's zeros have no memory.
        tensor = torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    return slot.stored(tensor).contiguous()


def _planned(instance: Instance, outputs: Sequence[Slot], *shapes: Any) -> tuple[Plan, list[Any]]:
    plan = instance.plan(*map(tuple, shapes))
    return plan, [slot.layout(shape) for slot, shape in zip(outputs, plan.output_shapes, strict=True)]


def _by_address(
    instance: Instance, plan: Plan, inputs: list[Any], results: list[Any], _: Sequence[Slot]
) -> None:
    """DLPack takes some microseconds a tensor, and a model has hundreds of weights."""
    reads: Any = [CpuBuffer.at(tensor.const_data_ptr()) for tensor in inputs]
    writes: Any = [CpuBuffer.at(tensor.data_ptr()) for tensor in results]
    instance.execute(plan, reads, writes, results)


def _through_dlpack(
    program: Program,
    instance: Instance,
    plan: Plan,
    inputs: list[Any],
    results: list[Any],
    slots: Sequence[Slot],
) -> None:
    device = instance.device
    types = [*(type.dtype.numpy for type in program.inputs.values()), np.dtype(np.uint64)]
    arrays = [convert_input(device, "x", *pair) for pair in zip(inputs, types, strict=False)]
    targets = [
        view_of(device, slot.stored(x), "a result", writes=True)
        for slot, x in zip(slots, results, strict=True)
    ]
    instance.run(plan, arrays, targets)
