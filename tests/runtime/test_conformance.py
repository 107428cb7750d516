"""What every driver must do. A new driver adds its kernels to `BINARIES`, and must pass unchanged."""

import gc
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from support.rocm import hip_stand_in  # noqa: F401 (a fixture)
from support.runtime_kernels import BINARIES, KERNELS, N, slots

from tilewright.base.errors import Error
from tilewright.runtime.drivers import list_devices, open_device
from tilewright.runtime.hal import Sizes
from tilewright.runtime.program import Barrier, Copy, Dispatch, Fill, Reference


class Rig:
    def __init__(self, name):
        self.device = open_device(name)
        self.binary = BINARIES[name]()
        self.executable = self.device.load(self.binary, KERNELS)

    def record(self, *commands, **symbols):
        return self.device.record(self.executable, commands, Sizes(symbols))

    def upload(self, *arrays):
        return [self.device.upload(np.array(array)) for array in arrays]

    def run(self, commands, *arrays):
        """What each array holds after the commands."""
        table = self.upload(*arrays)
        self.device.submit(commands, table).wait()
        return [read(buffer, np.asarray(array).dtype) for buffer, array in zip(table, arrays, strict=True)]


def read(buffer, dtype=np.int64):
    array = np.empty(buffer.nbytes, np.uint8)
    buffer.download(array)
    return array.view(dtype)


def random(count, seed=0):
    return np.random.default_rng(seed).integers(-(2**40), 2**40, count)


@pytest.fixture(scope="module", params=list(BINARIES))
def rig(request):
    if request.param in [device.name for device in list_devices() if device.available]:
        return Rig(request.param)
    if request.param != "rocm":
        pytest.skip(f"this machine has no device {request.param}")
    request.getfixturevalue("hip_stand_in")
    return Rig(request.param)


@pytest.mark.parametrize("width", [1, 2, 4, 8])
@pytest.mark.parametrize("count", [0, 1, 7, 65, 65_536, 300_007])
def test_fill_writes_its_range_and_no_more(rig, width, count):
    before = np.full(count + 6, 0x55, f"<u{width}")
    fill = Fill(Reference(0, 3 * width), 0xF1E2D3C4B5A69788, width, N)
    (after,) = rig.run(rig.record(fill, n=count), before)
    before[3:-3] = 0xF1E2D3C4B5A69788 % 256**width
    np.testing.assert_array_equal(after, before)


def test_fill_takes_a_negative_pattern(rig):
    (after,) = rig.run(rig.record(Fill(Reference(0), -2, 2, 3)), np.zeros(4, np.int16))
    assert after.tolist() == [-2, -2, -2, 0]


@pytest.mark.parametrize("count", [0, 1, 13, 65_536, 1_000_003])
def test_copy_writes_its_range_and_no_more(rig, count):
    source, target = random(count + 1).astype(np.uint8), np.full(count + 9, 0x55, np.uint8)
    after = rig.run(rig.record(Copy(Reference(0, 1), Reference(1, 5), N), n=count), source, target)
    target[5:-4] = source[1:]
    np.testing.assert_array_equal(after[0], source)
    np.testing.assert_array_equal(after[1], target)


@pytest.mark.parametrize("count", [0, 1, 2, 3, 17, 1000, 100_003])
def test_each_workgroup_runs_once(rig, count):
    (after,) = rig.run(rig.record(Dispatch("count", slots(0), (), N), n=count), np.zeros(count + 1, np.int64))
    np.testing.assert_array_equal(after, [1] * count + [0])


def test_dispatch_gets_its_offsets_and_dims(rig):
    data = random(400)
    dispatch = Dispatch("reverse", (Reference(0, 64), Reference(0, 64 * N)), (N + 1, -(2**40)), N + 1)
    (after,) = rig.run(rig.record(dispatch, n=30), data)
    data[240:271] = data[8:39][::-1] - 2**40
    np.testing.assert_array_equal(after, data)


