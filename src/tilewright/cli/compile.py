"""`tilewright compile`."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from tilewright.api import compile_source
from tilewright.base.errors import Error
from tilewright.cli import options
from tilewright.cli.loading import as_stored, refuse_compiled
from tilewright.cli.options import Option
from tilewright.cli.printing import note, report, signature_lines, tensor_record
from tilewright.files.checkpoints import is_language_model, locate
from tilewright.overwriting import refuse_overwriting
from tilewright.runtime import twm
from tilewright.runtime.model import Model
from tilewright.runtime.program import Dispatch, walk
from tilewright.runtime.variants import full_target
from tilewright.system import huge_pages
from tilewright.text.opening import read_vocabulary

DUMPED = ("[0-9][0-9]-*.mlir", "*.ll", "*.s", "*.ptx", "*.hsaco", "*.wgsl")
"""What --dump may write. The names of the kernels are not known before they are compiled."""


def compile(
    source: options.Source,
    output: Annotated[Path, Option("--output", "-o", metavar="OUT.twm", help="The file to write.")],
    how: options.Compiling,
    state: options.State = None,
    no_unroll: Annotated[
        bool,
        Option("--no-unroll", help="Mark every loop as not to be unrolled, for CUDA drivers before 11.4."),
    ] = False,
    dump: Annotated[
        Path | None,
        Option("--dump", metavar="DIR", help="Also write the IR after each stage, and every kernel's code."),
    ] = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Compile a model into a .twm file."""
    start = time.perf_counter()
    if has_text := is_language_model(source):
        source = locate(source)
    listings = [path for pattern in DUMPED for path in dump.glob(pattern)] if dump else []
    refuse_overwriting([output, *listings], source, how.tuning)
    refuse_compiled(source)
    settings = how.settings(unroll=not no_unroll, dump=dump, state=options.parse_state(state))
    try:
        with huge_pages.avoided():
            program = compile_source(source, settings)
    except OSError as failure:
        if dump and not failure.filename:  # A write to a full disk does not say which file it was for.
            failure.filename = str(dump)
        raise
    if has_text:
        try:
            program = replace(program, vocabulary=read_vocabulary(source))
        except Error as reason:
            note(f"the file will take only token ids: {reason}")
    model = as_stored(Model(program, how.device, threads), how.device, threads)
    twm.save(program, output, consume=True)
    seconds, size = time.perf_counter() - start, output.stat().st_size

    dispatched = [command.kernel for command in walk(program.commands) if isinstance(command, Dispatch)]
    document = {
        "output": str(output),
        "target": full_target(program),
        "bytes": size,
        "seconds": seconds,
        "kernels": len(set(dispatched)),
        "dispatches": len(dispatched),
        "inputs": list(map(tensor_record, model.inputs)),
        "outputs": list(map(tensor_record, model.outputs)),
    }
    lines = [
        f"wrote {output} for {full_target(program)} in {seconds:.1f} s: {size / 1e6:.2f} MB, "
        f"{document['kernels']} kernels, {len(dispatched)} dispatches"
    ]
    report(document, lines + signature_lines(model.inputs, model.outputs), as_json)
