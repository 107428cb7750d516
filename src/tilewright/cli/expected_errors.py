"""MLIR's `// expected-error {{message}}` annotations."""

import re
from dataclasses import dataclass

from tilewright.ir.dialects.parsing import Diagnostic, Source

ANNOTATION = re.compile(
    r"expected-(?P<kind>error|warning|remark|note)(?P<regex>-re)? *"
    r"(?:@(?P<where>[+-][0-9]{1,9}|above|below|unknown))? *\{\{(?P<text>.*)\}\} *$",
    re.MULTILINE,
)


@dataclass(frozen=True)
class _Expected:
    kind: str
    line: int | None
    pattern: re.Pattern[str]
    complaint: Diagnostic

    def matches(self, error: Diagnostic) -> bool:
        is_there = self.kind == "error" and self.line in (None, error.line)
        return is_there and self.pattern.search(error.message) is not None


def mismatches(source: Source, error: Diagnostic | None) -> list[str]:
    """What is wrong if reading and lowering `source` ended in `error`. It stops at its first one."""
    unmet = [_expected(source, match) for match in ANNOTATION.finditer(source.text)]
    if met := next((expected for expected in unmet if error and expected.matches(error)), None):
        unmet.remove(met)
    unexpected = [f"{error.place}: unexpected error: {error.message}"] if error and not met else []
    return unexpected + [str(expected.complaint) for expected in unmet]


def _expected(source: Source, match: re.Match[str]) -> _Expected:
    kind, where, text = match["kind"], match["where"] or "+0", match["text"]
    complaint = source.diagnostic(match.start(), f'expected {kind} "{text}" was not produced')
    line: int | None = None
    if where in ("above", "below"):
        lines, step = dict(enumerate(source.text.split("\n"), source.first_line)), (-1, 1)[where == "below"]
        line = complaint.line
        while ANNOTATION.search(lines.get(line, "")):
            line += step
    elif where != "unknown":
        line = complaint.line + int(where)
    parts = re.split(r"\{\{(.*?)\}\}", text) if match["regex"] else [text]
    try:
        pattern = re.compile("".join(f"(?:{p})" if n % 2 else re.escape(p) for n, p in enumerate(parts)))
    except re.error as error:
        raise source.diagnostic(match.start(), f"invalid regular expression: {error}") from None
    return _Expected(kind, line, pattern, complaint)
