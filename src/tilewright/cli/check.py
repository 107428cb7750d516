"""`tilewright check`."""

import math
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from tilewright.base.errors import COMPARISON_FAILED, Error
from tilewright.cli import options
from tilewright.cli.inputs import gather_inputs
from tilewright.cli.loading import refuse_compiled
from tilewright.cli.options import Option
from tilewright.cli.printing import listed, report
from tilewright.report.comparison import compare, compare_each

if TYPE_CHECKING:
    from tilewright.checking.kernels import Judge
    from tilewright.checking.model import Cost, Verdict

LISTED_LAYERS, LISTED_NODES = 10, 3


def check(
    source: options.Source,
    how: options.Running,
    rtol: Annotated[
        float | None, Option("--rtol", metavar="R", help="Judge each element: it may differ by R of itself.")
    ] = None,
    atol: Annotated[float | None, Option("--atol", metavar="A", help="Judge each element: and by A.")] = None,
    as_json: options.Json = False,
) -> None:
    """Compare each kernel with the reference interpreter, and name the first node that differs.

    With --precision, also report what that costs in accuracy, layer by layer.
    """
    if not all(0 <= each < math.inf for each in (rtol or 0, atol or 0)):
        raise Error("--rtol and --atol must be numbers of 0 or more")
    refuse_compiled(source)
    judge = compare if rtol is atol is None else partial(compare_each, rtol=rtol or 0, atol=atol or 0)
    verdict, seeded = _checked(source, how, judge)
    found = verdict.difference
    document = {
        "seeded_inputs": seeded,
        "matches": found is None,
        "kernels": verdict.kernels,
        "largest_kernel_error": verdict.largest_kernel_error,
        "outputs": [{"name": name, **asdict(each)} for name, each in verdict.outputs.items()],
        "difference": found and {"kernel": found.kernel, "nodes": found.nodes, **asdict(found.comparison)},
        "cost": verdict.cost and _cost_document(verdict.cost),
    }
    report(document, [*_lines(verdict), *(_cost_lines(verdict.cost) if verdict.cost else ())], as_json)
    if found:
        raise SystemExit(COMPARISON_FAILED)


def _checked(path: Path, how: options.Running, judge: "Judge") -> tuple["Verdict", bool]:
    from tilewright.checking.model import ModelChecker
    from tilewright.frontend.sources import OnnxSource, open_source
    from tilewright.frontend.specialization import NeedsValuesError
    from tilewright.specializing import Specializations

    settings, source, threads = how.settings(), open_source(path), how.threads
    try:
        checker = ModelChecker(source.graph(settings.shapes, {}), settings, threads, judge)
    except NeedsValuesError as reason:
        if not isinstance(source, OnnxSource):
            raise
        variants = Specializations(source, reason, settings, threads)
        inputs, seeded = gather_inputs((owner := variants.new_owner()).program, how, {})
        checker = ModelChecker(variants.graph_for(owner, inputs), settings, threads, judge)
    else:
        inputs, seeded = gather_inputs(checker.program, how, {})
    return checker.check(inputs), seeded


def _lines(verdict: "Verdict") -> list[str]:
    lines = [
        f"output {name!r} {'matches' if each.matches else 'differs'}: {each.detail}"
        for name, each in verdict.outputs.items()
    ]
    found = verdict.difference
    if found is None or found.kernel is None:
        error = f"{verdict.largest_kernel_error:.2g}"
        lines.append(
            f"all {verdict.kernels} dispatches match on their own inputs; the largest error is {error}"
        )
    if found is None:
        return lines
    subject = f"the first node that differs is {'among ' * (len(found.nodes) > 1)}{listed(found.nodes)}"
    place = f", in kernel {found.kernel}" if found.kernel else ""
    lines.append(f"{subject if found.nodes else 'no single node differs'}{place}: {found.comparison.detail}")
    if found.kernel is None:
        lines.append("so a rewrite of the graph or the memory plan is wrong, or the model amplifies rounding")
    return lines


def _cost_document(cost: "Cost") -> dict[str, Any]:
    return {
        "outputs": [
            {"name": name, "relative_error": each.relative_error, "cosine": each.cosine}
            for name, each in cost.outputs.items()
        ],
        "layers": [
            {
                "nodes": each.nodes,
                "error": each.alone.relative_error,
                "accumulated_error": each.accumulated.relative_error,
            }
            for each in cost.layers
        ],
    }


def _cost_lines(cost: "Cost") -> list[str]:
    def spelled(figure: float | None, form: str = ".2g") -> str:
        return "unknown" if figure is None else format(figure, form)

    if not cost.layers:
        return ["the precision changes no product of this run"]
    lines = [
        f"against f32, output {name!r} has a relative error of {spelled(each.relative_error)} "
        f"and a cosine of {spelled(each.cosine, '.6f')}"
        for name, each in cost.outputs.items()
    ]
    errors = [(layer.alone.relative_error, layer) for layer in cost.layers]
    errors.sort(key=lambda pair: math.inf if pair[0] is None else pair[0], reverse=True)
    lines.append(f"{'alone':>9} {'accumulated':>12}  product, the worst first")
    for error, layer in errors[:LISTED_LAYERS]:
        names = listed(layer.nodes[:LISTED_NODES]) + ", .." * (len(layer.nodes) > LISTED_NODES)
        lines.append(f"{spelled(error):>9} {spelled(layer.accumulated.relative_error):>12}  {names}")
    if len(errors) > LISTED_LAYERS:
        lines.append(f"and {len(errors) - LISTED_LAYERS} more, which --json lists")
    return lines
