"""Print the largest error of each mathematical function, as the table in docs/numerics.md."""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.accuracy import FUNCTIONS, HAS_LONG_DOUBLE, largest_error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cpu", help="cpu, or cuda:sm_80 on a GPU or the simulator")
    parser.add_argument("--count", type=int, default=1_000_000, help="arguments for each function and type")
    options = parser.parse_args()
    if not HAS_LONG_DOUBLE:
        parser.error("the oracle needs a long double that is wider than f64, as on x86-64")
    print("| Function | f32 | f64 |\n|---|---:|---:|")
    for name, function in FUNCTIONS.items():
        single, double = (
            largest_error(function, dtype, options.count, options.target)[0]
            for dtype in (np.float32, np.float64)
        )
        print(f"| `{name}` | {single:.1f} | {double:.1f} |", flush=True)


if __name__ == "__main__":
    main()
