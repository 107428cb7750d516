"""`tilewright explain`."""

from tilewright.api import compile_source
from tilewright.base.errors import Error
from tilewright.cli import options
from tilewright.cli.inputs import pinned_symbols
from tilewright.cli.loading import check_compiled
from tilewright.cli.printing import report
from tilewright.files.atomic_file import replacing
from tilewright.overwriting import refuse_overwriting
from tilewright.report.explain import explanation, explanation_lines, pipelined_loops
from tilewright.report.pipeline_svg import pipelines_svg
from tilewright.runtime import twm
from tilewright.runtime.model import Model


def explain(
    path: options.SourceOrCompiled,
    how: options.Compiling,
    threads: options.Threads = None,
    svg: options.Svg = None,
    as_json: options.Json = False,
) -> None:
    """Show a model's signature, fusions, layouts, schedules, memory and pipelines, without running it."""
    refuse_overwriting([svg], path, how.tuning)
    if twm.is_compiled(path):
        program = twm.load(path)  # Its code need not be able to run here.
        check_compiled(path, program, how)
        pins = pinned_symbols(program, options.parse_shapes(how.shape))
    else:
        program, pins = compile_source(path, how.settings()), {}
    document = explanation(Model(program, how.device, threads).program, pins)
    loops = pipelined_loops(program)
    if svg:
        if not loops:
            raise Error(f"--svg has nothing to draw: for {program.target}, no kernel has a pipelined loop")
        with replacing(svg) as file:
            file.write(pipelines_svg(loops).encode())
    report(document, explanation_lines(document, loops), as_json)
