import math
import time
from contextlib import closing

import pytest
from support.faulty_task import FAULTS, FaultyTask
from support.onnx_models import Const, op_model, random

from tilewright.frontend.sources import open_source
from tilewright.report.comparison import compare
from tilewright.runtime.model import Model
from tilewright.runtime.program import WEIGHTS_SLOT, Dispatch
from tilewright.settings import Settings
from tilewright.tune.local_workers import LocalWorkers
from tilewright.tune.measuring import repeated
from tilewright.tune.tasks import tasks_of
from tilewright.tune.workers import Job


@pytest.fixture(scope="module")
def task():
    model, _ = op_model("MatMul", random(9, 40), Const(random(40, 24)))
    return next(t for t in tasks_of(open_source(model).graph({}, {}), Settings(), {}) if t.kind == "contract")


def failures(workers, task, *faults, deadline=math.inf):
    job, candidates = Job(FaultyTask(task), model_bytes=4 << 20), [{"fault": FAULTS.index(f)} for f in faults]
    return {faults[index]: each.failure for index, each in workers.measure(job, candidates, deadline)}


def test_a_fault_costs_one_candidate(task):
    expected = {
        "raises": "ValueError: no such tile",
        "builder dies": "crashed",
        "runner dies": "crashed",
        "wrong": "wrong output",
        "idle": "wrong output",
        "none": None,
    }
    with closing(LocalWorkers()) as workers:
        assert failures(workers, task, *expected) == expected


@pytest.mark.one_in(2)
@pytest.mark.parametrize(("fault", "limit"), [("builder hangs", "build"), ("runner hangs", "measure")])
def test_a_hang_is_timed_out(task, fault, limit):
    with closing(LocalWorkers(**{f"{limit}_seconds": 0.5})) as workers:
        assert failures(workers, task, fault) == {fault: "timed out"}


def test_a_candidate_cut_off_by_the_deadline_is_not_blamed(task):
    with closing(LocalWorkers()) as workers:
        assert failures(workers, task, "none") == {"none": None}
        assert failures(workers, task, "runner hangs", deadline=time.monotonic() + 0.5) == {}
        assert failures(workers, task, "none") == {"none": None}


def test_each_cold_repetition_reads_its_own_weights(task):
    program = repeated(task.build({}), 3, cold=True)
    bindings = [b for each in program.commands if isinstance(each, Dispatch) for b in each.bindings]
    assert len({each.offset for each in bindings if each.slot == WEIGHTS_SLOT}) == 3
    assert compare(Model(program).run(task.inputs())[0], task.expected()[0]).matches
