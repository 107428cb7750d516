"""Compare an exported function with eager mode, on the inputs that it was traced with and on others."""

import torch
from torch.utils._pytree import tree_leaves

import tilewright as tw


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def exported(function, inputs, other=None):
    """The sizes that differ in `other` are dynamic."""
    pairs = (zip(x.shape, y.shape, strict=True) for x, y in zip(inputs, other or inputs, strict=True))
    axes = tuple({a: torch.export.Dim.DYNAMIC for a, (m, n) in enumerate(p) if m != n} for p in pairs)
    return tw.compile(torch.export.export(Function(function), tuple(inputs), dynamic_shapes=(axes,)))


def check_exported(function, *calls, tolerance=1e-5):
    model = exported(function, *calls[:2])
    for inputs in calls:
        actual = list(map(torch.from_numpy, model(*inputs)))
        expected = [torch.as_tensor(each).detach() for each in tree_leaves(function(*inputs))]
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    return model
