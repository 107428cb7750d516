"""Find passes by name, and run them on parsed IR."""

import difflib
import importlib
import pkgutil
import re
import traceback
from collections.abc import Sequence
from functools import cache

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult
from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException

from tilewright.base.errors import Error
from tilewright.ir.dialects.parsing import ParsedModule

_PACKAGES = ("tilewright.graph", "tilewright.kernels", "tilewright.lowering", "tilewright.host")


@cache
def all_passes() -> dict[str, type[ModulePass]]:
    passes = {}
    for package in _PACKAGES:
        for found in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            for kind in vars(importlib.import_module(found.name)).values():
                is_own = isinstance(kind, type) and kind.__module__ == found.name
                if is_own and issubclass(kind, ModulePass) and hasattr(kind, "name"):
                    passes[kind.name] = kind
    return dict(sorted(passes.items()))


def read_pipeline(text: str) -> list[ModulePass]:
    """`name,name{option=value option=value}`. A target's name needs no quotes, which xDSL would want."""
    quoted = re.sub(r"(?<=\w=)\w+:[^\s\"{}]+(?=[\s}])", r'"\g<0>"', re.sub(r"\s*,\s*", ",", text.strip()))
    try:
        specs = list(parse_pipeline(quoted))
    except ArgSpecParseError:
        raise Error(f"cannot read the passes {text!r}: write them as NAME,NAME{{OPTION=VALUE}}") from None
    pipeline = []
    for spec in specs:
        if spec.name not in all_passes():
            near = difflib.get_close_matches(spec.name.lower(), all_passes(), cutoff=0.5)
            advice = f"did you mean {', '.join(near)}?" if near else f"there are {', '.join(all_passes())}"
            raise Error(f"unknown pass '{spec.name}'; {advice}")
        try:
            pipeline.append(all_passes()[spec.name].from_spec(spec))
        except (ValueError, DiagnosticException) as error:
            raise Error(f"wrong options for the pass '{spec.name}': {error}") from None
    return pipeline


def run_passes(parsed: ParsedModule, pipeline: Sequence[ModulePass], context: Context) -> None:
    """Raises `Diagnostic` where a pass refuses, fails, or leaves IR that does not verify."""
    for stage in pipeline:
        try:
            stage.apply(context, parsed.module)
        except Exception as error:  # Passes are written for what the stage before gives, not for any IR.
            is_refusal = isinstance(error, Error | DiagnosticException)
            reason = str(error) if is_refusal else f"cannot take this IR ({type(error).__name__}: {error})"
            message = reason if stage.name in reason else f"{stage.name}: {reason}"
            raise parsed.diagnostic(_op_in_hand(error, parsed), message) from error
        parsed.verify(f"after {stage.name}: ")


def _op_in_hand(error: Exception, parsed: ParsedModule) -> Operation | None:
    """The parsed op that the innermost function of the failed pass was looking at."""
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        values = list(frame.f_locals.values())
        for op in [*values, *(value.op for value in values if isinstance(value, OpResult))]:
            if isinstance(op, Operation) and op in parsed.offsets and not isinstance(op, ModuleOp):
                return op
    return None
