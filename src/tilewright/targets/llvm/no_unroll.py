"""Mark every loop of optimised LLVM IR as not to be unrolled, by the back end or by a driver after it."""

import re

_LABEL = r'[-\w.$]+|"[^"]*"'


def mark_loops(text: str) -> str:
    lines = text.split("\n")
    disable = 1 + max(map(int, re.findall(r"^!(\d+) =", text, re.MULTILINE)), default=0)
    nodes = [f'!{disable} = !{{!"llvm.loop.unroll.disable"}}']
    for start, line in enumerate(lines):
        if line.startswith("define "):
            for latches in _latches(lines, start + 1, lines.index("}", start)).values():
                loop = disable + len(nodes)
                nodes.append(f"!{loop} = distinct !{{!{loop}, !{disable}}}")
                for latch in latches:
                    lines[latch] = re.sub(r", !llvm\.loop !\d+", "", lines[latch]) + f", !llvm.loop !{loop}"
    return "\n".join(lines + nodes)


def _latches(lines: list[str], start: int, end: int) -> dict[str, list[int]]:
    """For each loop's header, the last lines of the blocks that branch back to it."""
    successors: dict[str, list[str]] = {"": []}
    last_line: dict[str, int] = {}
    block = ""
    for number in range(start, end):
        if label := re.match(rf"({_LABEL}):", lines[number]):
            successors[""] += [label[1]] if number == start else []
            block = label[1]
            successors[block] = []
        elif lines[number].strip():
            successors[block] += re.findall(rf"label %({_LABEL})", lines[number])
            last_line[block] = number
    latches: dict[str, list[int]] = {}
    path, seen = {"": iter(successors[""])}, {""}
    while path:
        block = next(reversed(path))
        following = next(path[block], None)
        if following is None:
            del path[block]
        elif following in path:
            latches.setdefault(following, []).append(last_line[block])
        elif following not in seen:
            seen.add(following)
            path[following] = iter(successors[following])
    return latches
