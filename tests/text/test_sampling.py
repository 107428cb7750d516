import numpy as np
import pytest

import tilewright as tw
from tilewright.text.options import Options
from tilewright.text.sampling import Sampler, weights_of


def probabilities(logits, options):
    """By a full sort in float64."""
    order = np.argsort(-logits)[: options.top_k or None]
    shares = np.exp((logits[order].astype(float) - logits.max()) / options.temperature)
    shares /= shares.sum()
    shares *= (np.cumsum(shares[::-1])[::-1] > 1 - options.top_p) & (shares >= options.min_p * shares[0])
    result = np.zeros(len(logits))
    result[order] = shares / shares.sum()
    return result


@pytest.mark.parametrize("spread", [0.1, 2, 6])
@pytest.mark.parametrize(
    "filters",
    [
        {},
        {"top_k": 40},
        {"top_k": 9999},
        {"top_p": 0.9},
        {"min_p": 0.05},
        {"top_k": 50, "top_p": 0.8, "min_p": 0.1},
    ],
)
def test_filters_keep_what_a_full_sort_keeps(spread, filters):
    logits = np.random.default_rng(0).normal(0, spread, 3001).astype(np.float32)
    weights = weights_of(logits, options := Options(temperature=0.8, **filters))
    np.testing.assert_allclose(weights / weights.sum(), probabilities(logits, options), rtol=1e-4, atol=1e-30)


def test_draws_follow_the_probabilities():
    logits, places = np.full(700, -np.inf, np.float32), [0, 255, 256, 600, 699]
    logits[places] = np.log(shares := [0.1, 0.4, 0.05, 0.25, 0.2])
    sampler = Sampler(Options(temperature=1, seed=0), [1])
    counts = np.bincount([sampler(logits) for _ in range(4000)])
    assert counts[places].sum() == 4000
    np.testing.assert_allclose(counts[places] / 4000, shares, atol=0.025)


@pytest.mark.parametrize("logits", [[4, 3, 2.5], [-2, -3, -3.5]])
def test_the_penalty_counts_a_token_of_the_prompt_or_the_answer_once(logits):
    sampler = Sampler(Options(repetition_penalty=2), [0, 0])
    assert [sampler(np.float32(logits)) for _ in range(5)] == [1, 2, 0, 0, 0]


def test_logits_that_are_not_numbers_are_refused():
    with pytest.raises(tw.Error, match="not finite"):
        Sampler(Options(), [0])(np.float32([1, np.nan]))
