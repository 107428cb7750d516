"""Barriers, mbarriers and fences."""

from collections import defaultdict
from math import prod

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.simulator.batch import Batch
from tilewright.simulator.decoding import Instruction, Step, decodes, elementwise, integer
from tilewright.simulator.instructions.access import WORD, address_of
from tilewright.simulator.instructions.warps import check_whole_warps
from tilewright.simulator.lanes import WARP, LaneFault, refuse
from tilewright.simulator.operands import Unsupported
from tilewright.simulator.roles.barriers import Blocked, Mbarrier, Meeting, first_of
from tilewright.simulator.roles.clocks import MAX_MBARRIERS
from tilewright.simulator.roles.warpgroup import RANK_SHIFT, Warpgroup, in_warpgroup, of_lane
from tilewright.simulator.shared_memory import LockStepMemory
from tilewright.simulator.shared_patterns import Pattern

NAMED_BARRIERS = 16
MBARRIER_BYTES = 8
TRUE = np.ones((1, 1), bool)


@decodes("bar", "barrier")
def barrier(instruction: Instruction) -> Step:
    instruction.take("aligned")
    if instruction.name == "barrier" and instruction.take("cluster"):
        return cluster_barrier(instruction)
    instruction.take("cta")
    if instruction.scope.has_roles:
        return warp_barrier(instruction) if instruction.take("warp") else named_barrier(instruction)
    instruction.require("sync")
    integer(instruction.expect(1)[0])

    def step(batch: Batch) -> None:
        blocks = None
        if batch.mask is not None:
            blocks = np.atleast_2d(batch.mask.any(axis=0))
            refuse(
                blocks & ~batch.mask, "this thread does not reach a barrier that others of its block wait at"
            )
        assert isinstance(batch.shared, LockStepMemory)
        batch.shared.barrier(blocks)

    return step


def warp_barrier(instruction: Instruction) -> Step:
    instruction.require("sync")
    if integer(instruction.expect(1)[0]) % 2**WARP != 2**WARP - 1:
        raise Unsupported("the member mask must be the whole warp")

    def step(group: Warpgroup) -> None:
        check_whole_warps(group)
        for lanes in np.reshape(group.each_lane(), (-1, WARP)):
            group.clocks.acquire(lanes, group.clocks.release(lanes))

    return in_warpgroup(step)


def named_barrier(instruction: Instruction) -> Step:
    waits = instruction.blocks = instruction.require("sync", "arrive") == "sync"
    operands = instruction.expect(1 if waits and len(instruction.operands) == 1 else 2)
    slots = [instruction.source(operand, "u32") for operand in operands]

    def arrive(group: Warpgroup) -> Meeting:
        check_whole_warps(group)
        block, lanes, everybody = group.block, group.lanes(), prod(group.launch.block)
        number, *count = (group.common(group.registers[s].view(WORD), lanes, "their barrier") for s in slots)
        threads, lane = count[0] if count else everybody, first_of(lanes)
        if number >= NAMED_BARRIERS or threads % WARP or not 0 < threads <= everybody:
            raise LaneFault(f"there is no barrier {number} of {threads} threads", lane, 0)
        clock = group.clocks.release(lanes)
        meeting = block.meetings.setdefault(number, Meeting(number, threads, clock))
        np.maximum(meeting.clock, clock, out=meeting.clock)
        meeting.arrived += group.threads if lanes is None else len(lanes)
        if meeting.threads != threads or meeting.arrived > threads:
            message = f"barrier {number} is for {meeting.threads} threads"
            raise LaneFault(f"{message}, but {meeting.arrived} come, the last for {threads}", lane, 0)
        if meeting.arrived == threads:
            del block.meetings[number]
        group.cluster.signals += 1
        return meeting

    def step(group: Warpgroup) -> None:
        meeting, group.meeting = group.meeting or arrive(group), None
        if not waits:
            return
        if meeting.arrived < meeting.threads:
            group.meeting = meeting
            message = f"waits at barrier {meeting.number}, which {meeting.arrived} of {meeting.threads} reach"
            raise Blocked(message, first_of(group.lanes()), 0)
        group.clocks.acquire(group.lanes(), meeting.clock)

    return in_warpgroup(step)


def cluster_barrier(instruction: Instruction) -> Step:
    instruction.needs("sm_90")
    instruction.expect(0)
    waits = instruction.blocks = instruction.require("arrive", "wait") == "wait"
    instruction.take("acquire" if waits else "release")

    def step(group: Warpgroup) -> None:
        cluster, meeting = group.cluster, group.cluster_meeting
        if group.mask is not None:
            raise LaneFault(
                "only part of a warpgroup reaches the cluster's barrier", first_of(group.lanes()), 0
            )
        if (meeting is not None) != waits:
            raise LaneFault("arrivals at the cluster's barrier and waits for it must alternate", 0, 0)
        if meeting is None:
            threads, clock = cluster.actors.threads * len(cluster.blocks), group.clocks.release(None)
            meeting = group.cluster_meeting = cluster.meeting or Meeting(0, threads, clock)
            np.maximum(meeting.clock, clock, out=meeting.clock)
            meeting.arrived += group.threads
            cluster.meeting = meeting if meeting.arrived < threads else None
            cluster.signals += 1
        elif meeting.arrived < meeting.threads:
            raise Blocked(
                f"waits at the cluster's barrier, which {meeting.arrived} of {meeting.threads} reach", 0, 0
            )
        else:
            group.clocks.acquire(None, meeting.clock)
            group.cluster_meeting = None

    return in_warpgroup(step)


