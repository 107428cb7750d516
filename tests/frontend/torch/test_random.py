"""Random ops have the distributions that they have in eager mode."""

import pytest
from support.torch_functions import compiled, torch

import tilewright as tw

F = torch.nn.functional
COUNT = 40_000


def distance(first, second):
    """Kolmogorov and Smirnov's: the largest gap between the two distribution functions."""
    first, second = (each.double().flatten().sort().values for each in (first, second))
    points = torch.cat([first, second])
    below = [torch.searchsorted(each, points, right=True) / len(each) for each in (first, second)]
    return (below[0] - below[1]).abs().max()


def test_distributions():
    functions = {
        "uniform": lambda x: x.clone().uniform_(-2, 5),
        "normal": lambda x: torch.normal(x, 3.0),
        "normal in place": lambda x: x.clone().normal_(2, 0.5),
        "complex normal": lambda x: torch.randn(COUNT, dtype=torch.complex64).abs(),
        "log normal": lambda x: x.clone().log_normal_(0.5, 2),
        "exponential": lambda x: x.clone().exponential_(3),
        "cauchy": lambda x: x.clone().cauchy_(1, 2),
        "geometric": lambda x: x.clone().geometric_(0.2),
        "integers": lambda x: torch.randint(-3, 4, x.shape),
        "large integers": lambda x: torch.randint_like(x, 2**60, dtype=torch.int64),
        "any byte": lambda x: x.to(torch.int8).random_(),
        "bernoulli": lambda x: torch.bernoulli(x * 0.3),
        "rare": lambda x: torch.poisson(x * 3.5),
        "frequent": lambda x: torch.poisson(x * 14),
        "small gamma": lambda x: torch._standard_gamma(x * 0.4),
        "gamma": lambda x: torch._standard_gamma(x * 5),
        "replaced": lambda x: torch.multinomial(x[:5] * torch.tensor([0, 1, 0, 5, 2]), COUNT, True),
        "second pick": lambda x: torch.multinomial(x[:, None] * torch.tensor([1, 0, 5, 2]), 2)[:, 1],
        "rrelu": lambda x: F.rrelu(-x, training=True),
        "dropout": lambda x: F.dropout(x, 0.75),
        "alpha dropout": lambda x: F.alpha_dropout(x, 0.2, training=True).round(decimals=3),
        "permutation": lambda x: torch.randperm(COUNT).diff(),
    }
    x = torch.ones(COUNT)
    torch.manual_seed(0)
    gaps = {name: distance(ours, functions[name](x)) for name, ours in compiled(functions, x)(x).items()}
    assert {name: gap for name, gap in gaps.items() if not gap < 0.02} == {}


def test_dropout_masks_are_independent():
    x = torch.ones(2**18)
    model = compiled({n: lambda x: torch.native_dropout(x, 0.5, True)[0] - 1 for n in range(2)}, x)
    masks = torch.stack([mask for _ in range(2) for mask in model(x).values()])
    spectra = torch.fft.rfft(masks)
    correlations = torch.fft.irfft(spectra[:, None] * spectra.conj()) / len(x)
    correlations[..., 0] -= torch.eye(4)
    assert correlations.abs().max() < 7 / len(x) ** 0.5


def test_compiled_dropout_has_the_gradient_of_its_own_mask():
    x = torch.ones(COUNT, requires_grad=True)
    y = torch.compile(lambda x: F.dropout(x, 0.2), backend="tilewright")(x)
    assert y.unique().tolist() == [0, 1.25]
    assert y.mean().item() == pytest.approx(1, abs=0.02)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


def test_invalid_probabilities_are_an_error():
    model = compiled({"pick": lambda x: torch.multinomial(x, 1)}, torch.ones(3))
    with pytest.raises(tw.Error, match="probabilities"):
        model(torch.tensor([1, torch.nan, 1]))
