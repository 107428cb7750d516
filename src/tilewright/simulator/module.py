"""A loaded PTX module and the launch of its kernels."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tilewright.simulator.batch import Batch, Launch, Triple
from tilewright.simulator.control_flow import Program
from tilewright.simulator.counters import Counters
from tilewright.simulator.memory import Fault, GlobalMemory
from tilewright.simulator.operands import Scope, initial_bytes
from tilewright.simulator.roles.clocks import WARPGROUP
from tilewright.simulator.roles.warpgroup import Cluster
from tilewright.simulator.syntax import Entry, Variable, generation, parse

MAX_THREADS = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_CLUSTER = 8
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_SHARED_BYTES = 227 * 1024
SHARED_KIB = {75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227}
"""What a block can opt in to, by the code's target. On the others it is 99."""
REGISTER_FILE = 65536

LANES = 8192
"""Threads run at once: enough to hide NumPy's cost for each call, few enough to stay in cache."""


def registers_at_entry(entry: Entry) -> int | None:
    """Of each thread, in the units of 8 in which they are handed out."""
    directives = entry.directives
    if "maxnreg" in directives:
        return -(-directives["maxnreg"][0] // 8) * 8
    block = directives.get("reqntid") or directives.get("maxntid")
    if block is None or "minnctapersm" not in directives:
        return None
    return min(256, REGISTER_FILE // register_lanes(block) // directives["minnctapersm"][0] // 8 * 8)


def register_lanes(block: Sequence[int]) -> int:
    """The file has four parts, and the fullest has a warp of every warpgroup."""
    return -(-prod(block) // WARPGROUP) * WARPGROUP


class Kernel:
    def __init__(
        self,
        entry: Entry,
        target: str,
        shared: Sequence[Variable],
        addresses: dict[str, int],
        memory: GlobalMemory,
    ) -> None:
        self.name = entry.name
        self.parameter_sizes = tuple(parameter.nbytes for parameter in entry.parameters)
        self.required_block = entry.directives.get("reqntid")
        self.cluster = entry.directives.get("reqnctapercluster", (1, 1, 1))
        self.max_threads = min(MAX_THREADS, prod(entry.directives.get("maxntid", (MAX_THREADS,))))
        self._memory = memory
        self.waits = any(each.text == "griddepcontrol.wait" for each in entry.body)
        self._registers = registers_at_entry(entry)
        self._shared_limit = 1024 * SHARED_KIB.get(generation(target), 99)
        self._scope = Scope(entry, target, shared, addresses)
        self._program = Program(entry, self._scope)
        self.static_shared_bytes = self._scope.sizes["shared"]

    @property
    def loops(self) -> list[range]:
        """The PTX lines of each loop, from the target of a backward branch to that branch."""
        return self._program.loops()

    def launch(
        self, grid: Triple, block: Triple, shared_bytes: int, arguments: Sequence[bytes], count: bool = True
    ) -> Counters:
        """Runs to completion or raises `Fault`. Without `count`, the counters stay zero."""
        self.check_launch(grid, block, shared_bytes, arguments)
        scope = self._scope
        parameters = np.zeros(scope.sizes["param"], np.uint8)
        for offset, argument in zip(scope.parameter_offsets, arguments, strict=True):
            parameters[offset : offset + len(argument)] = np.frombuffer(argument, np.uint8)
        counters = Counters()
        launch = Launch(
            self.name,
            grid,
            block,
            self._memory,
            parameters,
            shared_bytes=scope.dynamic_shared_start + shared_bytes if shared_bytes else scope.sizes["shared"],
            shared_granule=scope.shared_granule,
            local_bytes=scope.sizes["local"],
            counts=counters.by_line if count else None,
            registers=self._registers,
        )
        blocks, threads = prod(grid), prod(block)
        if scope.has_roles:
            for index in range(0, blocks, self.cluster[0]):
                self._program.run_roles(Cluster(launch, range(index, index + self.cluster[0])))
        else:
            batches = -(-blocks // (LANES // threads))
            for index in range(batches):
                ids = range(blocks * index // batches, blocks * (index + 1) // batches)
                self._program.run(Batch(launch, ids, range(threads)))
        for counts in counters.by_line.values():
            counters.add(counts)
        return counters

    def check_launch(
        self, grid: Triple, block: Triple, shared_bytes: int, arguments: Sequence[bytes]
    ) -> None:
        sizes = tuple(len(argument) for argument in arguments)
        shared = self.static_shared_bytes + shared_bytes
        if not all(1 <= size <= limit for size, limit in zip(grid, MAX_GRID, strict=True)):
            problem = f"grid {grid} is empty or over the limit of {MAX_GRID}"
        elif not all(1 <= size <= limit for size, limit in zip(block, MAX_BLOCK, strict=True)):
            problem = f"block {block} is empty or over the limit of {MAX_BLOCK}"
        elif self.cluster[0] > MAX_CLUSTER or self.cluster[1:] != (1, 1):
            problem = f"cluster {self.cluster} is not a row of at most {MAX_CLUSTER} blocks"
        elif grid[0] % self.cluster[0]:
            problem = f"grid {grid} is not made of whole clusters of {self.cluster[0]}"
        elif prod(block) > self.max_threads:
            problem = f"block {block} is over the limit of {self.max_threads} threads"
        elif self.required_block not in (None, tuple(block)):
            problem = f"block {block} is not the {self.required_block} that .reqntid requires"
        elif shared_bytes < 0 or shared > self._shared_limit:
            problem = f"{shared} bytes of shared memory are outside the limit of {self._shared_limit}"
        elif (self._registers or 0) * register_lanes(block) > REGISTER_FILE:
            problem = f"block {block} with {self._registers} registers a thread is over the register file"
        elif sizes != self.parameter_sizes:
            problem = f"its parameters have {self.parameter_sizes} bytes, but the arguments have {sizes}"
        else:
            return
        raise Fault(f"cannot launch kernel '{self.name}': {problem}")


class Module:
    """Decodes every kernel at once, and raises `InvalidPtx` for a line that it does not understand."""

    def __init__(self, ptx: str, memory: GlobalMemory) -> None:
        source = parse(ptx)
        self.version: tuple[int, int] = source.version
        self.target: str = source.target
        self._memory = memory
        self._addresses: dict[str, int] = {}
        shared = [variable for variable in source.variables if variable.space == "shared"]
        try:
            for variable in source.variables:
                if variable.space != "shared":
                    address = self._addresses[variable.name] = memory.allocate(variable.nbytes)
                    memory.view(address, variable.nbytes)[:] = initial_bytes(variable)
            self.kernels: dict[str, Kernel] = {
                entry.name: Kernel(entry, self.target, shared, self._addresses, memory)
                for entry in source.entries
            }
        except BaseException:
            self.unload()
            raise

    def unload(self) -> None:
        """Frees the module's global and constant arrays."""
        while self._addresses:
            self._memory.free(self._addresses.popitem()[1])
