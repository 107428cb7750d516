"""Divide the time among the tasks."""

import math
import time
from collections.abc import Callable, Sequence

from tilewright.tune.campaign import BATCH, Campaign
from tilewright.tune.database import Database

HOPED_GAIN = 0.1
"""What a task's first batch is expected to save. The n-th is expected to save an n-th of that."""
SURVEY_SHARE = 0.4
"""The most that timing the defaults may take, so that a short budget still tunes the largest tasks."""

Progress = Callable[[str], None]
"""Is told which phase the tuner is in, after every batch."""


def expected_gain(campaign: Campaign) -> float:
    """The model's seconds that a second of search should save. A task that just improved may again."""
    batches = math.ceil((len(campaign.results) - 1) / BATCH)
    saving = HOPED_GAIN / (batches + 1) + campaign.last_gain / 2
    return campaign.weight * campaign.best * saving / campaign.trial_seconds


def speedup_so_far(campaigns: Sequence[Campaign]) -> float:
    tuned = sum(each.weight * each.best for each in campaigns)
    return sum(each.weight for each in campaigns) / tuned if tuned else 1.0


def spend(
    campaigns: Sequence[Campaign],
    database: Database,
    deadline: float,
    progress: Progress = lambda phase: None,
    priority: Callable[[Campaign], float] = expected_gain,
) -> None:
    """Searches until only the time to confirm the winners is left, and then confirms them."""
    start, winners = time.monotonic(), database.winners()
    until = start + SURVEY_SHARE * (deadline - start)
    for each in sorted(campaigns, key=lambda each: (each.is_exhausted, -each.task.flops * each.task.count)):
        each.begin(winners.get(each.task.key), deadline if time.monotonic() < until else -math.inf)
        progress("timing the defaults")

    timed = [each for each in campaigns if each.default_seconds]
    while unfinished := [each for each in timed if not each.is_exhausted]:
        chosen = max(unfinished, key=priority)
        # The next batch may give this task finalists that it does not have yet.
        until = deadline - sum(each.confirming_seconds() for each in timed) - 3 * chosen.trial_seconds
        if time.monotonic() + chosen.trial_seconds >= until:
            break
        # A batch may run late: cutting it off ends the runner, whose references confirming needs.
        chosen.explore(until, (until + deadline) / 2)
        progress("searching")

    for each in sorted(timed, key=lambda each: each.weight * (each.best - 1)):
        each.confirm(deadline)
        progress("confirming")
