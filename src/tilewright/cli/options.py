"""The arguments and options that commands share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from tilewright.base.errors import Error
from tilewright.cli.values import input_files
from tilewright.settings import Settings, Shapes
from tilewright.tune.database import read_winners


class Option:
    """Without flags, it is given by position."""

    def __init__(self, *flags: str, help: str, metavar: str | None = None) -> None:
        self.flags, self.help, self.metavar = flags, help, metavar


Source = Annotated[
    Path,
    Option(metavar="MODEL", help="An ONNX, StableHLO, .pt2 or .gguf file, or a Hugging Face folder or name."),
]
SourceOrCompiled = Annotated[
    Path,
    Option(
        metavar="MODEL",
        help="An ONNX, StableHLO, .pt2, .gguf or .twm file, or a Hugging Face folder or name.",
    ),
]
Target = Annotated[
    str | None,
    Option(
        "--target", metavar="TARGET", help="cpu (the default), cuda, rocm, vulkan, or such as cuda:sm_80."
    ),
]
Device = Annotated[
    str | None, Option("--device", metavar="DEVICE", help="Where to run; by default the target's own device.")
]
Precision = Annotated[
    str | None,
    Option(
        "--precision",
        metavar="TYPE",
        help="tf32, f16, bf16 or int8 for the operands of products; w8 or w4 for weights.",
    ),
]
Threads = Annotated[
    int | None, Option("--threads", metavar="N", help="CPU threads; by default all that may be used.")
]
State = Annotated[
    list[str] | None,
    Option("--state", metavar="OUTPUT=INPUT", help="What a session carries between calls. Repeatable."),
]
Seconds = Annotated[float, Option("--seconds", metavar="S", help="How long to measure, after a warm-up.")]
Svg = Annotated[Path | None, Option("--svg", metavar="FILE.svg", help="Draw pipeline timelines to a file.")]
Json = Annotated[bool, Option("--json", help="Print the report as one JSON document.")]


@dataclass(frozen=True)
class Compiling:
    """A command with a parameter of this type takes each field as an option."""

    target: Target = None
    shape: Annotated[
        list[str] | None,
        Option(
            "--shape",
            metavar="NAME=SIZE",
            help="Pin a symbol (length=128), bound it (length=1..512) or pin an input (ids=1x128). "
            "Repeatable.",
        ),
    ] = None
    precision: Precision = None
    tuning: Annotated[
        Path | None, Option("--tuning", metavar="DB", help="Use the schedules that `tilewright tune` found.")
    ] = None
    device: Device = None

    def settings(self, **others: Any) -> Settings:
        target, winners = "cpu" if self.target is None else self.target, read_winners(self.tuning)
        shapes = parse_shapes(self.shape)
        return Settings(target, shapes, self.precision, self.device, tuning=winners, **others)


@dataclass(frozen=True)
class Running(Compiling):
    threads: Threads = None
    values: Annotated[
        list[str] | None,
        Option(
            "--input",
            metavar="[NAME=]VALUE",
            help="@file.npy, 2x2xf32=1,2,3,4 or the splat 2x2xf32=1. Repeatable.",
        ),
    ] = None
    archive: Annotated[Path | None, Option("--inputs", metavar="FILE.npz", help="Inputs by name.")] = None

    @property
    def files(self) -> list[Path | None]:
        """Those that the command reads, beside the model."""
        return [self.archive, self.tuning, *input_files(self.values)]


_SIZE = r"\s*[0-9]{1,19}\s*"


def parse_shapes(texts: Sequence[str] | None) -> Shapes:
    """What `--shape` says, as the `shapes` of `tilewright.compile`."""
    shapes: dict[str, int | range | tuple[int, ...]] = {}
    for text in texts or ():
        name, _, sizes = text.rpartition("=")
        name, sizes = name.strip(), sizes.lower()
        if name in shapes:
            raise Error(f"--shape gives {name!r} twice")
        if name and re.fullmatch(rf"{_SIZE}(x{_SIZE})*", sizes):
            shapes[name] = tuple(map(int, sizes.split("x"))) if "x" in sizes else int(sizes)
        elif name and re.fullmatch(rf"{_SIZE}\.\.{_SIZE}", sizes):
            low, high = map(int, sizes.split(".."))
            if low > high:
                raise Error(f"--shape {text!r} is an empty range: put the smaller size first")
            shapes[name] = range(low, high + 1)
        else:
            raise Error(f"cannot read --shape {text!r}: write NAME=128, NAME=1..512 or NAME=1x128")
    return shapes


def parse_state(texts: Sequence[str] | None) -> dict[str, str]:
    pairs = [[name.strip() for name in text.split("=")] for text in texts or ()]
    if any(len(pair) != 2 for pair in pairs) or len({pair[0] for pair in pairs}) < len(pairs):
        raise Error(
            "cannot read --state: write OUTPUT=INPUT, such as 'present.*=past.*', once for each output"
        )
    return {output: input for output, input in pairs}
