"""`tilewright profile`."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from tilewright.cli import options
from tilewright.cli.loading import open_model, prepare_call
from tilewright.cli.options import Option
from tilewright.cli.printing import report
from tilewright.files.atomic_file import replacing
from tilewright.overwriting import refuse_overwriting
from tilewright.report.profile import Row, measure_profile
from tilewright.report.sampling import check_seconds
from tilewright.report.text import spell_time, table

NODES_WIDTH = 50


def profile(
    path: options.SourceOrCompiled,
    how: options.Running,
    seconds: options.Seconds = 1.0,
    trace: Annotated[
        Path | None,
        Option("--trace", metavar="FILE.json", help="Also write one run as a trace for Perfetto."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show the time that each kernel takes, and the model nodes in it."""
    check_seconds(seconds)
    refuse_overwriting([trace], path, *how.files)
    model, inputs, seeded = prepare_call(open_model(path, how), path, how)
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
