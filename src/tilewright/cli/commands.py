"""The table of commands, and what becomes of their errors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import typer
from typer.core import TyperGroup

from tilewright.base.errors import Error, printable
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
    def make_context(self, *arguments: Any, **options: Any) -> Any:
        with _explaining():  # `--help` is printed in here.
            return super().make_context(*arguments, **options)

    def invoke(self, ctx: Any) -> Any:
        with _explaining():
            return super().invoke(ctx)


@contextmanager
def _explaining() -> Iterator[None]:
    """Whatever the user can mend ends in one message, not in a traceback."""
    try:
        yield
        return
    except Error as error:
        reason = str(error)
    except OSError as error:
        reason = f"cannot use '{error.filename}': {error.strerror}" if error.filename else str(error)
    except MemoryError:
        reason = "there is not enough memory"
    except Exception as error:
        if isinstance(message := vars(error).get("message"), str):  # Typer's own errors quote arguments.
            vars(error)["message"] = "\n".join(map(printable, message.split("\n")))
        raise
    with suppress(OSError):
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
