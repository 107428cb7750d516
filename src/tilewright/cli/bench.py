"""`tilewright bench`."""

from dataclasses import asdict
from typing import Annotated

from tilewright.cli import options
from tilewright.cli.loading import open_model, prepare_call
from tilewright.cli.options import Option
from tilewright.cli.printing import report
from tilewright.report.bench import benchmark
from tilewright.report.sampling import check_seconds
from tilewright.report.text import spell_bytes, spell_time
from tilewright.runtime.model import Model
from tilewright.runtime.repetition import check_count, repeat_dispatches
from tilewright.runtime.twm import is_compiled


def bench(
    path: options.SourceOrCompiled,
    how: options.Running,
    seconds: options.Seconds = 1.0,
    repeats: Annotated[
        int | None,
        Option(
            "--repeat-dispatches",
            metavar="N",
            help="Issue each dispatch N times, with a barrier after each, and divide the times by N.",
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Measure the latency and the memory of a call."""
    check_seconds(seconds)
    if repeats is not None:
        check_count(repeats)
    model, inputs, seeded = prepare_call(open_model(path, how), path, how)
    if repeats is not None:
        model = Model(repeat_dispatches(model.program, repeats), how.device, how.threads)
    result = benchmark(model, inputs, seconds, repeats or 1)

    repeated = f" (each issued {repeats} times; the times are divided by {repeats})" if repeats else ""
    lines = [
        f"latency      median {spell_time(result.median_ms)}, min {spell_time(result.min_ms)}, "
        f"p90 {spell_time(result.p90_ms)}, over {result.runs} runs",
        f"dispatches   {result.dispatches}{repeated}",
        f"peak memory  {spell_bytes(result.peak_memory_bytes)} for the process"
        f"{'' if is_compiled(path) else ', compiling included'}",
        f"buffers      weights {spell_bytes(result.weight_bytes)}, arena {spell_bytes(result.arena_bytes)}, "
        f"inputs {spell_bytes(result.input_bytes)}, outputs {spell_bytes(result.output_bytes)}",
    ]
    report({**asdict(result), "target": model.program.target, "seeded_inputs": seeded}, lines, as_json)
