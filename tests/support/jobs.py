"""Jobs for a compile's workers, which must be able to import them."""

import os
import time
from pathlib import Path


def process_number(parent):
    """In the parent it waits, so that a worker gets the other job."""
    while os.getpid() == parent and not Path("ran").exists():
        time.sleep(0.01)
    Path("ran").touch()
    return str(os.getpid()).encode()


def slow(seconds):
    time.sleep(seconds)
    return b""
