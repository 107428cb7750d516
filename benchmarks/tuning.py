"""What the tuner gains on awkward kernels (`kernels`), and its search against a random one (`search`)."""

import argparse
import math
import tempfile
import time
from contextlib import closing
from pathlib import Path
from random import Random
from statistics import geometric_mean

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tilewright as tw
from tilewright.api import compile_source
from tilewright.frontend.sources import open_source
from tilewright.runtime.model import time_commands
from tilewright.settings import Settings
from tilewright.tune.budget import spend
from tilewright.tune.campaign import BATCH, Campaign
from tilewright.tune.database import Database
from tilewright.tune.local_workers import LocalWorkers
from tilewright.tune.search import EvolutionarySearch, RandomSearch
from tilewright.tune.space import Space
from tilewright.tune.tasks import tasks_of
from tilewright.tune.workers import Job

KERNELS = {
    "skinny 1x4096x1000": ("MatMul", (1, 4096), (4096, 1000), {}),
    "skinny 7x768x3072": ("MatMul", (7, 768), (768, 3072), {}),
    "narrow 4096x512x10": ("MatMul", (4096, 512), (512, 10), {}),
    "deep 33x8191x65": ("MatMul", (33, 8191), (8191, 65), {}),
    "ragged 197x383x769": ("MatMul", (197, 383), (383, 769), {}),
    "shallow 1025x17x1023": ("MatMul", (1025, 17), (17, 1023), {}),
    "batched 12x197x64x197": ("MatMul", (12, 197, 64), (12, 64, 197), {}),
    "batched 96x49x49x32": ("MatMul", (96, 49, 49), (96, 49, 32), {}),
    "conv 7x7/2 3>24 at 150": (
        "Conv",
        (1, 3, 150, 150),
        (24, 3, 7, 7),
        {"strides": (2, 2), "pads": (3,) * 4},
    ),
    "conv 3x3 72>88 at 19": ("Conv", (1, 72, 19, 19), (88, 72, 3, 3), {"pads": (1,) * 4}),
    "conv 1x7 160>192 at 17": ("Conv", (1, 160, 17, 17), (192, 160, 1, 7), {"pads": (0, 3, 0, 3)}),
    "conv 5x5 dilated 20>36 at 45": ("Conv", (1, 20, 45, 45), (36, 20, 5, 5), {"dilations": (2, 2)}),
}
"""Products are rows x depth x columns. The right operand is a weight, except in the batched ones."""
SEARCHED = ("ragged 197x383x769", "batched 96x49x49x32", "conv 1x7 160>192 at 17")


def make(name: str) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    op, left, right, attributes = KERNELS[name]
    random = np.random.default_rng(0)
    inputs = {"x": random.standard_normal(left, np.float32), "w": random.standard_normal(right, np.float32)}
    weights = [] if len(right) == 3 else [numpy_helper.from_array(inputs.pop("w"), "w")]
    declared = [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, x.shape) for n, x in inputs.items()]
    nodes = [helper.make_node(op, ["x", "w"], ["y"], **attributes)]
    graph = helper.make_graph(nodes, "kernel", declared, [onnx.ValueInfoProto(name="y")], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), inputs


def jobs_of(source: onnx.ModelProto) -> list[Job]:
    return [Job(task) for task in tasks_of(open_source(source).graph({}, {}), Settings(), {})]


def gain(source: onnx.ModelProto, inputs: dict, winners: dict, seconds: float) -> tuple[float, float]:
    """Over the default, and the default's seconds: two fresh compiles, called in alternation."""
    models = [tw.Model(compile_source(source, Settings(tuning=each))) for each in ({}, winners)]

    def run(model: tw.Model) -> float:
        return sum(each.spans[-1].end for each in time_commands(model, inputs).submissions) * 1e-9

    pairs, end = [], time.monotonic() + seconds
    while len(pairs) < 4 or time.monotonic() < end:
        step = -1 if len(pairs) % 2 else 1
        pairs.append([np.median([run(model) for _ in range(5)]) for model in models[::step]][::step])
    default, tuned = np.array(pairs).T
    return float(np.median(default / tuned)), float(np.median(default))


