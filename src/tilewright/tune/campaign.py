"""The tuning of one task: its trials so far, the next batch, and the confirmation of a winner."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from random import Random

from tilewright.tune.database import Database, Trial
from tilewright.tune.search import EvolutionarySearch
from tilewright.tune.space import Candidate, Space
from tilewright.tune.workers import Job, Knobs, Workers

BATCH = 8
FINALISTS, CONFIRMING_ROUNDS = 3, 15
WINNING_RATIO = 0.98
"""A smaller gain is taken for noise."""
SEEDS = 4
SWEEP_SECONDS = 0.01
"""An upper estimate of what a round costs besides the task itself."""
PREPARING_SECONDS = 0.5
"""A guess at what a task's first trial spends on the default and the reference."""


class Campaign:
    """Times are kept as multiples of the default's, and stored on the scale of its oldest record."""

    def __init__(self, job: Job, space: Space, database: Database, workers: Workers) -> None:
        self.job, self.task, self.space = job, job.task, space
        self._database, self._workers = database, workers
        self.default_seconds = 0.0
        """The least that was seen, since noise only adds. Zero until the default is measured."""
        self._scale = 0.0
        self.failure: str | None = None
        """Why the default could not be measured."""
        self.results: dict[Candidate, float] = {space.default: 1.0}
        self.new_trials = self.new_failures = 0
        self.is_exhausted = not space.default.knobs
        self.last_gain = 0.0
        self.trial_seconds = 0.1
        """What a trial costs; a guess until a batch has run that did not pay for the reference."""
        self.winner: Candidate | None = None
        self._earlier_winner: Candidate | None = None
        self._search: EvolutionarySearch | None = None

    @property
    def weight(self) -> float:
        """The task's seconds in one run of the untuned model."""
        return self.default_seconds * self.task.count

    @property
    def best(self) -> float:
        return min(self.results.values())

    def begin(self, earlier_winner: Knobs | None, deadline: float) -> None:
        """Times the default unless that is on record, and takes up the stored trials."""
        task, space = self.task, self.space
        if earlier_winner is not None:
            self.winner = self._earlier_winner = space.complete(dict(earlier_winner))
        if not self._stored_default():
            for _, measured in self._workers.measure(self.job, [{}], deadline):
                self.failure = measured.failure
                self._store({}, measured.seconds, measured.failure)
        self.default_seconds = self._scale = self._stored_default()
        if not self.default_seconds:
            return
        trials = [trial for trial in self._database.trials(task.key) if trial.knobs]
        for trial in trials:
            if trial.sizes == task.sizes and (each := space.complete(dict(trial.knobs))) != space.default:
                self.results[each] = (trial.seconds or math.inf) / self._scale
        elsewhere = [trial for trial in trials if trial.seconds and trial.sizes != task.sizes]
        elsewhere = [trial for trial in elsewhere if trial.sizes == elsewhere[-1].sizes]
        elsewhere.sort(key=lambda trial: trial.seconds or 0)
        seeds = [space.complete(dict(trial.knobs)) for trial in elsewhere[:SEEDS]]
        self._search = EvolutionarySearch(space, Random(), [*filter(None, [self.winner]), *seeds])

    def explore(self, until: float, deadline: float) -> None:
        """Measures one batch, or as much of one as should end by `until`."""
        assert self._search is not None
        start, before, trials = time.monotonic(), self.best, self.new_trials
        count = min(max(BATCH, 2 * self._workers.width), math.ceil((until - start) / self.trial_seconds))
        candidates = self._search.propose(max(count, 1), self.results)
        self.is_exhausted = not candidates
        self._measure(self.job, candidates, deadline)
        self.last_gain = 1 - self.best / before
        if trials and self.new_trials > trials:
            self.trial_seconds = (time.monotonic() - start) / (self.new_trials - trials)

    def finalists(self) -> list[Candidate]:
        fastest = sorted(self.results, key=self.results.__getitem__)[:FINALISTS]
        earlier = [each for each in [self._earlier_winner] if each and each != self.space.default]
        return list(dict.fromkeys([*earlier, *(c for c in fastest if self.results[c] < WINNING_RATIO)]))

    def confirming_seconds(self) -> float:
        rounds = CONFIRMING_ROUNDS * (2 * self.default_seconds + SWEEP_SECONDS)
        seconds = len(self.finalists()) * (self.trial_seconds + rounds)
        return seconds + (PREPARING_SECONDS if seconds and not self.new_trials else 0)

    def confirm(self, deadline: float) -> None:
        """The fastest trial is partly the luckiest, so only a second, longer measurement makes a winner."""
        job = replace(self.job, rounds=CONFIRMING_ROUNDS)
        if measured := self._measure(job, self.finalists(), deadline):
            fastest = min(measured, key=self.results.__getitem__)
            self.winner = fastest if self.results[fastest] < WINNING_RATIO else None

    def _measure(self, job: Job, candidates: Sequence[Candidate], deadline: float) -> list[Candidate]:
        done = []
        for index, measured in self._workers.measure(job, [each.knobs for each in candidates], deadline):
            done.append(candidate := candidates[index])
            ratio = self.results[candidate] = math.inf if measured.failure else measured.ratio
            self.new_trials += 1
            self.new_failures += bool(measured.failure)
            self.default_seconds = min(self.default_seconds, measured.default_seconds or math.inf)
            self._store(candidate.knobs, ratio * self._scale, measured.failure)
        return done

    def _stored_default(self) -> float:
        trials = self._database.trials(self.task.key, self.task.sizes)
        return next((trial.seconds for trial in trials if trial.seconds and not trial.knobs), 0.0)

    def _store(self, knobs: Knobs, seconds: float, failure: str | None) -> None:
        task, outcome = self.task, (None if failure else seconds, failure)
        self._database.add(Trial(task.key, task.target_id, task.description, task.sizes, knobs, *outcome))
