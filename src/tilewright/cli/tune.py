"""`tilewright tune`."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from tilewright.api import compile_source
from tilewright.base.errors import Error
from tilewright.cli import options
from tilewright.cli.inputs import pinned_symbols, seeded_inputs
from tilewright.cli.loading import as_stored, refuse_compiled
from tilewright.cli.options import Option
from tilewright.cli.printing import echo, note, report
from tilewright.overwriting import refuse_overwriting
from tilewright.report.text import spell_time, table
from tilewright.runtime.arguments import bind_symbols
from tilewright.runtime.drivers.names import parse_device
from tilewright.runtime.model import Model
from tilewright.settings import Settings
from tilewright.tune.database import Database
from tilewright.tune.workers import Job, Knobs, Workers

if TYPE_CHECKING:
    from tilewright.tune.campaign import Campaign

START_AND_EXIT_SECONDS = 0.5
"""What the interpreter spends before this command's clock starts, and after it stops."""
LOG_INTERVAL_SECONDS = 10.0


def tune(
    source: options.Source,
    path: Annotated[
        Path, Option("--tuning", metavar="DB", help="The tuning database; it is made if it is missing.")
    ],
    budget: Annotated[
        float, Option("--budget", metavar="SECONDS", help="How long the whole command may take.")
    ] = 120.0,
    target: options.Target = None,
    shape: Annotated[
        list[str] | None,
        Option(
            "--shape",
            metavar="NAME=SIZE",
            help="The size to tune a symbol (length=128) or an input (ids=1x128) at. Repeatable.",
        ),
    ] = None,
    pin: Annotated[
        bool, Option("--pin", help="Tune for a compile that pins these sizes, not for the dynamic model.")
    ] = False,
    precision: options.Precision = None,
    device: options.Device = None,
    threads: options.Threads = None,
    ray: Annotated[
        str | None, Option("--ray", metavar="ADDRESS", help="Use a Ray cluster; 'local' starts one.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Search for faster schedules of a model's kernels, within a time budget."""
    start = time.monotonic()
    deadline = start + budget - START_AND_EXIT_SECONDS
    _check_request(budget, device)
    refuse_overwriting([path, Path(f"{path}-journal")], source)
    refuse_compiled(source)
    shapes = options.parse_shapes(shape)
    fixed = {name: size for name, size in shapes.items() if pin or isinstance(size, range)}
    settings = Settings(target or "cpu", fixed, precision, device)
    at = {name: size for name, size in shapes.items() if name not in fixed}

    from tilewright.frontend.sources import open_source
    from tilewright.tune import tuner
    from tilewright.tune.campaign import Campaign
    from tilewright.tune.space import Space
    from tilewright.tune.tasks import tasks_of
    from tilewright.tune.whole_model import WholeModel

    def compile(winners: Mapping[str, Knobs]) -> Model:
        program = compile_source(source, replace(settings, tuning=winners))
        return as_stored(Model(program, device, threads), device, threads)

    with Database(path) as database, closing(_workers(ray)) as workers:
        whole = WholeModel(compile, lambda model: seeded_inputs(model.program, at), budget)
        program = whole.default.program
        sizes = dict(bind_symbols(program, [array.shape for array in whole.inputs.values()]).symbols)
        if unnamed := sorted(sizes.keys() - pinned_symbols(program, at).keys()):
            guessed = ", ".join(f"{name}={sizes[name]}" for name in unnamed)
            note(f"tuning at {guessed}; --shape sets other sizes")
        conditions = (device, threads, settings.precision, program.weights.nbytes)
        tasks = tasks_of(open_source(source).graph(fixed, {}), settings, sizes)
        campaigns = [Campaign(Job(task, *conditions), Space(task), database, workers) for task in tasks]
        with closing(_ProgressLine(campaigns, deadline)) as progress:
            verdict = tuner.tune(campaigns, whole, database, deadline, progress)

    total = sum(each.weight for each in campaigns)
    rows = [
        _row(each, total, each.task.key in verdict.winners)
        for each in sorted(campaigns, key=lambda each: -each.weight)
    ]
    document = {
        "tuning": str(path),
        "target": program.target,
        "sizes": sizes,
        "seconds": time.monotonic() - start,
        "trials": sum(each.new_trials for each in campaigns),
        "speedup": verdict.speedup,
        "winners": len(verdict.winners),
        "kernels": rows,
    }
    report(document, _lines(document), as_json)


def _check_request(budget: float, device: str | None) -> None:
    if not 0 < budget < math.inf:
        raise Error(f"--budget must be more than 0 seconds, and finite, not {budget}")
    if device is not None and parse_device(device)[0] == "cuda-sim":
        raise Error("cuda-sim simulates a GPU, so its times say nothing about one: tune on a real device")
    if find_spec("xgboost") is None:
        raise Error("tuning needs xgboost: pip install 'tilewright[tune]'")


def _workers(address: str | None) -> Workers:
    if address is None:
        from tilewright.tune.local_workers import LocalWorkers

        return LocalWorkers()
    from tilewright.tune.cluster import connect

    return connect(address)


class _ProgressLine:
    """One line that is rewritten on a terminal, and elsewhere a line now and then."""

    def __init__(self, campaigns: Sequence[Campaign], deadline: float) -> None:
        self._campaigns, self._deadline, self._due = campaigns, deadline, 0.0

    def __call__(self, phase: str) -> None:
        from tilewright.tune.budget import speedup_so_far

        now, trials = time.monotonic(), sum(each.new_trials for each in self._campaigns)
        line = (
            f"{max(self._deadline - now, 0):.0f} s left, {trials} trials, "
            f"about {speedup_so_far(self._campaigns):.2f}x so far: {phase}"
        )
        if sys.stderr.isatty():
            echo(f"\r{line}\x1b[K", end="", err=True)
        elif now >= self._due:
            self._due = now + LOG_INTERVAL_SECONDS
            note(line)

    def close(self) -> None:
        if sys.stderr.isatty():
            echo("\r\x1b[K", end="", err=True)


def _row(campaign: Campaign, total: float, is_stored: bool) -> dict[str, Any]:
    task, winner = campaign.task, campaign.winner if is_stored else None
    ratio = campaign.results.get(winner) if winner else 1.0
    return {
        "key": task.key,
        "description": task.description,
        "calls": task.count,
        "share": total and campaign.weight / total,
        "default_ms": campaign.default_seconds * 1e3 or None,
        "speedup": 1 / ratio if ratio else None,
        "trials": campaign.new_trials,
        "failures": campaign.new_failures,
        "error": campaign.failure,
        "default_schedule": campaign.space.default.schedule,
        "schedule": winner.schedule if winner else None,
    }


def _lines(document: dict[str, Any]) -> list[str]:
    rows = [["kernel", "calls", "share", "default", "gain", "trials", "failed", "schedule"]]
    for row in document["kernels"]:
        rows.append(
            [
                row["description"],
                str(row["calls"]),
                f"{row['share']:.1%}",
                spell_time(row["default_ms"]) if row["default_ms"] else "not timed",
                f"{row['speedup']:.2f}x" if row["schedule"] and row["speedup"] else "",
                str(row["trials"]),
                str(row["failures"]),
                row["schedule"] or row["error"] or "default",
            ]
        )
    speedup = document["speedup"]
    if speedup is None:
        verdict = "no schedule beat its default"
    elif document["winners"]:
        verdict = f"the model runs {speedup:.2f}x as fast with {document['winners']} of its kernels tuned"
    else:
        verdict = f"the whole model was not clearly faster ({speedup:.2f}x), so it keeps its defaults"
    summary = f"{document['trials']} trials in {document['seconds']:.0f} s, kept in '{document['tuning']}'"
    return [*table(rows, "<>>>>>><"), "", f"{summary}: {verdict}"]