@pytest.mark.parametrize("count", [2, 37, 20_000])
def test_barriers_order_every_kind_of_command(rig, count):
    step = [
        *(Dispatch("reverse", slots(0, 1), (N, 1), N), Barrier()),
        *(Fill(Reference(0), 0, 8, N), Barrier()),
        *(Dispatch("reverse", slots(1, 2), (N, 2), N), Barrier()),
        *(Copy(Reference(2), Reference(0), 8 * N), Barrier()),
    ]
    data = random(count)
    after, _, _ = rig.run(rig.record(*step * 25, n=count), data, data, data)
    np.testing.assert_array_equal(after, data + 75)


def test_a_command_buffer_may_be_empty(rig):
    assert rig.run(rig.record()) == []
    assert rig.run(rig.record(Barrier(), Barrier())) == []


def test_a_command_buffer_is_reused_with_other_buffers_from_several_threads(rig):
    commands = rig.record(Dispatch("add", slots(0, 1, 2), (), 501))

    def check(seed):
        a, b = random(501, seed), random(501, seed + 100)
        np.testing.assert_array_equal(rig.run(commands, a, b, np.full(501, -1))[2], a + b)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(check, range(40)))


@pytest.mark.one_in(5)
def test_a_command_buffer_keeps_its_executable(rig):
    executable = rig.device.load(rig.binary, ["count"])
    commands = rig.device.record(executable, [Dispatch("count", slots(0), (), 2)], Sizes({}))
    del executable
    gc.collect()
    assert rig.run(commands, [5, 6])[0].tolist() == [6, 7]


def test_allocated_and_mirrored_buffers(rig):
    result = np.zeros(100, np.int64)
    table = [rig.device.allocate(800), rig.device.mirror(result)]
    commands = rig.record(Fill(Reference(0), 7, 8, 100), Barrier(), Copy(*slots(0, 1), 800))
    rig.device.submit(commands, table).wait()
    table[1].download(result)
    assert result.tolist() == [7] * 100
    assert rig.device.allocate(0).nbytes == 0


def test_submissions_run_in_order(rig):
    data = random(5001)
    table = rig.upload(data, data)
    commands = rig.record(Dispatch("reverse", slots(0, 1), (5001, 1), 5001))
    events = [rig.device.submit(commands, table[:: -1 if turn % 2 else 1]) for turn in range(10)]
    events[-1].wait()
    events[-1].wait()
    np.testing.assert_array_equal(read(table[0]), data + 10)


def test_a_timed_submission_gives_a_span_for_each_command(rig):
    work = [Fill(Reference(0), 0, 8, N), Barrier(), Dispatch("count", slots(0), (), N), Barrier()]
    commands, table = rig.record(*work, n=100_000), rig.upload(random(100_000))
    spans = rig.device.submit(commands, table, timed=True).wait()
    assert len(spans) == 4
    assert 0 <= spans[0].start < spans[0].end <= spans[2].start < spans[2].end
    assert all(earlier.start <= later.start for earlier, later in pairwise(spans))
    assert not rig.device.submit(commands, table).wait()


def test_a_failure_names_its_nodes_and_the_device_recovers(rig):
    commands = rig.record(
        Dispatch("count", slots(0), (), 10, nodes=("innocent",)),
        Barrier(),
        Dispatch("gather", slots(0, 1, 2), (10,), 1000, nodes=("embed", "scale")),
        Barrier(),
        Dispatch("count", slots(0), (), 10, nodes=("later",)),
    )
    table, indices = np.arange(10), np.arange(1000) % 10
    for place in (0, 999):
        bad = indices.copy()
        bad[place] = 10
        with pytest.raises(Error, match="index is out of range in nodes 'embed', 'scale':"):
            rig.run(commands, table, bad, bad)
        np.testing.assert_array_equal(rig.run(commands, table, indices, indices)[2], indices + 1)


@pytest.mark.parametrize("status", [7, -1])
def test_each_wait_raises_the_failure(rig, status):
    failed = rig.device.submit(rig.record(Dispatch("fail", (), (status,), 3)), [])
    for _ in range(2):
        with pytest.raises(Error, match=f"kernel 'fail' failed with status {status}"):
            failed.wait()


def test_an_impossible_allocation_is_an_error(rig):
    with pytest.raises(Error, match="cannot allocate"):
        rig.device.allocate(2**70)


def test_a_missing_kernel_is_an_error(rig):
    with pytest.raises(Error, match="absent"):
        rig.device.load(rig.binary, ["absent"])
