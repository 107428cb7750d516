"""The supported ops, as a section of docs/ops.md."""

import textwrap
from collections.abc import Iterable

import torch

from tilewright.frontend.torch.decompositions import decompositions
from tilewright.frontend.torch.importer import op_name
from tilewright.frontend.torch.registry import DEFINITIONS, ON_COMPLEX


def _listed(names: Iterable[str]) -> str:
    """Overloads, forms that work in place and copies of views go under the op's own name."""
    ops = {name if name.startswith(("prims.", "higher_order.")) else name.partition(".")[0] for name in names}
    return textwrap.fill(
        ", ".join(f"`{op}`" for op in sorted({op.removesuffix("_copy").rstrip("_") for op in ops})), 120
    )


def support_table() -> str:
    traced = (op for op in decompositions() if op.namespace == "aten" and not op._schema.is_mutable)
    rewritten = (
        op_name(op)
        for op in traced
        if not op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    )
    return f"""\
## PyTorch

Functions that PyTorch itself builds from other ops, such as `linear` and `einsum`, are not listed.

### Defined by Tilewright

{_listed(DEFINITIONS)}

### Decomposed by PyTorch into those

{_listed(rewritten)}

### Defined for complex numbers

{_listed(ON_COMPLEX)}
"""


if __name__ == "__main__":
    print(support_table(), end="")
