"""Take a graph from TorchDynamo through AOTAutograd, which leaves pure ATen graphs: forward and backward."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from tilewright.frontend.torch.decompositions import decompositions
from tilewright.graph.lower_precision import OF_CONSTANT_WEIGHTS
from tilewright.processes.collector import rare_collections
from tilewright.torch_backend.freezing import Frozen
from tilewright.torch_backend.layouts import Order
from tilewright.torch_backend.options import Options
from tilewright.torch_backend.partition import Partition
from tilewright.torch_backend.whole_ops import whole_ops


def compile_graph(
    graph: Any,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    graphs = _Graphs(chosen := Options.of(mode, options))
    if not chosen.freeze and (precision := str(chosen.precision).strip().lower()) in OF_CONSTANT_WEIGHTS:
        warnings.warn(f'precision="{precision}" narrows no weight without "freeze": True', stacklevel=1)
    with rare_collections(), whole_ops():
        return aot_autograd(
            inference_compiler=graphs.inference,
            fw_compiler=graphs.forward,
            bw_compiler=graphs.backward,
            partition_fn=graphs.split,
            decompositions=decompositions(),
        )(graph, example_inputs)


class _Graphs:
    """Those that come of one of TorchDynamo's."""

    def __init__(self, options: Options) -> None:
        self.options, self.visible = options, 0
        self.saved: dict[str, Order] = {}
        """The layouts that the forward graph chose for tensors that only the backward one reads."""

    def split(self, joint: Any, inputs: Any, *, num_fwd_outputs: int, **others: Any) -> Any:
        self.visible = num_fwd_outputs
        return min_cut_rematerialization_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **others)

    def inference(self, module: Any, examples: Sequence[Any]) -> Any:
        if not self.options.freeze:
            return _boxed(Partition(module, self.options).finish())
        facts = torch._guards.TracingContext.get().fw_metadata
        weights = set(facts.static_input_indices) - set(facts.mutated_inp_runtime_indices)
        return _boxed(Frozen(module, self.options, sorted(weights)))

    def forward(self, module: Any, examples: Sequence[Any]) -> Any:
        partition = Partition(module, self.options, visible=self.visible)
        run = partition.finish()
        self.saved = partition.chosen_layouts
        return _boxed(run)

    @rare_collections()
    def backward(self, module: Any, examples: Sequence[Any]) -> Any:
        return _boxed(Partition(module, self.options, layouts=self.saved).finish())


def _boxed(function: Callable[..., Any]) -> Any:
    """AOTAutograd hands over a list, and expects it emptied, so that it keeps no tensor alive."""

    def call(arguments: list[Any]) -> Any:
        given = arguments.copy()
        arguments.clear()
        return function(*given)

    call._boxed_call = True  # type: ignore[attr-defined]
    return call
