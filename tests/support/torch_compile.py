"""Compare a function under `torch.compile` with eager mode: values, strides, changed inputs and gradients."""

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tilewright.torch_backend.partition import LEFT_TO_PYTORCH


def compiled(function, **options):
    return torch.compile(function, backend="tilewright", **options)


def _twin(x):
    memory = x.untyped_storage().clone()
    twin = torch.empty(0, dtype=x.dtype).set_(memory, x.storage_offset(), x.shape, x.stride())
    return twin.requires_grad_(x.requires_grad)


def assert_agrees(fast, original, *arguments, left=(), tolerance=1e-5):
    ours, theirs = (tree_map_only(torch.Tensor, _twin, arguments) for _ in range(2))
    actual, expected = fast(*ours), original(*theirs)
    close = {"rtol": tolerance, "atol": tolerance, "equal_nan": True}
    torch.testing.assert_close((actual, ours), (expected, theirs), **close)
    pairs = [
        pair for pair in zip(*map(tree_leaves, (actual, expected)), strict=True) if torch.is_tensor(pair[0])
    ]
    for a, b in pairs:
        assert [s for s, n in zip(a.stride(), a.shape, strict=True) if n > 1] == [
            s for s, n in zip(b.stride(), b.shape, strict=True) if n > 1
        ]
    if pairs := [pair for pair in pairs if pair[1].requires_grad]:
        seeds = [torch.randn_like(b) for _, b in pairs]
        weights = list(original.parameters()) if isinstance(original, torch.nn.Module) else []
        gradients = [
            torch.autograd.grad(
                [pair[side] for pair in pairs],
                [x for x in tree_leaves(given) if torch.is_tensor(x) and x.requires_grad] + weights,
                seeds,
                allow_unused=True,
            )
            for side, given in enumerate((ours, theirs))
        ]
        torch.testing.assert_close(*gradients, rtol=10 * tolerance, atol=10 * tolerance)
    assert set(left) == LEFT_TO_PYTORCH, LEFT_TO_PYTORCH


def check(function, *arguments, dynamic=None, **options):
    assert_agrees(compiled(function, dynamic=dynamic), function, *arguments, **options)
