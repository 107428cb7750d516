"""Rank schedules that have not been measured."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import xgboost

from tilewright.base.dtypes import Array

if TYPE_CHECKING:
    from tilewright.tune.space import Candidate

Results: TypeAlias = "Mapping[Candidate, float]"
"""Each measured candidate's time as a multiple of the default's. A failure is infinite."""
Ranking: TypeAlias = "Callable[[Sequence[Candidate]], Array]"
"""A score for each candidate; lower is faster."""

FEWEST_EXAMPLES = 6
WORST_RATIO = 3.0
"""How much slower than this a candidate is does not matter to the search."""
TREES = 30
BOOSTER = {"max_depth": 4, "eta": 0.2, "min_child_weight": 0, "colsample_bytree": 0.7, "nthread": 1}


def analytical(candidates: Sequence[Candidate]) -> Array:
    return np.log(np.maximum([each.predicted for each in candidates], 1e-300))


def learn(results: Results) -> Ranking:
    """Boosted trees learn what a straight line through the analytical model gets wrong, in log time."""
    if len(results) < FEWEST_EXAMPLES:
        return analytical
    measured = list(results)
    times, prior = np.log(np.minimum(list(results.values()), WORST_RATIO)), analytical(measured)
    centre = prior.mean()
    # A ridge towards a slope of 1: the analytical model is trusted until the measurements disagree.
    slope = max((((prior - centre) * times).sum() + 0.05) / (np.square(prior - centre).sum() + 0.05), 0)

    def matrix(candidates: Sequence[Candidate], labels: Array | None = None) -> xgboost.DMatrix:
        prior = analytical(candidates) - centre
        features = np.column_stack([np.array([each.features for each in candidates]), prior])
        return xgboost.DMatrix(features, labels, base_margin=times.mean() + slope * prior, nthread=1)

    booster = xgboost.train(BOOSTER, matrix(measured, times), TREES)
    return lambda candidates: booster.predict(matrix(candidates))
