"""The header, runtime, example and Makefile of an exported model, from the templates in c/."""

import json
import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from importlib.resources import files

import xxhash

from tilewright.base.late_sizes import variable_of
from tilewright.base.signature import Requirement, TensorType
from tilewright.base.symbolic import Dim, Variable
from tilewright.export.c_text import constants, expression, indented, string, word
from tilewright.export.calls import calls
from tilewright.export.model import MARK, ExportedModel, Kernel, variant_prefix
from tilewright.export.weights import weight_layouts
from tilewright.runtime.arguments import describe
from tilewright.runtime.drivers.cpu import host_code, interpreter, native
from tilewright.runtime.program import Measure, Program

WRAPPERS = {
    "cpu": ["cpu_features.c", "cpu.c"],
    "cuda": ["cuda.c", "gpu.c"],
    "rocm": ["hip.c", "gpu.c"],
}


def sources(model: ExportedModel, weights_header: bytes) -> dict[str, str]:
    """By file name."""
    values = {
        "mark": f"{MARK}. The next export replaces this file, unless this line is removed.",
        "name": model.name,
        "NAME": model.name.upper(),
        "target": model.target,
        "machine": model.triple.partition("-")[0],
        "number_option": "threads" if model.host else "gpu",
        "weights_header": ", ".join(map(str, weights_header)),
        "weights_bytes": str(model.weights.nbytes),
        "weights_checksum": hex(xxhash.xxh64(model.weights.data).intdigest()),
        **_interface(model),
        **calls(model),
        **weight_layouts(model),
        **(_host_code(model) if model.host else _kernels(model)),
    }
    values["options"] = _filled([f"{model.driver}.mk"], values).strip()
    values["sessions"] = _filled(["session.h"] * bool(model.state), values)
    wrappers = list(WRAPPERS[model.driver])
    if any(kernel.launch.tensor_maps for kernel in model.kernels):  # Only these need CUDA 12.
        wrappers.insert(1, "tensor_maps.c")
    runtime = [
        "instance.c",
        "limits.c",
        "memory.c",
        *wrappers,
        "checksum.c",
        "weights.c",
        "tensors.c",
        "state.c",
        "api.c",
    ]
    templates = {
        f"{model.name}.h": ["model.h"],
        f"{model.name}_runtime.c": runtime + ["session.c"] * bool(model.state),
        "example.c": ["example.c"],
        "Makefile": ["Makefile"],
    }
    return {name: _filled(parts, values) for name, parts in templates.items()}


def _filled(templates: Sequence[str], values: dict[str, str]) -> str:
    text = "\n".join((files(__package__) / "c" / name).read_text("ascii") for name in templates)
    return re.sub(r"@(\w+)@", lambda found: values[found[1]], text)


def _described(name: str, type: TensorType) -> str:
    shape = ", ".join(map(str, describe(name, type).shape or ()))
    return f"{name}: {type.dtype.numpy_name}[{shape}]"


def _groups(
    symbols: Iterable[Variable],
    inputs: Iterable[tuple[str, TensorType]],
    outputs: Iterable[tuple[str, TensorType]],
) -> dict[str, list[tuple[str, str]]]:
    """The name and the description of each member of the arrays that a run takes."""
    return {
        "size": [
            (
                each.name,
                f"{each.name}: from {each.low}" + ("" if math.isinf(each.high) else f" to {each.high}"),
            )
            for each in symbols
        ],
        "input": [(name, _described(name, type)) for name, type in inputs],
        "output": [(name, _described(name, type)) for name, type in outputs],
    }


def _interface(model: ExportedModel) -> dict[str, str]:
    """For the header and the example."""
    groups = _groups(model.symbols, model.inputs, model.outputs)
    session = _groups(model.session_symbols, model.session_inputs.values(), model.session_outputs.values())
    values = {}
    for group, members in (groups | {f"session_{name}": each for name, each in session.items()}).items():
        names = constants(f"TW_{model.name}_{group}".upper(), (name for name, _ in members))
        values[f"{group}_constants"] = indented(
            f"{name}, /* {string(text)} */" for name, (_, text) in zip(names, members, strict=True)
        )
        values[f"{group}_names"] = indented(f"{string(name)}," for name, _ in members)
    values["usage"] = indented(
        string(f"  {group:6} {json.dumps(text)[1:-1]}\n")
        for group, members in groups.items()
        for _, text in members
    )
    values["input_lengths"] = indented(_length(model, type) for _, type in model.inputs)
    return values


def _length(model: ExportedModel, type: TensorType) -> str:
    """A factor, and the power of each symbol. A factor of zero says that the bytes are no such product."""
    powers = [type.shape.count(symbol.expr) for symbol in model.symbols]
    fixed = [size for size in type.shape if isinstance(size, int)]
    factor = math.prod(fixed) * type.dtype.size * (len(fixed) + sum(powers) == len(type.shape))
    return f"{{{factor}, {{{', '.join(map(str, [*powers, 0]))}}}}},"


