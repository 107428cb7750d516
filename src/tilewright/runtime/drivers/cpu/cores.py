"""How many threads this process can keep busy."""

import math
import os
from pathlib import Path

from tilewright.base.control_groups import ROOT, cpu_limits


def usable_cores(root: Path = ROOT) -> int:
    """The CPUs of the affinity mask, or fewer if a control group grants less time than that."""
    # Round down: threads that spin past the quota would get the whole process throttled.
    return max(1, math.floor(min([len(os.sched_getaffinity(0)), *cpu_limits(root)])))