@decodes("mapa", types=("u32",))
def map_address(instruction: Instruction) -> Step:
    instruction.needs("sm_90")
    instruction.require("shared::cluster")

    def in_block(address: Array, rank: Array) -> Array:
        mapped: Array = address & (1 << RANK_SHIFT) - 1 | np.minimum(rank, 127) + 1 << RANK_SHIFT
        return mapped

    return elementwise(instruction, in_block, "u32", "u32", "u32")


@decodes("griddepcontrol")
def control_dependents(instruction: Instruction) -> Step:
    """Kernels run one after another."""
    instruction.needs("sm_90")
    instruction.expect(0)
    instruction.require("wait", "launch_dependents")
    return lambda batch: None


@decodes("fence")
def fence(instruction: Instruction) -> Step:
    instruction.needs("sm_90")
    instruction.expect(0)
    if instruction.take("mbarrier_init"):  # A barrier that releases must follow, and that is enough.
        instruction.require("release")
        instruction.require("cluster")
        return lambda batch: None
    instruction.require("proxy")
    instruction.require("async")
    instruction.take("shared::cta", "shared::cluster")
    return in_warpgroup(lambda group: group.clocks.fence_proxy(group.lanes()))


@decodes("mbarrier", types=("b64",))
def mbarrier(instruction: Instruction) -> Step:
    if "arrive" not in instruction.modifiers:
        instruction.require("shared", "shared::cta")
    instruction.scope.shared_granule = min(instruction.scope.shared_granule, MBARRIER_BYTES)
    actions = {"init": initialise, "inval": invalidate, "arrive": arrive_at, "try_wait": wait_for}
    return actions[instruction.require(*actions)](instruction)


def storage(group: Warpgroup, address: int, lane: int) -> Pattern:
    only = np.arange(group.threads)[:, None] == lane
    return group.patterns.find(np.full((1, 1), address, np.uint64), only, MBARRIER_BYTES)


def initialise(instruction: Instruction) -> Step:
    location, operand = instruction.expect(2)
    addresses, counts = address_of(instruction, location, "shared"), instruction.source(operand, "u32")

    def step(group: Warpgroup) -> None:
        actors = group.cluster.actors
        for lane in group.each_lane():
            address, count = (
                of_lane(addresses(group), lane),
                of_lane(group.registers[counts].view(WORD), lane),
            )
            if len(actors.mbarrier_addresses) == MAX_MBARRIERS * actors.blocks:
                raise LaneFault(f"the simulator lets a block set up {MAX_MBARRIERS} mbarriers", lane, 0)
            group.shared.reserve(storage(group, address, lane))
            actor = actors.first_mbarrier + len(actors.mbarrier_addresses)
            actors.mbarrier_addresses.append(address)
            group.block.mbarriers[address] = Mbarrier(address, count, actor, group.clocks, lane)

    return in_warpgroup(step)


def invalidate(instruction: Instruction) -> Step:
    addresses = address_of(instruction, instruction.expect(1)[0], "shared")

    def step(group: Warpgroup) -> None:
        for lane in group.each_lane():
            address = of_lane(addresses(group), lane)
            group.block.mbarrier(address, lane).check_idle()
            group.shared.vacate(storage(group, address, lane))
            del group.block.mbarriers[address]

    return in_warpgroup(step)


def arrive_at(instruction: Instruction) -> Step:
    instruction.take("release")
    instruction.take("cta")
    if is_remote := instruction.require("shared", "shared::cta", "shared::cluster") == "shared::cluster":
        instruction.needs("sm_90")
    if expects := instruction.take("expect_tx"):
        instruction.needs("sm_90")
    sink, location, *rest = instruction.expect(3 if expects or len(instruction.operands) == 3 else 2)
    if sink != "_":
        raise Unsupported("the state must go to the sink _")
    addresses = address_of(instruction, location, "shared")
    amounts = instruction.source(rest[0] if rest else "1", "u32")

    def step(group: Warpgroup) -> None:
        by_address, given = defaultdict(list), addresses(group)
        for lane in group.each_lane():
            by_address[of_lane(given, lane)].append(lane)
        for address, members in by_address.items():
            lanes, first = np.array(members), members[0]
            block, address = group.owner(address, first) if is_remote else (group.block, address)
            if block is not group.block:
                block.visits[lanes + group.clocks.threads.start + 1] = group.clocks.time
            total = len(lanes) * group.common(group.registers[amounts].view(WORD), lanes, "their count")
            counts = (len(lanes), total) if expects else (total, 0)
            block.mbarrier(address, first).arrive(group.clocks, lanes, *counts)
        group.cluster.signals += 1

    return in_warpgroup(step)


def wait_for(instruction: Instruction) -> Step:
    """PTX lets the wait time out and give false. This one never does."""
    instruction.needs("sm_90")
    instruction.require("parity")
    instruction.take("acquire")
    instruction.take("cta")
    instruction.blocks = True
    result, location, operand, *_ = instruction.expect(4 if len(instruction.operands) == 4 else 3)
    addresses, parity = address_of(instruction, location, "shared"), instruction.source(operand, "u32")
    passed = instruction.target(result, "pred")

    def step(group: Warpgroup) -> None:
        lanes = group.lanes()
        address = group.common(addresses(group), lanes, "their mbarrier")
        target = group.block.mbarrier(address, first_of(lanes))
        target.wait(group.clocks, lanes, group.common(group.registers[parity].view(WORD), lanes, "parity"))
        group.write(passed, TRUE)

    return in_warpgroup(step)
