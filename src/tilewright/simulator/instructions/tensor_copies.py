"""TMA: copies of a box of a tensor into shared memory, and out of it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from tilewright.simulator import spaces, tensor_maps
from tilewright.simulator.batch import Launch
from tilewright.simulator.decoding import Instruction, Step, decodes, elements, integer
from tilewright.simulator.instructions.access import address_of
from tilewright.simulator.lanes import LaneFault
from tilewright.simulator.memory import Fault
from tilewright.simulator.roles.memory import OrderedMemory
from tilewright.simulator.roles.warpgroup import Warpgroup, in_warpgroup, of_lane
from tilewright.simulator.tensor_maps import MAP_ALIGNMENT, MAP_BYTES, ROW_BYTES, TiledMap


def map_at(launch: Launch, address: int) -> TiledMap:
    """At a generic address, among the parameters or in global memory."""
    if address % MAP_ALIGNMENT:
        raise Fault(f"misaligned tensor map at {address:#x}")
    offset = address - spaces.WINDOWS["param"]
    if 0 <= offset <= launch.parameters.size - MAP_BYTES:
        return tensor_maps.decode(launch.parameters[offset : offset + MAP_BYTES].tobytes())
    return tensor_maps.decode(launch.memory.view(address, MAP_BYTES).tobytes())


@contextmanager
def blamed_on(lane: int) -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        raise LaneFault(str(fault), lane, 0) from None


@decodes("cp.async.bulk")
def copy_tensor(instruction: Instruction) -> Step:
    instruction.needs("sm_90")
    kind = instruction.require("mbarrier::complete_tx::bytes", "bulk_group", "commit_group", "wait_group")
    return {"bulk_group": store, "commit_group": commit, "wait_group": wait}.get(kind, load)(instruction)


def box_of(instruction: Instruction, operand: str) -> Callable[[Warpgroup, int], tuple[TiledMap, list[int]]]:
    """`[map, {coordinates}]`, for one lane."""
    instruction.require("tensor")
    instruction.require("global")
    instruction.take("tile")
    rank = int(instruction.require("1d", "2d", "3d", "4d", "5d")[0])
    tensor, _, corner = operand.rstrip("]").partition(",")
    maps = address_of(instruction, f"{tensor}]", "")
    coordinates = [instruction.source(name, "s32") for name in elements(corner.strip(), rank)]
    return lambda group, lane: (
        map_at(group.launch, of_lane(maps(group), lane)),
        [of_lane(group.registers[slot].view(np.int32), lane) for slot in coordinates],
    )


def aligned(start: int, direction: str) -> int:
    if start % ROW_BYTES:
        raise Fault(f"misaligned tensor copy {direction} shared address {start}")
    return start


def load(instruction: Instruction) -> Step:
    """A multicast goes to the same box and the same mbarrier in each block of its mask."""
    space = instruction.require("shared::cluster", "shared::cta")
    is_multicast = space == "shared::cluster" and bool(instruction.take("multicast::cluster"))
    target, source, signal, *rest = instruction.expect(3 + is_multicast)
    targets, signals = (address_of(instruction, operand, "shared") for operand in (target, signal))
    boxes, masks = box_of(instruction, source), [instruction.source(each, "b16") for each in rest]

    def step(group: Warpgroup) -> None:
        for lane in group.each_lane():
            ranks = [group.block.rank]
            for slot in masks:
                mask = of_lane(group.registers[slot].view(np.uint16), lane)
                ranks = [rank for rank in range(16) if mask >> rank & 1]
            with blamed_on(lane):
                start, (tensor, corner) = aligned(of_lane(targets(group), lane), "to"), boxes(group, lane)
                box = tensor.read(group.launch.memory, corner)
            for block in [group.cluster.block(rank, lane) for rank in ranks]:
                mbarrier = block.mbarrier(of_lane(signals(group), lane), lane)
                memory = OrderedMemory(group.patterns, block.record, group.clocks)
                mbarrier.known_phase(group.clocks, np.array([lane]))
                memory.write_box(lane, start, box, mbarrier.actor, mbarrier.phase + 1)
                mbarrier.deliver(group.clocks, np.array([lane]), box.nbytes)
        group.cluster.signals += 1

    return in_warpgroup(step)


def store(instruction: Instruction) -> Step:
    instruction.require("shared::cta")
    target, source = instruction.expect(2)
    boxes, sources = box_of(instruction, target), address_of(instruction, source, "shared")

    def step(group: Warpgroup) -> None:
        for lane in group.each_lane():
            with blamed_on(lane):
                start, (tensor, corner) = aligned(of_lane(sources(group), lane), "from"), boxes(group, lane)
                box, chunks = group.shared.read_box(lane, start, tensor.box_bytes)
                tensor.write(group.launch.memory, corner, box)
            group.stores[lane].open.append(chunks)

    return in_warpgroup(step)


def commit(instruction: Instruction) -> Step:
    instruction.expect(0)

    def step(group: Warpgroup) -> None:
        for lane in group.each_lane():
            stores = group.stores[lane]
            stores.groups.append(stores.open)
            stores.open = []

    return in_warpgroup(step)


def wait(instruction: Instruction) -> Step:
    """Races in global memory are not tracked, so `.read` makes no difference."""
    instruction.take("read")
    left = integer(instruction.expect(1)[0])

    def step(group: Warpgroup) -> None:
        for lane in group.each_lane():
            groups = group.stores[lane].groups
            while len(groups) > left:
                for chunks in groups.popleft():
                    group.shared.release_box(lane, chunks)

    return in_warpgroup(step)
