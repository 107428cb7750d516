"""Which cases of a sampled suite run. The sample moves with the commit, so that every case gets its turn."""

import os
import subprocess
import zlib
from pathlib import Path


def commit_seed():
    try:
        head = subprocess.run(["git", "rev-parse", "HEAD"], cwd=Path(__file__).parent, capture_output=True)
    except OSError:
        return 0
    return 0 if head.returncode else int(head.stdout[:8], 16)


EVERYTHING = bool(os.environ.get("TILEWRIGHT_SLOW_TESTS"))
SEED = int(os.environ.get("TILEWRIGHT_SAMPLE") or commit_seed())
os.environ["TILEWRIGHT_SAMPLE"] = str(SEED)  # xdist's workers inherit it, even if HEAD moves meanwhile.


def is_turn(number, one_in):
    """Of `one_in` successive seeds, exactly one picks it."""
    return EVERYTHING or (number + SEED) % one_in == 0


def is_picked(name, one_in):
    return is_turn(zlib.crc32(name.encode()), one_in)
