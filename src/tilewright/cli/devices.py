"""`tilewright devices`."""

from dataclasses import asdict

from tilewright.cli import options
from tilewright.cli.printing import report
from tilewright.runtime.drivers import list_devices


def devices(as_json: options.Json = False) -> None:
    """List what can run here, and why each other device cannot."""
    found = list_devices()
    width = max(len(device.name) for device in found)
    lines = [
        f"{device.name:{width}}  {'available' if device.available else 'missing':9}  {device.detail}"
        for device in found
    ]
    report({"devices": list(map(asdict, found))}, lines, as_json)
