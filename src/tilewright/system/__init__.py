"""What differs between operating systems. `HOST` is the one that this process runs on."""

import sys

from tilewright.system.interface import System

if sys.platform == "win32":
    from tilewright.system.windows import Windows as _Host
elif sys.platform == "darwin":
    from tilewright.system.macos import MacOS as _Host
else:
    from tilewright.system.linux import Linux as _Host

HOST: System = _Host()
