"""Workers on a Ray cluster.

One actor reserves all cores and GPUs of a node, and runs that machine's `LocalWorkers`. So a measurement
has its node alone, and a crash or a hang costs one candidate. A lost node's work goes to the others.
"""

import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tilewright.base.errors import Error
from tilewright.runtime.drivers import open_device
from tilewright.runtime.instance import Instance
from tilewright.targets import installed
from tilewright.tune.local_workers import MOST_BUILDERS, LocalWorkers
from tilewright.tune.ray_session import ray_session
from tilewright.tune.workers import Job, Knobs, Measurement

CLAIM_SECONDS = 60.0
"""How long to wait for nodes that other jobs hold, when there is no other."""
GRACE_SECONDS = 10.0
"""A node that stays silent this much longer than its own time-outs allow is taken for lost."""


class _Agent:
    """Runs on a node. Clocks differ between machines, so it is told the time left."""

    def __init__(self, build_seconds: float, measure_seconds: float) -> None:
        self._workers = LocalWorkers(build_seconds, measure_seconds)

    def objection(self, job: Job) -> str | None:
        """Why this machine's times would not hold for the job's target."""
        task = job.task
        try:
            target = installed(task.target, job.device)
            if (here := target.identity) == task.target_id:  # Its code may still not load.
                Instance(task.build({}), open_device(job.device or target.driver, job.threads))
        except Error as error:
            return str(error)
        return None if here == task.target_id else f"it is {here}"

    def measure(self, job: Job, candidates: list[Knobs], seconds: float) -> Iterator[tuple[int, Measurement]]:
        yield from self._workers.measure(job, candidates, time.monotonic() + seconds)


@dataclass(eq=False)
class _Node:
    address: str
    width: int
    agent: Any
    answer: Any
    """The pending answer to `objection`, until the node is accepted."""
    failure: str | None = None


@dataclass
class _Batch:
    node: _Node
    indices: list[int]
    due: float
    finished: set[int] = field(default_factory=set)


class RayWorkers:
    def __init__(self, address: str, build_seconds: float, measure_seconds: float) -> None:
        self._limits = (build_seconds, measure_seconds)
        self._nodes: dict[str, _Node] = {}
        self._target_id: str | None = None
        self._session = ExitStack()
        self._session.enter_context(ray_session(address))

    @property
    def width(self) -> int:
        unusable = {name for name, node in self._nodes.items() if node.failure}
        return max(1, sum(_width(record) for record in _live_nodes() if record["NodeID"] not in unusable))

    def measure(
        self, job: Job, candidates: Sequence[Knobs], deadline: float
    ) -> Iterator[tuple[int, Measurement]]:
        self._claim_nodes(job)
        waiting, batches = deque(range(len(candidates))), dict[Any, _Batch]()
        patience, last_work = sum(self._limits) + GRACE_SECONDS, time.monotonic()
        while (waiting or batches) and (now := time.monotonic()) < deadline:
            usable = [node for node in self._nodes.values() if not node.failure]
            claims = {node.answer: node for node in usable if node.answer}
            busy = {batch.node for batch in batches.values()}
            for node, indices in _deal(waiting, [n for n in usable if not n.answer and n not in busy]):
                stream = node.agent.measure.remote(job, [candidates[i] for i in indices], deadline - now)
                batches[stream] = _Batch(node, indices, now + patience * len(indices))
            if batches:
                last_work = now
            elif not claims or now > last_work + CLAIM_SECONDS:
                raise self._no_node(job)

            ready, _ = ray.wait([*batches, *claims], timeout=min(deadline - now, 1.0))
            for answer in claims.keys() & ready:
                _accept(claims[answer])
            for stream, batch in list(batches.items()):
                if stream in ready and (result := _next_result(stream, batch.node)):
                    index = batch.indices[result[0]]
                    batch.finished.add(index)
                    yield index, result[1]
                    continue
                if not ready and time.monotonic() > batch.due:
                    _dismiss(batch.node, "it stopped answering")
                if stream in ready or batch.node.failure:
                    del batches[stream]
                    waiting.extend(index for index in batch.indices if index not in batch.finished)

    def close(self) -> None:
        """Ray ends a job's actors when it disconnects, and their processes follow them."""
        self._nodes.clear()
        self._session.close()

    def _claim_nodes(self, job: Job) -> None:
        """Nodes that joined the cluster since the last call are taken too."""
        if job.task.target_id != self._target_id:
            for node in self._nodes.values():
                ray.kill(node.agent)
            self._nodes, self._target_id = {}, job.task.target_id
        for record in _live_nodes():
            if (name := record["NodeID"]) not in self._nodes:
                reservation = ray.remote(_Agent).options(
                    num_cpus=record["Resources"]["CPU"],
                    num_gpus=record["Resources"].get("GPU", 0),
                    scheduling_strategy=NodeAffinitySchedulingStrategy(name, soft=False),
                )
                agent: Any = reservation.remote(*self._limits)
                answer = agent.objection.remote(job)
                self._nodes[name] = _Node(record["NodeManagerAddress"], _width(record), agent, answer)

    def _no_node(self, job: Job) -> Error:
        reasons = sorted(
            {f"{node.address}: {node.failure or 'other jobs hold it'}" for node in self._nodes.values()}
        )
        return Error(
            f"no Ray node can measure for {job.task.target_id}"
            f" ({'; '.join(reasons) or 'none offers CPUs'}): add one that can, or leave out --ray"
        )


def _live_nodes() -> list[dict[str, Any]]:
    records: list[dict[str, Any]] = ray.nodes()  # type: ignore[no-untyped-call]
    return [record for record in records if record["Alive"] and record["Resources"].get("CPU")]


def _width(record: dict[str, Any]) -> int:
    return min(math.ceil(float(record["Resources"]["CPU"])), MOST_BUILDERS)


def _deal(waiting: deque[int], idle: Sequence[_Node]) -> Iterator[tuple[_Node, list[int]]]:
    """Even shares, of no more than a node builds at once."""
    for place, node in enumerate(idle):
        if share := min(node.width, math.ceil(len(waiting) / (len(idle) - place))):
            yield node, [waiting.popleft() for _ in range(share)]


def _accept(node: _Node) -> None:
    try:
        objection = ray.get(node.answer)
    except RayError as error:
        objection = _cause(error)
    node.answer = None
    if objection:
        _dismiss(node, objection)


def _next_result(stream: Any, node: _Node) -> tuple[int, Measurement] | None:
    """Nothing if the batch is over, or the node is lost."""
    try:
        result: tuple[int, Measurement] = ray.get(next(stream))
        return result
    except StopIteration:
        return None
    except RayError as error:
        _dismiss(node, _cause(error))
        return None


def _dismiss(node: _Node, failure: str) -> None:
    node.failure = failure
    ray.kill(node.agent)


def _cause(error: RayError) -> str:
    """An exception on the node, such as a missing package, is the last line of Ray's report."""
    if isinstance(error, RayTaskError) or getattr(error, "actor_init_failed", False):
        return str(error).strip().splitlines()[-1]
    return "it was lost"
