"""Rewrite a kernel so that it reaches a large tensor through a binding for each of its pages."""

import re
from collections.abc import Sequence
from itertools import count

FIRST_TENSOR = 2
"""The parameters and the status come before the tensors."""

_ACCESSES = {
    # what a function is called, whether it takes a word, and how it reaches the item `{}`
    "array<u32>": [("load", False, "return {};"), ("store", True, "{} = word;")],
    "array<atomic<u32>>": [
        ("atomicLoad", False, "return atomicLoad(&{});"),
        *((name, True, name + "(&{}, word);") for name in ("atomicStore", "atomicAnd", "atomicOr")),
    ],
}


def paged(text: str, pages: Sequence[int], page_bytes: int) -> str:
    """`pages` has a count for each tensor. Its first page keeps its binding, and the others come last."""
    spare, page_words = count(FIRST_TENSOR + len(pages)), page_bytes // 4
    for binding, total in enumerate(pages, FIRST_TENSOR):
        if total == 1:
            continue
        ((name, type),) = re.findall(rf"@binding\({binding}\) var<[^>]*> (\w+): (\S+);", text)
        item = rf"\b{name}\[([^\]]*)\]"
        text = re.sub(rf"(atomic\w+)\(&{item}", rf"\1_{name}(u32(\2)", text)
        text = re.sub(rf"{item} = ([^;]*);", rf"store_{name}(u32(\1), \2);", text)
        lines = [re.sub(item, rf"load_{name}(u32(\1))", text)]
        arrays = [name, *(f"{name}_{page}" for page in range(1, total))]
        lines += [
            f"@group(0) @binding({next(spare)}) var<storage, read_write> {x}: {type};" for x in arrays[1:]
        ]
        labels = [*(f"case {page}u" for page in range(total - 1)), "default"]
        for access, writes, statement in _ACCESSES[type]:
            lines += [
                f"fn {access}_{name}(place: u32{', word: u32)' if writes else ') -> u32'} {{",
                f"let within = place % {page_words}u;",
                f"switch place / {page_words}u {{",
                *(
                    f"{label}: {{ {statement.format(f'{array}[within]')} }}"
                    for label, array in zip(labels, arrays, strict=True)
                ),
                "} }",
            ]
        text = "\n".join(lines)
    return text
