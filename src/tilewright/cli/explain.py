"""`tilewright explain`."""

from tilewright.cli import options
from tilewright.cli.inputs import pinned_symbols
from tilewright.cli.loading import check_target, compile_source, is_compiled
from tilewright.cli.printing import report
from tilewright.report.explain import explanation, explanation_lines
from tilewright.runtime import twm
from tilewright.runtime.model import Model


def explain(
    path: options.SourceOrCompiled,
    target: options.Target = None,
    shape: options.Shape = None,
    device: options.Device = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Show a model's signature, fusions, layouts, schedules and memory plan, without running it."""
    shapes = options.parse_shapes(shape)
    if is_compiled(path):
        program = twm.load(path)  # Its code need not be able to run here.
        check_target(path, program, target)
        pins = pinned_symbols(program, shapes)
    else:
        program, pins = compile_source(path, target, shapes), {}
    document = explanation(Model(program, device, threads).program, pins)
    report(document, explanation_lines(document), as_json)
