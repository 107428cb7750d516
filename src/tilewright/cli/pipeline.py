"""`tilewright pipeline`."""

import re
from typing import Annotated

from tilewright.base.errors import Error
from tilewright.cli import options
from tilewright.cli.options import Option
from tilewright.cli.printing import report
from tilewright.files.atomic_file import replacing
from tilewright.report.pipeline_steps import pipeline_document
from tilewright.report.pipeline_svg import pipelines_svg
from tilewright.report.pipeline_text import pipeline_lines

MOST_STATEMENTS = 64


def pipeline(
    stage: Annotated[
        str, Option("--stage", metavar="0,0,1", help="By how many steps each statement is delayed.")
    ],
    order: Annotated[
        str | None,
        Option(
            "--order", metavar="0,1,2", help="Each statement's position in a step; by default as written."
        ),
    ] = None,
    names: Annotated[
        str | None, Option("--names", metavar="a,b,c", help="The statements' names; by default s0, s1, ...")
    ] = None,
    svg: options.Svg = None,
    as_json: options.Json = False,
) -> None:
    """Draw a software pipeline, in which step t runs iteration t - stage of each statement."""
    from tilewright.ir.dialects.tile import Placement
    from tilewright.kernels.pipelining.loops import Loop, Statement
    from tilewright.kernels.pipelining.plan import Plan

    stages = _numbers("--stage", stage)
    if len(stages) > MOST_STATEMENTS:
        raise Error(f"--stage lists {len(stages)} statements, but at most {MOST_STATEMENTS} can be drawn")
    positions = range(len(stages))
    orders = list(positions) if order is None else _numbers("--order", order)
    labels = [f"s{n}" for n in positions] if names is None else [name.strip() for name in names.split(",")]
    for option, given in (("--order", len(orders)), ("--names", len(labels))):
        if given != len(stages):
            raise Error(
                f"--stage has {len(stages)} entries, but {option} has {given}: give one for each statement"
            )
    if not all(labels):
        raise Error(f"--names {names!r} has an empty name")
    statements = tuple(Statement(Placement(*each)) for each in zip(labels, stages, orders, strict=True))
    loop = Plan(Loop("loop", None, statements)).description
    if svg:
        title = f"stage {','.join(map(str, stages))}, order {','.join(map(str, orders))}"
        with replacing(svg) as file:
            file.write(pipelines_svg({title: loop}).encode())
    report(pipeline_document(loop), pipeline_lines(loop), as_json)


def _numbers(option: str, text: str) -> list[int]:
    entries = text.strip().removeprefix("[").removesuffix("]").split(",")
    if not all(re.fullmatch(r"\s*-?[0-9]{1,9}\s*", entry) for entry in entries):
        raise Error(f"cannot read {option} {text!r}: write whole numbers with commas between, such as 0,0,1")
    return [int(entry) for entry in entries]
