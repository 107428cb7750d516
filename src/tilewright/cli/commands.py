"""The table of commands, and what becomes of their errors."""

from collections.abc import Sequence
from typing import Any

import typer
from typer.core import TyperGroup

from tilewright.base.errors import Error
from tilewright.cli import USER_ERROR
from tilewright.cli.bench import bench
from tilewright.cli.check import check
from tilewright.cli.compile import compile
from tilewright.cli.devices import devices
from tilewright.cli.explain import explain
from tilewright.cli.export import export
from tilewright.cli.opt import opt
from tilewright.cli.pipeline import pipeline
from tilewright.cli.printing import note
from tilewright.cli.profile import profile
from tilewright.cli.run import run
from tilewright.cli.tune import tune

COMMANDS = (compile, run, check, bench, profile, explain, pipeline, tune, export, opt, devices)


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """Whatever the user can mend ends in one message, not in a traceback."""
        try:
            return super().invoke(ctx)
        except Error as error:
            reason = str(error)
        except OSError as error:
            reason = f"cannot use '{error.filename}': {error.strerror}" if error.filename else str(error)
        except MemoryError:
            reason = "there is not enough memory"
        note(f"error: {reason}")
        raise typer.Exit(USER_ERROR)


def run_command(arguments: Sequence[str] | None) -> None:
    app = typer.Typer(
        cls=_Commands,
        help="Compile trained models into fused native kernels, and run them.",
        context_settings={"help_option_names": ["-h", "--help"]},
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for command in COMMANDS:
        app.command()(command)
    app(arguments, prog_name="tilewright")
