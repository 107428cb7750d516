"""A real task whose candidates go wrong on request. Workers import it from here."""

import os
import signal
import time
from dataclasses import dataclass, replace

import numpy as np

FAULTS = ("none", "raises", "builder dies", "builder hangs", "runner dies", "runner hangs", "wrong", "idle")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


class WhenLoaded:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@dataclass
class FaultyTask:
    task: object
    key = "faulty"
    sizes = property(lambda self: self.task.sizes)

    def inputs(self):
        return self.task.inputs()

    def expected(self):
        return self.task.expected()

    def build(self, knobs):
        program = self.task.build({})
        match FAULTS[knobs.get("fault", 0)]:
            case "raises":
                raise ValueError("no such tile")
            case "builder dies":
                die()
            case "builder hangs":
                time.sleep(100)
            case "runner dies":
                return WhenLoaded(die, ())
            case "runner hangs":
                return WhenLoaded(time.sleep, (100,))
            case "wrong":
                return replace(program, weights=np.roll(program.weights, 4))
            case "idle":
                return replace(program, commands=())
        return program
