"""`tilewright opt`."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from tilewright.base.errors import COMPARISON_FAILED, Error, printable
from tilewright.cli.options import Option
from tilewright.cli.printing import echo, note

SEPARATOR = "// -----"


def opt(
    file: Annotated[str, Option(metavar="F.mlir", help="The IR to read; by default stdin.")] = "-",
    passes: Annotated[
        list[str] | None,
        Option("--passes", "-p", metavar="PASS,PASS", help="The passes to run; options as PASS{NAME=VALUE}."),
    ] = None,
    split: Annotated[
        bool, Option("--split-input-file", help=f"Treat the parts between '{SEPARATOR}' lines separately.")
    ] = False,
    verify_diagnostics: Annotated[
        bool,
        Option("--verify-diagnostics", help="Hold errors to the 'expected-error' comments, or print them."),
    ] = False,
    allow_unregistered: Annotated[
        bool, Option("--allow-unregistered-dialect", help="Accept unknown ops in the generic syntax.")
    ] = False,
) -> None:
    """Parse and verify IR, run passes on it, and print it."""
    from tilewright.cli.expected_errors import ANNOTATION, mismatches
    from tilewright.cli.passes import all_passes, read_pipeline, run_passes
    from tilewright.ir.dialects.parsing import Diagnostic, Source, make_context, parse
    from tilewright.ir.dialects.upstream_syntax import to_text

    all_passes()  # Their files may define primitives.
    pipeline = [stage for text in passes or () for stage in read_pipeline(text)]
    name, text = ("<stdin>" if file == "-" else file), _read(file)
    is_annotated = verify_diagnostics and ANNOTATION.search(text) is not None
    complaints: list[str] = []
    for number, (part, first_line) in enumerate(_parts(text) if split else [(text, 1)]):
        source, context, error = Source(name, part, first_line), make_context(allow_unregistered), None
        if number:
            echo(SEPARATOR)
        try:
            parsed = parse(source, context)
            run_passes(parsed, pipeline, context)
            echo(to_text(parsed.module))
        except Diagnostic as diagnostic:
            error = diagnostic
        if is_annotated:
            complaints += mismatches(source, error)
        elif error and verify_diagnostics:
            echo("\n".join(map(printable, f"{error.place}: error: {error.message}".split("\n"))))
        elif error:
            complaints.append(str(error))
    if complaints:
        report = "\nerror: ".join(complaints)
        if not is_annotated:
            raise Error(report)
        note(f"error: {report}")
        raise SystemExit(COMPARISON_FAILED)


def _read(file: str) -> str:
    """A byte that is not UTF-8 becomes U+FFFD, which the parser refuses, with its place, outside text."""
    data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    return re.sub(r"\r\n?", "\n", data.decode("utf-8-sig", errors="replace"))


def _parts(text: str) -> Iterator[tuple[str, int]]:
    line = 1
    for part in re.split(rf"^[ \t]*{SEPARATOR}[ \t]*$", text, flags=re.MULTILINE):
        yield part, line
        line += part.count("\n")
