"""A real Ray with two nodes, on loopback only."""

import os
import platform
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from importlib.util import find_spec
from random import Random
from types import SimpleNamespace

import pytest
from support.onnx_models import make_model, node, random

from tilewright import Error
from tilewright.frontend.sources import open_source
from tilewright.settings import Settings
from tilewright.targets import find_target
from tilewright.tune.cluster import connect
from tilewright.tune.space import Space
from tilewright.tune.tasks import tasks_of
from tilewright.tune.workers import Job

needs_ray = pytest.mark.skipif(find_spec("ray") is None, reason="needs Ray: pip install 'tilewright[ray]'")

HEAD = """
import sys, ray
from tilewright.tune.cluster import connect
workers = connect("local")
context = ray.get_runtime_context()
print(context.gcs_address, *ray._private.worker.global_worker.node.all_processes, flush=True)
sys.stdin.read()
workers.close()
"""
# As ray.cluster_utils adds a node: `ray start` joins only by an address that other machines can reach.
SECOND = """
import sys
from ray._private.node import Node
from ray._private.parameter import RayParams
parameters = RayParams(
    gcs_address=sys.argv[1], node_ip_address="127.0.0.1", num_cpus=1, resources={"TPU": 0},
    object_store_memory=10**8, node_manager_port=0, min_worker_port=0, max_worker_port=0,
    dashboard_agent_listen_port=None, include_log_monitor=False)
node = Node(parameters, head=False, spawn_reaper=False)
sys.stdin.read()
"""


def kill_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def soon():
    return time.monotonic() + 90


@pytest.fixture(scope="module")
def job():
    model = make_model([node("MatMul", "x w", "y")], {"x": random(37, 70)}, {"w": random(70, 53)})
    (task,) = tasks_of(open_source(model).graph({}, {}), Settings(), {})
    return Job(task)


@pytest.fixture(scope="module")
def candidates(job):
    space, generator = Space(job.task), Random(0)
    return [{}, *(space.sample(generator).knobs for _ in range(11))]


@pytest.fixture(scope="module")
def cluster():
    """The head is what `--ray local` starts. The folder is a short one because it holds sockets."""
    with ExitStack() as stack:
        environment = stack.enter_context(pytest.MonkeyPatch.context())
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        environment.setenv("RAY_TMPDIR", folder)
        environment.setenv("RAY_AUTH_MODE", "token")
        environment.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        command = [sys.executable, "-c", HEAD]
        head = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        address, *processes = head.stdout.readline().decode().split()
        assert address.startswith("127.0.0.1:")
        second = subprocess.Popen(
            [sys.executable, "-c", SECOND, address],
            env={**os.environ, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"},
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        stack.callback(second.communicate)
        stack.callback(kill_group, second)
        yield SimpleNamespace(address=address, processes=processes, second=second)


@needs_ray
def test_two_nodes_of_which_one_is_killed(cluster, job, candidates):
    import ray

    assert "raylet" in cluster.processes and "dashboard" not in cluster.processes
    with closing(connect(cluster.address)) as workers:
        limit = soon()
        while len(ray.nodes()) < 2:
            assert time.monotonic() < limit and cluster.second.poll() is None
            time.sleep(0.1)
        assert {record["NodeManagerAddress"] for record in ray.nodes()} == {"127.0.0.1"}
        both = workers.width

        alien = replace(job, task=replace(job.task, target_id="an abacus"))
        with pytest.raises(Error, match=r"no Ray node can measure for an abacus \(127\.0\.0\.1: it is "):
            list(workers.measure(alien, [{}], soon()))

        foreign = "cpu:neoverse-n1" if platform.machine() == "x86_64" else "cpu:x86-64-v3"
        task = replace(job.task, target=foreign, target_id=find_target(foreign).identity)
        with pytest.raises(Error, match="no Ray node can measure"):
            list(workers.measure(replace(job, task=task), [{}], soon()))

        while any(each.answer or each.failure for each in workers._nodes.values()):
            assert time.monotonic() < limit
            list(workers.measure(job, [{}], soon()))
        while "CPU" in ray.available_resources():  # Both nodes are reserved whole.
            assert time.monotonic() < limit
            time.sleep(0.1)
        assert list(workers.measure(job, candidates, time.monotonic())) == []

        while workers.width == both:  # An actor outlives its node by a moment.
            assert time.monotonic() < limit
            results = []
            for result in workers.measure(job, candidates, soon()):
                results.append(result)
                kill_group(cluster.second)
            assert sorted(index for index, _ in results) == list(range(len(candidates)))
            assert all(measured.failure is None and measured.seconds > 0 for _, measured in results)
        assert workers.width == both - 1
        assert "it was lost" in [each.failure for each in workers._nodes.values()]

    with closing(connect(cluster.address, build_seconds=0)) as workers:
        results = dict(workers.measure(job, candidates[:2], soon()))
        assert (results[0].failure, results[1].failure) == (None, "timed out")


@needs_ray
def test_a_wrong_address_is_refused_at_once():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(Error, match=r"cannot use Ray at '127\.0\.0\.1:.*refused"):
            connect(f"127.0.0.1:{deaf.getsockname()[1]}")
    with pytest.raises(Error, match="write HOST:PORT"):
        connect("127.0.0.1")


def test_an_empty_address():
    with pytest.raises(Error, match="needs an address"):
        connect(" ")


def test_without_ray(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(Error, match=r"pip install 'tilewright\[ray\]'"):
        connect("local")
