"""`tilewright profile`."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from tilewright.cli import options
from tilewright.cli.inputs import gather_inputs
from tilewright.cli.loading import is_compiled, open_model, read_tuning
from tilewright.cli.options import Option
from tilewright.cli.overwriting import refuse_overwriting
from tilewright.cli.printing import report
from tilewright.cli.values import input_files
from tilewright.files.atomic_file import replacing
from tilewright.report.profile import Row, measure_profile
from tilewright.report.sampling import check_seconds
from tilewright.report.text import spell_time, table
from tilewright.runtime.model import specialized
from tilewright.settings import Settings

NODES_WIDTH = 50


def profile(
    path: options.SourceOrCompiled,
    values: options.Input = None,
    archive: options.Inputs = None,
    seconds: options.Seconds = 1.0,
    trace: Annotated[
        Path | None,
        Option("--trace", metavar="FILE.json", help="Also write one run as a trace for Perfetto."),
    ] = None,
    target: options.Target = None,
    shape: options.Shape = None,
    precision: options.Precision = None,
    tuning: options.Tuning = None,
    device: options.Device = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Show the time that each kernel takes, and the model nodes in it."""
    check_seconds(seconds)
    refuse_overwriting([trace], path, archive, tuning, *input_files(values))
    shapes = options.parse_shapes(shape)
    settings = Settings(shapes=shapes, precision=precision, device=device, tuning=read_tuning(path, tuning))
    model = open_model(path, target, settings, threads)
    inputs, seeded = gather_inputs(model.program, values, archive, shapes if is_compiled(path) else {})
    model = specialized(model, inputs)
    result = measure_profile(model, inputs, seconds)
    if trace:
        with replacing(trace) as file:
            file.write(json.dumps(result.trace()).encode())

    rows, runs = result.rows(), len(result.spans)
    total = sum(row.time_ms for row in rows)
    document = {
        "target": model.program.target,
        "seeded_inputs": seeded,
        "runs": runs,
        "total_ms": total,
        "kernels": list(map(asdict, rows)),
    }
    heading = ["kernel", "calls", "time", "share", "GFLOP/s", "GB/s", "model nodes"]
    footing = ["total", str(len(result.steps)), spell_time(total), "", "", "", f"(over {runs} runs)"]
    report(document, table([heading, *map(_cells, rows), footing], "<>>>>><"), as_json)


def _cells(row: Row) -> list[str]:
    rates = [f"{rate:.1f}" if rate else "-" for rate in (row.gflops_per_second, row.gb_per_second)]
    return [row.name, str(row.calls), spell_time(row.time_ms), f"{row.share:.1%}", *rates, _few(row.nodes)]


def _few(nodes: Sequence[str]) -> str:
    shown = 1
    while shown < len(nodes) and len(", ".join(nodes[: shown + 1])) <= NODES_WIDTH:
        shown += 1
    return ", ".join(nodes[:shown]) + (f" and {len(nodes) - shown} more" if shown < len(nodes) else "")
