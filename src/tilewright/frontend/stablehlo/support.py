"""The supported ops, as a section of docs/ops.md."""

from collections.abc import Iterable

from jaxlib.mlir.dialects import chlo, stablehlo

from tilewright.frontend.stablehlo.reader import ENCODED_CHLO, EXPANDED_IN_PLACE
from tilewright.frontend.stablehlo.registry import COMPLEX_DEFINITIONS, DEFINITIONS

READ_AS_OTHERS = ("custom_call", "return", *EXPANDED_IN_PLACE)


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
    return "\n".join(["## StableHLO", "", "| Group | Ops |", "|---|---|", *lines, ""])


if __name__ == "__main__":
    print(support_table(), end="")
