"""`tilewright export`."""

from pathlib import Path
from typing import Annotated

from tilewright.cli import options
from tilewright.cli.loading import refuse_compiled
from tilewright.cli.options import Option
from tilewright.cli.printing import report, signature_lines, tensor_record
from tilewright.files.checkpoints import is_language_model
from tilewright.overwriting import refuse_overwriting
from tilewright.runtime.arguments import describe


def export(
    source: options.Source,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write into.")],
    how: options.Compiling,
    name: Annotated[
        str | None,
        Option("--name", metavar="NAME", help="For the files and C functions; by default the model file's."),
    ] = None,
    state: options.State = None,
    as_json: options.Json = False,
) -> None:
    """Write a model as a C library that needs no Python."""
    from tilewright.export.folder import export_model, file_names, library_name

    refuse_compiled(source)
    if name is None:  # The end of Qwen2.5-0.5B is no suffix.
        is_folder = is_language_model(source) and source.suffix.lower() != ".gguf"
        name = source.absolute().name if is_folder else source.stem
    refuse_overwriting([output / each for each in file_names(library_name(name))], source, how.tuning)
    settings = how.settings(state=options.parse_state(state))
    model, files = export_model(source, settings, output, name)
    inputs, outputs = ([describe(*each) for each in side] for side in (model.inputs, model.outputs))
    document = {
        "output": str(output),
        "name": model.name,
        "target": model.target,
        "files": files,
        "sizes": [symbol.name for symbol in model.symbols],
        "inputs": list(map(tensor_record, inputs)),
        "state": {model.outputs[each.output][0]: model.inputs[each.input][0] for each in model.state},
        "outputs": list(map(tensor_record, outputs)),
    }
    lines = [f"wrote {', '.join(files)} in {output} for {model.target}"]
    if model.state:
        lines.append("a session takes and gives:")
        sides = model.session_inputs, model.session_outputs
        inputs, outputs = ([describe(*each) for each in side.values()] for side in sides)
    report(document, lines + signature_lines(inputs, outputs), as_json)
