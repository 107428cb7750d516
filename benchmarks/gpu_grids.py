"""Count the workgroups that a dynamic model launches, against the same model with its sizes pinned.

    python benchmarks/gpu_grids.py [--targets cuda:sm_80 ..] [--precisions f32 f16] [CASE ..]

It generates the kernels and runs nothing, so it needs no GPU. For each size it prints the least ratio among
the kernels that do a thousandth of the arithmetic or of the memory traffic, and fails if one is below a half.
"""

import argparse
import math
import sys
from functools import partial
from itertools import product
from typing import NamedTuple

from models import model_path

from tilewright.base.symbolic import evaluate
from tilewright.compiler import passes
from tilewright.frontend.sources import open_source
from tilewright.ir.dialects.graph import DispatchOp
from tilewright.ir.dialects.tile import launches
from tilewright.ir.dialects.verifier import apply_passes
from tilewright.settings import Settings

TEXT, IMAGE = ("batch_size", "sequence_length"), ("batch", "height", "width")
CASES = {
    # the model, its symbols, those that stay pinned, and the sizes to compare at
    "minilm": ("xenova-minilm", TEXT, {}, [(1, 16), (1, 128), (8, 128), (32, 256)]),
    "resnet50": ("resnet50-dynamic", IMAGE[:1], {"height": 224, "width": 224}, [(1,), (8,), (32,)]),
    "resnet50-images": (
        "resnet50-dynamic",
        IMAGE,
        {},
        [(1, 224, 224), (1, 480, 640), (8, 224, 224), (32, 224, 224)],
    ),
}


class Launched(NamedTuple):
    nodes: set[str]
    workgroups: int
    flops: int
    bytes: int


def kernels(source, settings):
    """Each launch of each dispatch, with the model's nodes that it computes."""
    module = source.graph(settings.shapes, {})
    apply_passes(module, [*passes(settings, "graph", "schedules"), passes(settings, "kernels")[0]])
    known, dispatches = launches(module), (op for op in module.walk() if isinstance(op, DispatchOp))
    return [
        (set(op.nodes), known[name]) for op in dispatches for name in (op.record.kernel, *op.record.variants)
    ]


def running(launched, sizes):
    counted = (
        Launched(nodes, *(evaluate(n, sizes) for n in (each.workgroups, each.flops, each.bytes_moved)))
        for nodes, each in launched
    )
    return [each for each in counted if each.workgroups > 0]


def least_ratio(dynamic, pinned):
    """A kernel's counterpart is the one that is nearest to it in nodes and in arithmetic."""

    def likeness(a, b):
        shared = len(a.nodes & b.nodes) / len(a.nodes | b.nodes)
        return shared * (min(a.flops, b.flops) + 1) / (max(a.flops, b.flops) + 1)

    def ratio(kernel):
        return max(dynamic, key=partial(likeness, kernel)).workgroups / kernel.workgroups

    flops, traffic = sum(each.flops for each in pinned), sum(each.bytes for each in pinned)
    return min(ratio(each) for each in pinned if max(each.flops / flops, each.bytes / traffic) >= 1e-3)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--targets", nargs="+", default=["cuda:sm_80", "cuda:sm_90a"])
    parser.add_argument("--precisions", nargs="+", default=["f32", "f16"])
    options, worst = parser.parse_args(), 1.0
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)!r}: use {', '.join(CASES)}")
    for case, target, precision in product(options.cases or CASES, options.targets, options.precisions):
        name, symbols, fixed, tried = CASES[case]
        source, narrow = open_source(model_path(name)), None if precision == "f32" else precision
        dynamic = kernels(source, Settings(target, fixed, narrow))
        print(f"{case} {target} {precision}: {len({each.name for _, each in dynamic})} kernels;", end="")
        for values in tried:
            sizes = dict(zip(symbols, values, strict=True))
            pinned = kernels(source, Settings(target, fixed | sizes, narrow))
            worst = min(worst, ratio := least_ratio(running(dynamic, sizes), running(pinned, sizes)))
            print(f"  {'x'.join(map(str, values))} {math.floor(100 * ratio) / 100:.2f}", end="", flush=True)
        print()
    return int(worst < 0.5)


if __name__ == "__main__":
    sys.exit(main())
