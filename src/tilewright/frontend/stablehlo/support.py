"""Writes `docs/stablehlo-support.md` from the definitions of the ops."""

from collections.abc import Iterable

from jaxlib.mlir.dialects import chlo, stablehlo

from tilewright.frontend.stablehlo.reader import ENCODED_CHLO, EXPANDED_IN_PLACE
from tilewright.frontend.stablehlo.registry import COMPLEX_DEFINITIONS, DEFINITIONS

READ_AS_OTHERS = ("custom_call", "return", *EXPANDED_IN_PLACE)
TEXT = """\
# StableHLO support

`tw.compile` takes StableHLO, CHLO and MHLO as text (`.mlir`), as bytecode or a portable artifact
(`.mlirbc`), and as a `jax.export.Exported`. It needs `pip install 'tilewright[stablehlo]'`.
The entry is the function `main`, or the only public one. Ops, attributes and types that are not supported are
refused at import, all in one message.
This page is written by `python -m tilewright.frontend.stablehlo.support`.

Inputs and outputs keep the names that JAX gave them, or else are `input0`.. and `output0`... Tuples
are flattened. An `Exported` keeps its symbols; in a file, axis 1 of `input0` is the symbol `input0_dim1`.

## Ops

{table}

## Choices and limits

- Element types are booleans, integers of 8 to 64 bits, f16, bf16, f32 and f64. Inputs and outputs are real.
- `scatter` drops the whole of a window that is partly out of bounds, as XLA does.
- Bodies that add, multiply, or take a maximum or minimum, and JAX's `argmax`, become one reduction. Any other
  reduces by halving. A scatter with any other body, whose indices may repeat, is a loop over its indices.
  Only elementwise ops and calls may read a body's arguments.
- `sort` is stable. A comparator that does not compare keys in order costs a comparison of all pairs.
- `rng` follows the model's `seed`. `rng_bit_generator` is Threefry, with other values than XLA's;
  Philox is refused.
- Every `precision_config` gets the full precision of the operands. A `result_accuracy` is refused.
- Strides, dilations, interior padding, and the sizes of windows other than cumulative ones must be static.
"""


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))


def support_table() -> str:
    classes = [*vars(stablehlo).values(), *vars(chlo).values()]
    every = {getattr(each, "OPERATION_NAME", "return").removeprefix("stablehlo.") for each in classes}
    real = {*DEFINITIONS, *READ_AS_OTHERS}
    rows = {
        "StableHLO": [name for name in real & every if "." not in name],
        "CHLO": [name for name in real & every if "." in name],
        "Custom calls": [name for name in (*real, *ENCODED_CHLO) if name.startswith("@")],
        "Other dialects": [name for name in real - every if not name.startswith("@")],
        "On complex values": list(COMPLEX_DEFINITIONS),
        "Not supported": list(every - real - set(COMPLEX_DEFINITIONS)),
    }
    lines = (f"| {title} | {_listed(names)} |" for title, names in rows.items())
    return TEXT.format(table="\n".join(["| Group | Ops |", "|---|---|", *lines]))


if __name__ == "__main__":
    print(support_table(), end="")
