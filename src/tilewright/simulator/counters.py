"""What a launch did, in the units of a GPU profiler: one count for each warp that takes part."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(slots=True)
class Counts:
    instructions: int = 0
    shared_accesses: int = 0
    bank_conflicts: int = 0
    """Passes through the 32 banks beyond those that an access of its width needs anyway."""
    global_requests: int = 0
    global_sectors: int = 0
    """Distinct 32-byte sectors, summed over requests."""

    def add(self, other: "Counts") -> None:
        self.instructions += other.instructions
        self.shared_accesses += other.shared_accesses
        self.bank_conflicts += other.bank_conflicts
        self.global_requests += other.global_requests
        self.global_sectors += other.global_sectors


@dataclass(slots=True)
class Counters(Counts):
    """The totals of a launch, and the share of each PTX line that ran (the first line is 1)."""

    by_line: dict[int, Counts] = field(default_factory=lambda: defaultdict(Counts))

    def within(self, lines: Iterable[int]) -> Counts:
        total = Counts()
        for line in lines:
            if line in self.by_line:
                total.add(self.by_line[line])
        return total
