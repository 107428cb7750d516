"""Export a PyTorch module with dynamic axes, by either of PyTorch's exporters."""

import warnings
from collections.abc import Mapping
from pathlib import Path

import torch

from zoo.entry import Arrays, Input


class Call(torch.nn.Module):
    """Gives a module its inputs by name, and keeps the tensors among its results."""

    def __init__(self, module: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.module, self.names = module, names

    def forward(self, *values: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.module(**dict(zip(self.names, values, strict=True)))
        if isinstance(result, Mapping):
            predictions = [result[key] for key in ("logits", "pred_boxes") if key in result]
            return tuple(predictions) or (next(iter(result.values())),)
        return (result,) if isinstance(result, torch.Tensor) else tuple(result)


def randomise(call: Call, example: tuple[torch.Tensor, ...]) -> None:
    """Give every layer a trained model's scale.

    As initialised, biases are zero, norms do nothing and branches are scaled to nothing, which hides faults.
    """
    weighted = torch.nn.Linear | torch.nn.modules.conv._ConvNd
    for layer in call.modules():
        gain = 1 if isinstance(layer, torch.nn.Linear) else 2
        for name, parameter in layer.named_parameters(recurse=False):
            if isinstance(layer, weighted) and name == "weight":
                parameter.normal_(0, (gain / parameter[0].numel()) ** 0.5)
            elif parameter.min() == parameter.max():
                parameter.add_(0.1 * torch.randn_like(parameter))
    norms = [layer for layer in call.modules() if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        call(*example)
    for norm in norms:
        # Two samples may hardly differ after pooling, and dividing by that would magnify rounding.
        norm.eval().running_var.add_(0.1 * norm.running_var.mean() + 0.01)


def export(build, inputs: Mapping[str, Input], sample: Arrays, path: Path, *, dynamo: bool, seeded: bool):
    torch.manual_seed(0)
    call, example = Call(build(), list(inputs)).eval(), tuple(map(torch.from_numpy, sample.values()))
    axes = {
        name: {axis: size for axis, size in enumerate(each.shape) if isinstance(size, str)}
        for name, each in inputs.items()
    }
    options = (
        {"dynamic_shapes": (tuple(axes.values()),)} if dynamo else {"dynamic_axes": axes, "opset_version": 17}
    )
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        if seeded:
            randomise(call, example)
        torch.onnx.export(
            call, example, path, input_names=list(inputs), dynamo=dynamo, verbose=False, **options
        )
