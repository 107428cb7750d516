"""How fast this machine's cores read main memory."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from measure import PAUSE_SECONDS

from tilewright.runtime import memory

BYTES = 1 << 30


def read_bandwidth(threads: int) -> float:
    """In bytes a second: the best of several passes of NumPy's maximum over 1 GiB in huge pages."""
    data = memory.allocate(BYTES).view(np.int64)
    data[:] = 1
    time.sleep(PAUSE_SECONDS)
    best = 0.0
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(7):
            start = time.perf_counter()
            list(pool.map(np.max, np.array_split(data, threads)))
            best = max(best, BYTES / (time.perf_counter() - start))
    return best
