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

## Calling a JAX function

```python
exported = jax.export.export(jax.jit(train_step))(params, state, batch, rate=0.1)
step = tw.compile(exported)
params, state, loss = step(params, state, batch, rate=0.01).tree
```

A model from an `Exported` takes the arguments that `exported.call` takes. A saved one does too, without JAX.

- Any container with the right keys will do, such as a dict for a named tuple or a dataclass. Static fields
  keep the values that they had in the export.
- A leaf is an array of the exported type, a Python number, or a random key or its data. One that the function
  does not read is ignored.
- A call may also be flat: all the leaves by position, or only those that are read (`model.inputs`), by
  position or by name. Sessions, commands and exported C take only the latter.
- The results are a flat sequence, in the order of `jax.tree.leaves`. The keys of a returned dict index it
  too.
- `outputs.tree` nests them in dicts, lists, tuples and named tuples, which stand for other classes too and
  can be passed back in. `exported.out_tree.unflatten(outputs)` gives the classes themselves. A random key
  comes as its data.

## Ops

{table}

## Choices and limits

- Element types are booleans, integers of 8 to 64 bits, f16, bf16, f32 and f64, and complex numbers.
- `scatter` drops the whole of a window that is partly out of bounds, as XLA does.
- Bodies that add, multiply, or take a maximum or minimum, and JAX's `argmax`, become one reduction. Any other
  reduces by halving, and accumulates by doubling.
  A scatter with any other body, whose indices may repeat, is a loop over its indices.
  Only elementwise ops and calls may read a body's arguments.
- `sort` is stable. A comparator that does not compare keys in order costs a comparison of all pairs.
- `rng` follows the model's `seed`. `rng_bit_generator` gives the bits that XLA gives on the CPU, where the
  default is Philox.
- `approx_max_k` and `approx_min_k` are exact. Equal elements keep their order.
- Matrices are factored and solved, whichever platform they were exported for, and a failure gives NaN as in
  JAX. Eigenvectors and singular vectors come from Jacobi's method in f64, so their signs or phases may differ
  from LAPACK's. These methods are loops that suit batches of small matrices: a large one is much slower than
  in LAPACK. `eig`, `schur`, `hessenberg`, `tridiagonal` and a complex `tridiagonal_solve` are refused.
- Every `precision_config` gets the full precision of the operands. A `result_accuracy` is refused.
- Strides, dilations, interior padding and the lengths of Fourier transforms must be static.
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
        "On complex values, besides custom calls": [name for name in COMPLEX_DEFINITIONS if name[0] != "@"],
        "Not supported": list(every - real - set(COMPLEX_DEFINITIONS)),
    }
    lines = (f"| {title} | {_listed(names)} |" for title, names in rows.items())
    return TEXT.format(table="\n".join(["| Group | Ops |", "|---|---|", *lines]))


if __name__ == "__main__":
    print(support_table(), end="")
