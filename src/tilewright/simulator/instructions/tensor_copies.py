"""TMA: copies of a box of a tensor into shared memory."""

import numpy as np

from tilewright.simulator import spaces, tensor_maps
from tilewright.simulator.batch import Launch
from tilewright.simulator.decoding import Instruction, Step, decodes, elements
from tilewright.simulator.instructions.access import address_of
from tilewright.simulator.lanes import LaneFault
from tilewright.simulator.memory import Fault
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


@decodes("cp.async.bulk")
def copy_tensor(instruction: Instruction) -> Step:
    instruction.needs("sm_90")
    for modifier in ("tensor", "global", "mbarrier::complete_tx::bytes"):
        instruction.require(modifier)
    instruction.require("shared::cluster", "shared::cta")
    instruction.take("tile")
    rank = int(instruction.require("1d", "2d", "3d", "4d", "5d")[0])
    target, source, signal = instruction.expect(3)
    tensor, _, corner = source.rstrip("]").partition(",")
    targets, signals = (address_of(instruction, operand, "shared") for operand in (target, signal))
    maps = address_of(instruction, f"{tensor}]", "")
    coordinates = [instruction.source(name, "s32") for name in elements(corner.strip(), rank)]

    def step(group: Warpgroup) -> None:
        for lane in group.each_lane():
            start = of_lane(targets(group), lane)
            mbarrier = group.mbarrier(of_lane(signals(group), lane), lane)
            mbarrier.known_phase(group.clocks, np.array([lane]))
            if start % ROW_BYTES:
                raise LaneFault(f"misaligned tensor copy to shared address {start}", lane, 0)
            at = [of_lane(group.registers[slot].view(np.int32), lane) for slot in coordinates]
            try:
                box = map_at(group.launch, of_lane(maps(group), lane)).read(group.launch.memory, at)
            except Fault as fault:
                raise LaneFault(str(fault), lane, 0) from None
            group.shared.write_box(lane, start, box, mbarrier.actor, mbarrier.phase + 1)
            mbarrier.deliver(box.nbytes)
        group.block.signals += 1

    return in_warpgroup(step)
