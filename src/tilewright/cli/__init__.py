"""The command line. A command is a function in a file of its own, and imports the compiler only to use it."""

import atexit
import gc
import sys
from collections.abc import Sequence

USER_ERROR = 2


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command and exits with its status. The imports take long enough for Ctrl-C to meet them."""
    try:
        from tilewright.cli.commands import run_command

        run_command(arguments)
    except BaseException as failure:
        if not _is_interrupt(failure):
            raise
        print("error: interrupted", file=sys.stderr)
        atexit.register(gc.freeze)  # Collecting a large model's IR would delay the exit by seconds.
        sys.exit(USER_ERROR)


def _is_interrupt(failure: BaseException | None) -> bool:
    """Typer turns it into a silent exit, and an extension module that is loading into an error."""
    while failure is not None and not isinstance(failure, KeyboardInterrupt):
        failure = failure.__cause__ or failure.__context__
    return failure is not None
