"""How many independent workgroups the zoo's large kernels have, when planned for many cores.

python benchmarks/blocks.py [--cores 64] [--each] [NAME ...]

A kernel is large if it does a hundredth of a call's arithmetic.
"""

import argparse
from collections import Counter

from zoo.catalogue import ZOO

import tilewright as tw
from tilewright.runtime.model import specialized, time_commands
from tilewright.runtime.program import Dispatch


def large_kernels(name: str, cores: int) -> Counter[tuple[str, int]]:
    """The share of the arithmetic, by a kernel's name and its workgroups."""
    model, inputs = tw.compile(ZOO[name].path(), f"cpu:x86-64-v3,cores={cores}"), ZOO[name].sample(0)
    flops = Counter[tuple[str, int]]()
    for commands, sizes, _ in time_commands(specialized(model, inputs), inputs).submissions:
        for each in (command for command in commands if isinstance(command, Dispatch)):
            flops[each.kernel, sizes[each.workgroups]] += sizes[each.flops]
    return Counter(
        {key: count / flops.total() for key, count in flops.items() if count >= flops.total() / 100}
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(ZOO), metavar="NAME")
    parser.add_argument("--cores", type=int, default=64)
    parser.add_argument("--each", action="store_true", help="also list the kernels")
    settings = parser.parse_args()
    print("| Model | Large kernels | Fewest workgroups | Median | Arithmetic with fewer than cores |")
    print("|---" * 5 + "|")
    for name in settings.names:
        kernels = large_kernels(name, settings.cores)
        counts = sorted(count for _, count in kernels)
        short = sum(share for (_, count), share in kernels.items() if count < settings.cores)
        print(
            f"| {name} | {len(counts)} | {counts[0]} | {counts[len(counts) // 2]} | {short:.0%} |", flush=True
        )
        for (kernel, count), share in kernels.most_common() if settings.each else ():
            print(f"| | {kernel}, {share:.0%} | {count} | | |")
