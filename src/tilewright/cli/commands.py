"""Read the command line by the signatures of the commands, and explain their errors."""

import inspect
import sys
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from itertools import islice
from typing import IO, Any, NoReturn, get_args, get_origin

from tilewright import __version__
from tilewright.base.errors import USER_ERROR, Error, printable
from tilewright.cli.printing import echo, note

COMMANDS = "compile run generate check bench profile explain pipeline tune export opt devices".split()  # noqa: SIM905
ABOUT = "Compile trained models into fused native kernels, and run them."


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        note(f"{self.format_usage()}Error: {printable(message)}")
        sys.exit(USER_ERROR)

    def print_help(self, file: IO[str] | None = None) -> None:  # type: ignore[override]
        echo(self.format_help(), end="")  # The inherited one hides a failure to write.


def _parameters(function: Callable[..., Any]) -> Iterable[inspect.Parameter]:
    """Each is annotated with an `options.Option`, or is a dataclass whose fields are."""
    return inspect.signature(function, eval_str=True).parameters.values()


def _call(function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
    return function(
        *(
            _call(each.annotation, values) if isinstance(each.annotation, type) else values[each.name]
            for each in _parameters(function)
        )
    )


def _declare(parser: ArgumentParser, function: Callable[..., Any]) -> None:
    for parameter in _parameters(function):
        if isinstance(parameter.annotation, type):
            _declare(parser, parameter.annotation)
            continue
        name = parameter.name
        annotation, option = get_args(parameter.annotation)
        kind, is_required = next(iter(get_args(annotation)), annotation), parameter.default is parameter.empty
        how: dict[str, Any] = {"type": kind, "metavar": option.metavar, "default": parameter.default}
        if kind is bool:
            how = {"action": "store_true"}
        elif get_origin(kind) is list:
            how |= {"type": str, "action": "append"}
        if option.flags:
            parser.add_argument(*option.flags, dest=name, required=is_required, help=option.help, **how)
        else:
            parser.add_argument(name, nargs=None if is_required else "?", help=option.help, **how)


def _joined(arguments: Sequence[str], parser: ArgumentParser) -> Iterator[str]:
    """As `--option=VALUE`, since `argparse` would take a value that starts with a dash for an option.

    The options go first: it would also miss an optional argument that one of them parts from the others.
    """
    yield arguments[0]
    rest, known, others = iter(arguments[1:]), parser._option_string_actions, []
    for each in rest:
        if each == "--":
            others += [each, *rest]
        elif each.startswith("--") and each.partition("=")[0] not in known:
            parser.error(f"there is no option {each}")
        elif each in known and known[each].nargs is None:
            if not (value := list(islice(rest, 1))):
                parser.error(f"argument {'/'.join(known[each].option_strings)}: expected one argument")
            yield f"{each}={value[0]}"
        elif each.partition("=")[0] in known:
            yield each
        else:
            others.append(each)
    yield from others


def run_command(arguments: Sequence[str]) -> None:
    """Whatever the user can mend ends in one message, not in a traceback."""
    parser = _Parser("tilewright", description=ABOUT, allow_abbrev=False)
    parser.add_argument("--version", action="store_true", default=SUPPRESS, help="show the version and exit")
    parsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in [name for name in arguments[:1] if name in COMMANDS] or COMMANDS:
        command = getattr(import_module(f"tilewright.cli.{name}"), name)
        about = command.__doc__
        _declare(own := parsers.add_parser(name, help=about, description=about, allow_abbrev=False), command)
        own.set_defaults(command=command)
    try:
        if not arguments:
            parser.exit(USER_ERROR, parser.format_help())
        if arguments[0] == "--version":
            echo(f"tilewright {__version__}")
            sys.exit(0)
        values = vars(
            parser.parse_args(list(_joined(arguments, own)) if arguments[0] in COMMANDS else arguments[:1])
        )
        _call(values["command"], values)
        sys.exit(0)
    except Error as error:
        reason = str(error)
    except OSError as error:
        reason = f"cannot use '{error.filename}': {error.strerror}" if error.filename else str(error)
    except MemoryError:
        reason = "there is not enough memory"
    with suppress(OSError):
        note(f"error: {reason}")
    sys.exit(USER_ERROR)
