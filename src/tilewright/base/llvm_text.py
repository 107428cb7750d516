"""Write LLVM IR as text, for kernels and the CPU's thread pool. llvmlite's builder is ten times slower."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count


class LlvmText:
    """A module. Instructions go to `lines`, and stack space to `locals`, until `define` ends the function."""

    def __init__(self) -> None:
        self.definitions: list[str] = []
        self.declarations: dict[str, str] = {}
        self.lines: list[str] = []
        self.locals: list[str] = []
        self.numbers = count()
        self.label = "entry"

    def text(self) -> str:
        return "\n".join([*self.declarations.values(), *self.definitions])

    def define(self, signature: str, last: str = "ret void") -> None:
        self.definitions += [f"define {signature} {{", "entry:", *self.locals, *self.lines, last, "}"]
        self.lines, self.locals, self.label = [], [], "entry"

    def assign(self, instruction: str) -> str:
        name = f"%v{next(self.numbers)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    @contextmanager
    def when(self, condition: object) -> Iterator[None]:
        """The condition prints as an `i1` with its type. None always holds."""
        if condition is None:
            yield
            return
        number = next(self.numbers)
        self.lines.append(f"br {condition}, label %then{number}, label %end{number}")
        self.start(f"then{number}")
        yield
        self.lines.append(f"br label %end{number}")
        self.start(f"end{number}")

    def declare(self, name: str, result: str, parameters: Sequence[str]) -> None:
        self.declarations[name] = f"declare {result} @{name}({', '.join(parameters)})"

    def data(self, name: str, contents: bytes) -> None:
        escaped = f"\\{contents.hex(' ')}".replace(" ", "\\")
        self.definitions.append(f'@{name} = constant [{len(contents)} x i8] c"{escaped}", align 16')
