"""`tilewright run`."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from tilewright.base.dtypes import Array, DType
from tilewright.base.errors import COMPARISON_FAILED, Error
from tilewright.cli import options
from tilewright.cli.array_files import read_npz, typed, write_npz
from tilewright.cli.loading import as_stored, open_model, prepare_call
from tilewright.cli.options import Option
from tilewright.cli.printing import listed, report, spell_type, tensor_record
from tilewright.overwriting import refuse_overwriting
from tilewright.report.comparison import compare
from tilewright.runtime.arguments import TensorInfo
from tilewright.runtime.model import Model

SHOWN_VALUES = 32


def run(
    path: options.SourceOrCompiled,
    how: options.Running,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="OUT.npz", help="Save the outputs by name.")
    ] = None,
    expect: Annotated[
        Path | None,
        Option("--expect", metavar="FILE.npz", help="Compare the outputs with these; exit 1 if they differ."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Run a model once and show its outputs."""
    refuse_overwriting([output], path, expect, *how.files)
    model = as_stored(open_model(path, how), how.device, how.threads)
    expected = _read_expected(expect, model) if expect else {}
    model, inputs, seeded = prepare_call(model, path, how)
    outputs = dict(zip([tensor.name for tensor in model.outputs], model.run(inputs), strict=True))
    if output:
        write_npz(output, outputs)

    comparisons = {name: compare(outputs[name], array) for name, array in expected.items()}
    matches = all(comparison.matches for comparison in comparisons.values())
    document = {
        "seeded_inputs": seeded,
        "outputs": [_record(name, array) for name, array in outputs.items()],
        "comparisons": [{"name": name, **asdict(result)} for name, result in comparisons.items()],
        "matches": matches if expect else None,
    }
    lines = [f"{name}={_spell(array)}" for name, array in outputs.items()]
    for name, result in comparisons.items():
        lines.append(f"{name} {'matches' if result.matches else 'differs'}: {result.detail}")
    if expect:
        lines += [f"{name} is not in {expect}: not compared" for name in outputs if name not in expected]
    report(document, lines, as_json)
    if not matches:
        raise SystemExit(COMPARISON_FAILED)


def _read_expected(path: Path, model: Model) -> dict[str, Array]:
    names = [tensor.name for tensor in model.outputs]
    expected = read_npz(path, names)
    if not expected or not expected.keys() <= set(names):
        raise Error(f"the arrays in '{path}' are {listed(expected)}, but the model gives {listed(names)}")
    types = {tensor.name: DType.of(tensor.dtype) for tensor in model.outputs}
    return {name: typed(array, types[name]) for name, array in expected.items()}


def _spell(array: Array) -> str:
    shown = ",".join(map(str, array.flat[:SHOWN_VALUES]))
    return f"{spell_type(array.dtype, array.shape)}={shown}{',...' if array.size > SHOWN_VALUES else ''}"


def _record(name: str, array: Array) -> dict[str, Any]:
    """JSON has no NaN or infinity, so those are strings."""
    shown = array.flat[:SHOWN_VALUES]
    numbers = shown.astype(float).tolist() if DType.of(array.dtype).is_float else shown.tolist()
    return {
        **tensor_record(TensorInfo(name, array.dtype, array.shape)),
        "values": [number if math.isfinite(number) else str(number) for number in numbers],
        "truncated": array.size > SHOWN_VALUES,
    }