def _host_code(model: ExportedModel) -> dict[str, str]:
    """For a CPU."""
    codes = list(map(host_code.code_of, model.programs))
    layout = {
        f"{words.__name__.upper()}_{name}": int(offset)
        for words in (native.Pool, native.Lane, host_code.Frame, host_code.Stop)
        for name, offset in words.__members__.items()
    }
    layout |= {"MAX_THREADS": native.MAX_THREADS, "VARIANTS": len(codes)}
    layout |= {"SYMBOLS": len(codes[0].symbols), "GIVEN_SLOTS": codes[0].given_slots}
    return {
        "pool_layout": indented(f"{name} = {value}," for name, value in layout.items()),
        "variant_code": "\n".join(
            _filled(["cpu_variant.c"], _variant(n, program, codes[n]))
            for n, program in enumerate(model.programs)
        ),
        "variants": indented(
            f"{{host_code_{n}, first_frame_{n}, {len(code.registers)}, {code.slots}, "
            f"bind_kernels_{n}, missing_feature_{n}, arena_bytes_{n}, subject_at_{n}}},"
            for n, code in enumerate(codes)
        ),
    }


def _variant(number: int, program: Program, code: host_code.HostCode) -> dict[str, str]:
    kernels = {
        f"PRIVATE({'' if name in interpreter.ENTRY_POINTS else variant_prefix(number)}{name})": register
        for name, register in code.kernels.items()
    }
    subjects = {}
    for place, origin in code.origins.items():
        if isinstance(origin, Measure):
            subjects[place] = "a size computed" + "".join(f" in node '{node}'" for node in origin.nodes[:1])
        elif isinstance(origin, Requirement):
            subjects[place] = f"the inputs do not fit the model ({origin.reason}): a size"

    def numbers(words: Sequence[int]) -> str:
        return indented(
            textwrap.wrap(", ".join("INT64_MIN" if n == -(2**63) else str(n) for n in words), 100)
        )

    return {
        "variant": str(number),
        "variant_target": program.target,
        "kernel_declarations": "".join(f"cpu_kernel {name};\n" for name in kernels),
        "kernels": indented(f"frame[{n}] = (intptr_t){name};" for name, n in kernels.items()),
        "host_code": numbers(code.words),
        "first_frame": numbers(code.registers),
        "subjects": indented(f"case {place}: return {string(text)};" for place, text in subjects.items()),
        "arena_bytes": expression(program.arena_bytes, {name: n for n, name in enumerate(code.symbols)}),
        "features": indented(
            f"if (!HAS_{word(name)}) return {string(name)};" for name in program.binary.features
        ),
    }


def _kernels(model: ExportedModel) -> dict[str, str]:
    """For a GPU's wrappers."""

    def row(kernel: Kernel) -> str:
        maps = len(kernel.launch.tensor_maps)
        encoder = f"maps_of_{kernel.name}" if maps else "NULL"
        return f"{{{string(kernel.name)}, PRIVATE(image_{kernel.image}), {maps}, {encoder}}},"

    kernels = model.kernels
    return {
        "kernel_declarations": "".join(
            f"extern const char PRIVATE(image_{each.image})[];\n" for each in kernels
        ),
        "kernels": indented(map(row, kernels)),
        "map_encoders": "\n".join(_map_encoder(each) for each in kernels if each.launch.tensor_maps),
    }


def _map_encoder(kernel: Kernel) -> str:
    """A kernel's `dims` hold every symbol that its tensor maps mention."""
    positions = {variable_of(dim).name: number for number, dim in enumerate(kernel.launch.dims)}

    def array(type: str, values: Iterable[Dim]) -> str:
        return f"({type}[]){{{', '.join(expression(value, positions) for value in values)}}}"

    given = "".join(f"*(int64_t *)arguments[{kernel.buffers + number}], " for number in positions.values())
    lines = [f"const int64_t sizes[] = {{{given}0}};", "(void)sizes;"]
    for number, each in enumerate(kernel.launch.tensor_maps):
        start = f"*(char **)arguments[{each.binding}] + {expression(each.offset, positions)}"
        shape = array("int64_t", each.sizes), array("int64_t", each.strides), array("cuuint32_t", each.box)
        lines.append(f"encode_map(maps[{number}], {start}, anywhere, {len(each.sizes)}, {', '.join(shape)});")
    head = f"static void maps_of_{kernel.name}(void **arguments, void *anywhere, void **maps)"
    return f"{head} {{\n{indented(lines)}}}\n"
