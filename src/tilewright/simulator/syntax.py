"""PTX text to kernels, variables and statements. Operands stay text until an instruction decodes them."""

import re
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from tilewright.base.errors import Error


class InvalidPtx(Error):
    """PTX that is wrong, or that the simulator does not cover."""

    def __init__(self, line: int, text: str, reason: str) -> None:
        super().__init__(f"PTX line {line}: {reason}: {' '.join(text.split())[:120]}")


class Statement(NamedTuple):
    """An instruction or a directive without its semicolon, a label with its colon, or a brace."""

    line: int
    text: str


@dataclass(frozen=True)
class Variable:
    name: str
    space: str
    type: str
    nbytes: int
    alignment: int
    extern: bool
    initialiser: str
    statement: Statement


@dataclass
class Entry:
    name: str
    parameters: list[Variable]
    directives: dict[str, tuple[int, ...]]
    variables: list[Variable]
    body: list[Statement]


@dataclass
class Source:
    version: tuple[int, int]
    target: str
    variables: list[Variable]
    entries: list[Entry]


COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
UNREADABLE = re.compile(r"[^\0-\x7f]|[0-9]{100}")
HEADER = re.compile(r"\s*\.version\s+(\d+)\.(\d+)\s+\.target\s+(sm_\d+[af]?)\s+\.address_size\s+64")
ENTRY = re.compile(r"(?:\.(?:visible|weak)\s+)?\.entry\s+([\w$%]+)\s*\(([^)]*)\)([^{]*)\{")
STATEMENT = re.compile(r"\s*(?:([{}]|[\w$]+:(?!:))|([^;]+);)")
VISIBLE = re.compile(r"\S")
VARIABLE = re.compile(
    r"(?:\.(?P<linkage>visible|extern|weak|common)\s+)?\.(?P<space>global|const|shared|local|param)\s+"
    r"(?:\.align\s+(?P<alignment>[1-9]\d*)\s+)?\.(?P<type>[busf](?:8|16|32|64))\s+"
    r"(?:\.ptr\s*(?:\.(?:global|const|shared|local)\s*)?(?:\.align\s+\d+\s+)?)?"
    r"(?P<name>[\w$%]+)\s*(?P<extents>(?:\[\d*\])*)\s*(?:=(?P<initialiser>.*))?",
    re.DOTALL,
)


def parse(ptx: str) -> Source:
    parser = Parser(COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), ptx))
    if odd := UNREADABLE.search(parser.text):
        raise InvalidPtx(parser.line(odd.start()), ascii(odd[0]), "not ASCII, or too long for a number")
    return parser.source()


def generation(target: str) -> int:
    """90 for `sm_90a`."""
    return int(target.removeprefix("sm_").rstrip("af"))


def parse_variable(statement: Statement) -> Variable:
    match = VARIABLE.fullmatch(statement.text.strip())
    if not match:
        raise InvalidPtx(*statement, "unknown declaration")
    size = int(match["type"][1:]) // 8
    count = prod(int(extent or 0) for extent in re.findall(r"\[(\d*)\]", match["extents"]))
    return Variable(
        match["name"],
        match["space"],
        match["type"],
        size * count,
        int(match["alignment"] or size),
        match["linkage"] == "extern",
        match["initialiser"] or "",
        statement,
    )


class Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0
        self._line, self._counted = 1, 0

    def line(self, position: int) -> int:
        self._line += self.text.count("\n", self._counted, position)
        self._counted = position
        return self._line

    def source(self) -> Source:
        header = HEADER.match(self.text)
        if not header:
            raise InvalidPtx(1, self.text, "expected .version, .target and .address_size 64")
        self.position = header.end()
        source = Source((int(header[1]), int(header[2])), header[3], [], [])
        while start := VISIBLE.search(self.text, self.position):
            if match := ENTRY.match(self.text, start.start()):
                source.entries.append(self.entry(match))
            else:
                source.variables.append(parse_variable(self.statement()))
        return source

    def statement(self) -> Statement:
        match = STATEMENT.match(self.text, self.position)
        if not match:
            raise InvalidPtx(self.line(self.position), self.text[self.position :], "the text ends too early")
        self.position = match.end()
        group = match.lastindex or 0
        return Statement(self.line(match.start(group)), match[group])

    def entry(self, match: re.Match[str]) -> Entry:
        line = self.line(match.start())
        parameters = [parse_variable(Statement(line, text)) for text in match[2].split(",") if text.strip()]
        entry = Entry(match[1], parameters, {}, [], [])
        for directive in match[3].split(".")[1:]:
            name, *numbers = directive.replace(",", " ").split() or [""]
            if name == "explicitcluster" and ".reqnctapercluster" in match[3]:
                continue
            if (
                name not in ("reqntid", "maxntid", "minnctapersm", "maxnreg", "reqnctapercluster")
                or not "".join(numbers).isdigit()
                or 0 in map(int, numbers)
            ):
                raise InvalidPtx(line, directive, "unknown directive")
            entry.directives[name] = (*map(int, numbers), 1, 1)[:3]
        self.position, depth = match.end(), 0
        while True:
            statement = self.statement()
            text = statement.text
            depth += (text == "{") - (text == "}")
            if depth < 0:
                return entry
            if text[0] != "." or text.startswith((".reg", ".branchtargets")):
                entry.body.append(statement)
            elif not text.startswith(".pragma"):
                entry.variables.append(parse_variable(statement))
