"""Mutation, aliasing and strides come out as in eager mode."""

import pytest
import torch
from support.torch_compile import check, compiled
from torch import nn


def after_a_break(x):
    y = x * 2
    torch._dynamo.graph_break()
    y += 1
    return y


def into_a_cache(cache, new):
    cache[:, 2:4] = new
    return cache.sum(1)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (after_a_break, [torch.randn(3)]),
        (lambda x: x.add_(1) * 2, [torch.randn(3)]),
        (lambda x: x.mul_(2).sum(), [torch.randn(4, 6)[1:, ::2]]),
        (into_a_cache, [torch.randn(2, 5), torch.randn(2, 2)]),
        (nn.Sequential(nn.Linear(3, 4), nn.ReLU(inplace=True)), [torch.randn(2, 3)]),
    ],
)
def test_mutation(function, arguments):
    check(function, *arguments)


def test_inputs_that_share_memory():
    def function(a, b):
        a.add_(1)
        return b * 2

    x = torch.zeros(4)
    assert compiled(function)(x[:3], x[1:]).tolist() == [2, 2, 0]


def test_results_share_memory_exactly_where_they_do_in_eager_mode():
    def function(x):
        y = x + 1
        return y, y[0], y.t(), *y.split(2, 1), x[1], x + 1, x.clone()

    def sharing(results):
        return [
            [a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr() for a in results]
            for b in results
        ]

    x = torch.randn(2, 4)
    check(function, x)
    assert sharing([x, *compiled(function)(x)]) == sharing([x, *function(x)])


@pytest.mark.one_in(4)
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "x",
    [
        torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
        torch.randn(5, 4, 3, 2).permute(3, 1, 0, 2),
        torch.randn(2, 3, 8, 6)[:, 1:, ::2],
        torch.randn(2, 1, 4, 1).expand(2, 3, 4, 5),
    ],
    ids=["channels-last", "permuted", "gaps", "expanded"],
)
def test_strides(x, dynamic):
    check(lambda x: (x * 2, (x + 1).transpose(1, 3), x.contiguous() - 1), x, dynamic=dynamic)


def test_lazy_negation_and_conjugation():
    z = torch.tensor([1 + 2j, 3 + 4j])
    assert compiled(lambda x: x + 1)(z.conj().imag).tolist() == [-1, -3]
    assert compiled(lambda z: z + 1)(z.conj()).tolist() == [2 - 2j, 4 - 4j]


def test_results_and_inputs_stay_resizable():
    x = torch.zeros(3)
    assert compiled(lambda x: x + 1)(x).resize_(6)[:3].tolist() == [1, 1, 1]
    x.resize_(100)


def test_empty_tensors_and_scalars():
    check(lambda x, y: (x * y, x.sum(0), y + 1), torch.zeros(0, 3), torch.tensor(2.0))
