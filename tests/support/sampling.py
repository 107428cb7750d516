"""Which cases of a sampled suite run. The sample moves with the commit, so that every case gets its turn."""

import os
import subprocess
import zlib
from pathlib import Path

import pytest


def commit_seed():
    try:
        head = subprocess.run(["git", "rev-parse", "HEAD"], cwd=Path(__file__).parent, capture_output=True)
    except OSError:
        return 0
    return 0 if head.returncode else int(head.stdout[:8], 16)


EVERYTHING = bool(os.environ.get("TILEWRIGHT_SLOW_TESTS"))
SEED = int(os.environ.get("TILEWRIGHT_SAMPLE") or commit_seed())
os.environ["TILEWRIGHT_SAMPLE"] = str(SEED)  # xdist's workers inherit it, even if HEAD moves meanwhile.

slow = pytest.mark.skipif(not EVERYTHING, reason="only in the long mode: set TILEWRIGHT_SLOW_TESTS=1")


def is_turn(number, one_in):
    """Of `one_in` successive seeds, exactly one picks it."""
    return EVERYTHING or (number + SEED) % one_in == 0


def is_picked(name, one_in):
    return is_turn(zlib.crc32(name.encode()), one_in)


def picked(cases, one_in, name=str):
    """Evenly, so some are picked if there are `one_in` or more. Hashes part those that differ regularly."""
    hashed = sorted(cases, key=lambda case: zlib.crc32(name(case).encode()))
    start = zlib.crc32(name(hashed[0]).encode())
    return [case for rank, case in enumerate(hashed, start) if is_turn(rank, one_in)]
