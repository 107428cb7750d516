"""One of the processes that share the device tests. Each takes the next test that no other has claimed."""

import faulthandler
import hashlib
import json
import os
import sys
from pathlib import Path

import pytest
import selection
from device_tests import NONE_LEFT

from tilewright.runtime.drivers.cuda.device import CudaDevice


class Sharing:
    """A test is in the journal once when it starts and once when it ends, so a crash has a name."""

    def __init__(self, number, device, journal, claims, seconds, only):
        self.device, self.journal, self.claims = device, journal, Path(claims)
        self.seconds, self.only, self.entry = seconds, only, {}
        self.number, self.errors = number, os.dup(2)
        load, submit = CudaDevice.load, CudaDevice.submit

        def loading(own, binary, kernels):
            if own.name == device and binary.architecture == "sm_90a":
                self.entry["hopper"] = True
            return load(own, binary, kernels)

        def submitting(own, *arguments, **options):
            if own.name == device:
                self.entry["on_device"] = True
            return submit(own, *arguments, **options)

        CudaDevice.load, CudaDevice.submit = loading, submitting

    def write(self, entry):
        with open(self.journal, "ab", buffering=0) as file:
            file.write(json.dumps(entry).encode() + b"\n")

    def pytest_collectreport(self, report):
        if report.failed:
            outcome = "unimportable" if report.longreprtext.startswith("ImportError") else "failed"
            self.write({"test": report.nodeid, "outcome": outcome, "reason": report.longreprtext[-2000:]})

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        """Hopper's come first. The rest are mixed, so that a run that is cut short has some of each kind."""
        order = {}
        for item in items:
            words = selection.words_of(item.path, item.originalname)
            parameters = item.callspec.params if hasattr(item, "callspec") else {}
            if selection.is_chosen(words, parameters, self.device):
                named = selection.places_among(parameters)
                order[item] = not (named or words) & selection.OF_HOPPER, _digest(item)
        items[:] = [
            item for item in sorted(order, key=order.get) if not self.only or item.nodeid in self.only
        ]
        self.write({"collected": len(items)})

    def pytest_runtestloop(self, session):
        for item in session.items:
            try:
                (self.claims / _digest(item)).touch(exist_ok=False)
            except FileExistsError:
                continue
            self.write({"test": item.nodeid, "outcome": "started", "worker": self.number})
            self.entry = {"test": item.nodeid, "outcome": "passed"}
            # No signal handler runs while the driver waits for a kernel.
            faulthandler.dump_traceback_later(self.seconds, exit=True, file=self.errors)
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
            faulthandler.cancel_dump_traceback_later()
            self.write(self.entry)
            if "CUDA_ERROR" in self.entry.get("reason", ""):  # A fault spoils the GPU for this process.
                return True
        (self.claims / NONE_LEFT).touch()
        return True

    def pytest_runtest_logreport(self, report):
        if not report.passed and self.entry["outcome"] != "failed":
            self.entry |= {"outcome": report.outcome, "reason": report.longreprtext[-2000:]}


def _digest(item):
    return hashlib.sha256(item.nodeid.encode()).hexdigest()


if __name__ == "__main__":
    settings = json.loads(Path(sys.argv[1]).read_text())
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "-p", "no:faulthandler", "--disable-warnings"]
    options += settings.pop("arguments")
    sys.exit(pytest.main(options, plugins=[Sharing(int(sys.argv[2]), **settings)]))
