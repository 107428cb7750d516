"""Tune a model's tasks, and store the winners if the whole model is faster with them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from tilewright.tune.budget import Progress, spend
from tilewright.tune.campaign import WINNING_RATIO, Campaign
from tilewright.tune.database import Database
from tilewright.tune.workers import Knobs


class Check(Protocol):
    checking_seconds: float

    def speedup(self, winners: dict[str, Knobs], deadline: float) -> float: ...


@dataclass(frozen=True)
class Verdict:
    speedup: float | None
    """Of the whole model, or None if no kernel has a winner."""
    winners: dict[str, Knobs]
    """Those that were stored."""


def tune(
    campaigns: Sequence[Campaign],
    check: Check,
    database: Database,
    deadline: float,
    progress: Progress = lambda phase: None,
) -> Verdict:
    """Earlier winners of these tasks are judged together with the new ones, and dropped with them."""
    spend(campaigns, database, deadline - check.checking_seconds, progress)
    winners: dict[str, Knobs] = {each.task.key: each.winner.knobs for each in campaigns if each.winner}
    progress("timing the whole model")
    speedup = check.speedup(winners, deadline) if winners else None
    if speedup is None or speedup * WINNING_RATIO <= 1:
        winners = {}
    for key in (each.task.key for each in campaigns):
        if key in winners:
            database.set_winner(key, winners[key])
        else:
            database.clear_winner(key)
    return Verdict(speedup, winners)