def kernels(workers: LocalWorkers, names: list[str], seconds: float) -> None:
    gains = []
    for name in names:
        (source, inputs), deadline = make(name), time.monotonic() + seconds
        with tempfile.TemporaryDirectory() as folder, Database(Path(folder) / "tuning.db") as database:
            campaigns = [Campaign(job, Space(job.task), database, workers) for job in jobs_of(source)]
            spend(campaigns, database, deadline)
        winners = {each.task.key: each.winner.knobs for each in campaigns if each.winner}
        measured, default = gain(source, inputs, winners, min(seconds / 10, 1.5))
        gains.append(measured)
        trials, failures = (sum(getattr(c, n) for c in campaigns) for n in ("new_trials", "new_failures"))
        print(f"{name}: {measured:.2f}x over {default * 1e6:.0f} us; {trials} trials, {failures} failed")
        for each in campaigns:
            if each.space.default.knobs:
                print(f"  default {each.space.default.schedule}")
                print(f"  winner  {each.winner.schedule if each.winner else 'the default'}", flush=True)
    print(f"geometric mean: {geometric_mean(gains):.3f}x")


def search(workers: LocalWorkers, names: list[str], trials: int, seeds: int, seconds: float) -> None:
    """A schedule is measured once for all searches, but a search sees only what it asked for.

    Each search's pick is then measured again, for longer, so that a lucky trial does not count.
    """
    searches = {"learned": EvolutionarySearch, "random": RandomSearch}
    scores: dict[str, list[float]] = {label: [] for label in searches}
    largest = [max(jobs_of(make(name)[0]), key=lambda job: job.task.flops) for name in names]
    spaces, known = [Space(job.task) for job in largest], [{} for _ in names]

    def ratios(number: int, candidates: list, rounds: int) -> dict:
        job, cache = Job(largest[number].task, rounds=rounds), known[number].setdefault(rounds, {})
        cache[spaces[number].default] = 1.0
        new = [each for each in candidates if each not in cache]
        for index, measured in workers.measure(job, [each.knobs for each in new], time.monotonic() + 600):
            cache[new[index]] = math.inf if measured.failure else measured.ratio
        return {each: cache[each] for each in candidates}

    end = time.monotonic() + seconds
    for seed in range(seeds):
        start = time.monotonic()
        for number, (name, space) in enumerate(zip(names, spaces, strict=True)):
            for label, kind in searches.items():
                searcher, results = kind(space, Random(seed)), {space.default: 1.0}
                while batch := searcher.propose(min(BATCH, trials + 1 - len(results)), results):
                    results |= ratios(number, batch, 3)
                pick = min(results, key=results.get)
                scores[label].append(1 / ratios(number, [pick], 31)[pick])
            figures = ", ".join(f"{label} {each[-1]:.3f}x" for label, each in scores.items())
            print(f"seed {seed}, {name}: {figures}", flush=True)
        if 2 * time.monotonic() - start > end:
            break
    learned, random = scores.values()
    ahead, behind = (int((sign * np.subtract(learned, random) > 0).sum()) for sign in (1, -1))
    print(
        f"{trials} trials, {seed + 1} seeds: learned {geometric_mean(learned):.3f}x, random "
        f"{geometric_mean(random):.3f}x; learned is ahead in {ahead} and behind in {behind} of {len(random)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=("kernels", "search"))
    parser.add_argument("--only", default="", help="The kernels whose names contain this.")
    parser.add_argument("--seconds", type=float, help="For each kernel (20), or for all searches (170).")
    parser.add_argument("--trials", type=int, default=32, help="Of each search.")
    parser.add_argument("--seeds", type=int, default=5, help="Fewer run if the time is up.")
    arguments = parser.parse_args()
    names = [name for name in KERNELS if arguments.only in name]
    with closing(LocalWorkers()) as workers:
        # Each worker imports this file when it starts, which the first kernel should not pay for.
        job = jobs_of(make(names[0])[0])[0]
        list(workers.measure(job, [Space(job.task).default.knobs] * workers.width, math.inf))
        if arguments.mode == "kernels":
            kernels(workers, names, arguments.seconds or 20)
        else:
            names = names if arguments.only else list(SEARCHED)
            search(workers, names, arguments.trials, arguments.seeds, arguments.seconds or 170)


if __name__ == "__main__":
    main()
