"""The supported ops, as a section of docs/ops.md."""

from collections import defaultdict
from itertools import groupby

from tilewright.frontend.onnx.model_file import NEWEST_OPSETS
from tilewright.frontend.onnx.registry import DEFINITIONS, definition_of
from tilewright.frontend.onnx.schemas import standard_schema
from tilewright.frontend.onnx.standard import defs

OLDEST_OPSET = 7

INTRODUCTION = """\
## ONNX

Ops are grouped by the opsets in which they are supported. In an opset marked "body", the op is built from the
function by which the standard defines it. "Fixed inputs" decide the graph's structure: if one is an input of
the model, the model is [compiled for each value](python.md#inputs-that-decide-structure) that it takes.
"""


def support_table() -> str:
    return INTRODUCTION + "".join(map(_standard_domain, NEWEST_OPSETS)) + _outside_the_standard()


def _standard_domain(domain: str) -> str:
    opsets = range(1 if domain else OLDEST_OPSET, NEWEST_OPSETS[domain] + 1)
    declared = {each.name for each in defs.get_all_schemas() if each.domain == domain}
    names = sorted(name for name in declared if standard_schema(name, opsets[-1], domain))
    groups = defaultdict(list)
    for name in names:
        groups[_spans(name, domain, opsets)].append(name)
    missing = groups.pop("", [])
    by_age = sorted(groups, key=lambda spans: int(spans.split()[0].rstrip(",")))
    rows = "".join(f"| {spans} | {', '.join(groups[spans])} |\n" for spans in by_age)
    restrictions = "".join(_restrictions(name, domain, opsets) for name in names)
    return (
        f"\n### {domain or 'The default domain'}\n\n| Opsets | Ops |\n|---|---|\n{rows}"
        f"| Not supported | {', '.join(missing)} |\n"
        + f"\n| Op | Fixed inputs | Refused attributes |\n|---|---|---|\n{restrictions}"
        * bool(restrictions)
    )


def _outside_the_standard() -> str:
    names = defaultdict(list)
    for _, (first, *_) in sorted(DEFINITIONS.items()):
        if not standard_schema(first.name, NEWEST_OPSETS.get(first.domain, 1), first.domain):
            names[first.domain or "default"].append(first.name)
    rows = "".join(f"| {domain} | {', '.join(names[domain])} |\n" for domain in sorted(names))
    return f"\n### Outside the standard\n\n| Domain | Ops |\n|---|---|\n{rows}"


def _restrictions(name: str, domain: str, opsets: range) -> str:
    fixed: dict[str, None] = {}
    refused: set[str] = set()
    for opset in opsets:
        schema, definition = standard_schema(name, opset, domain), definition_of(name, opset, domain)
        if schema and definition:
            inputs = [each.name for place, each in enumerate(schema.inputs) if place in definition.fixed]
            fixed |= dict.fromkeys(inputs)
            refused |= schema.attributes.keys() - definition.parameters.keys()
    return f"| {name} | {', '.join(fixed)} | {', '.join(sorted(refused))} |\n" * bool(fixed or refused)


def _spans(name: str, domain: str, opsets: range) -> str:
    def remark(opset: int) -> str | None:
        if schema := standard_schema(name, opset, domain):
            return "" if definition_of(name, opset, domain) else " (body)" if schema.has_body else None
        return None

    spans = []
    for note, members in groupby(opsets, remark):
        first, *later = members
        if note is not None:
            spans.append(f"{first} to {later[-1]}{note}" if later else f"{first}{note}")
    return ", ".join(spans)


if __name__ == "__main__":
    print(support_table(), end="")
