"""The command line. A command is a function in a file of its own, and imports the compiler only to use it."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from tilewright.base.errors import USER_ERROR
from tilewright.processes.collector import rare_collections
from tilewright.system import HOST


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command and exits with its status. The imports take long enough for Ctrl-C to meet them."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # The locale may lack a letter of a name.
            stream.reconfigure(encoding=HOST.stream_encoding, errors="backslashreplace")
    atexit.register(gc.freeze)  # Collecting a large model's IR would delay the exit by seconds.
    try:
        with rare_collections():
            from tilewright.cli.commands import run_command

            run_command(sys.argv[1:] if arguments is None else arguments)
    except BaseException as failure:
        if not _is_interrupt(failure):
            raise
        with suppress(OSError):
            print("error: interrupted", file=sys.stderr)
        sys.exit(USER_ERROR)
    finally:
        _drop_unwritten_output()


def _drop_unwritten_output() -> None:
    """Python would try it again at exit, complain a second time, and change the status."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _is_interrupt(failure: BaseException | None) -> bool:
    """An extension module that is loading turns it into an error."""
    while failure is not None and not isinstance(failure, KeyboardInterrupt):
        failure = failure.__cause__ or failure.__context__
    return failure is not None
