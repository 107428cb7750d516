"""Run the entries of PyTorch's `op_db` through `torch.export` and our kernels, beside eager mode.

`python -m support.op_db [--types f32,i64] [--samples 3] [WORD...]`, with `tests` on the path, prints each
entry that is not right.
"""

import argparse
import logging
import warnings
from collections import Counter
from unittest import mock

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import tilewright as tw

TYPES = {
    "f32": torch.float32,
    "i64": torch.int64,
    "bool": torch.bool,
    "f64": torch.float64,
    "bf16": torch.bfloat16,
}
TYPES |= {"c64": torch.complex64, "f16": torch.float16, "u8": torch.uint8, "i32": torch.int32}
SAMPLES = {"f32": 3, "i64": 1, "bool": 1, "f64": 1, "bf16": 1}
TOLERANCE = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 4e-2}
ENTRIES = {entry.full_name: entry for entry in op_db}
UNDEFINED = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
"""These give whatever was in memory."""
ANY_OF_EQUALS = ("topk", "kthvalue", "mode")
"""PyTorch leaves open which of several equal elements their indices point to."""


class Call(torch.nn.Module):
    """A sample, with its tensors as the inputs."""

    def __init__(self, entry, sample):
        super().__init__()
        self.function = entry.op
        self.leaves, self.spec = tree_flatten((sample.input, sample.args, sample.kwargs))

    def inputs(self):
        return tuple(x.detach().clone() for x in self.leaves if isinstance(x, torch.Tensor))

    def forward(self, *tensors):
        given = iter(tensors)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in self.leaves]
        first, positional, named = tree_unflatten(leaves, self.spec)
        return self.function(first, *positional, **named)


def samples_of(entry, dtype, count, seed=0):
    """The first, and others that are spread over the rest. With a seed, any."""
    torch.manual_seed(seed)
    with mock.patch("inspect.stack", list):  # PyTorch would search it for a test of its own, slowly.
        samples = list(entry.sample_inputs("cpu", dtype))
    if seed:
        return [samples[n] for n in np.random.default_rng(seed).permutation(len(samples))[:count]]
    places = np.linspace(len(samples) - 1, 0, min(count, len(samples))).astype(int)
    return [samples[n] for n in places[::-1]]


def as_torch(array):
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def assert_agrees(actual, expected, values=True):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
        f"{actual.dtype} {tuple(actual.shape)}, expected {expected.dtype} {tuple(expected.shape)}"
    )
    if values:
        tolerance = TOLERANCE.get(expected.real.dtype if expected.is_complex() else expected.dtype, 0)
        sizes = expected.abs()[expected.isfinite()] if tolerance else expected.new_zeros(0)
        scale = min(float(sizes.max()), 100) if sizes.numel() else 0
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance * scale, equal_nan=True)


def pointed_to(entry, sample, values, indices):
    """The values, the elements at the indices, and which of those repeat."""
    position = 0 if entry.name == "mode" else 1
    dim = sample.kwargs.get("dim", (*sample.args, -1, -1)[position])
    x = torch.atleast_1d(sample.input.detach())
    places = indices if indices.ndim == x.ndim else indices.unsqueeze(dim)
    return [values, x.gather(dim, places).view(indices.shape), places.sort(dim).values.diff(dim=dim) == 0]


def draws_random_numbers(program):
    tags = (tag for node in program.graph.nodes for tag in getattr(node.target, "tags", ()))
    return torch.Tag.nondeterministic_seeded in tags


def outcome(entry, sample):
    """("right" | "wrong" | "refused" | "not exported", why). Any other exception is a fault."""
    call = Call(entry, sample)
    theirs, ours = call.inputs(), call.inputs()
    try:
        expected = call(*theirs)
        program = torch.export.export(call, call.inputs())
    except Exception as error:
        return "not exported", type(error).__name__
    try:
        model = tw.compile(program)
        results = model(*ours)
    except tw.Error as error:
        return "refused", str(error)
    wanted = [x for x in tree_leaves(expected) if x is not None]
    wanted = [x if torch.is_tensor(x) else torch.from_numpy(np.array(x)) for x in wanted]
    is_defined = entry.name not in UNDEFINED and not (
        model.program.is_random and draws_random_numbers(program)
    )
    try:
        assert len(results) == len(wanted), f"{len(results)} results, expected {len(wanted)}"
        results = list(map(as_torch, results))
        if entry.name in ANY_OF_EQUALS:
            results, wanted = pointed_to(entry, sample, *results), pointed_to(entry, sample, *wanted)
        for actual, each in zip([*results, *ours], [*wanted, *theirs], strict=True):
            assert_agrees(actual, each.detach(), is_defined)
    except AssertionError as error:
        return "wrong", f"{' '.join(str(error).split())} for {sample.summary()}"
    return "right", ""


def verdict(name, type, count=None, seed=0):
    """The worst outcome of an entry's samples."""
    entry, order = ENTRIES[name], ["wrong", "refused", "right", "not exported"]
    if TYPES[type] not in entry.supported_dtypes("cpu"):
        return "not exported", "no such type"
    with warnings.catch_warnings(action="ignore"):
        samples = samples_of(entry, TYPES[type], count or SAMPLES.get(type, 1), seed)
        outcomes = [outcome(entry, sample) for sample in samples]
    return min(outcomes, key=lambda each: order.index(each[0]), default=("not exported", "no samples"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="parts of entries' names; with a final $, whole names")
    parser.add_argument("--types", default="f32")
    parser.add_argument("--samples", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--part", default="0/1", help="which of so many interleaved parts")
    arguments = parser.parse_args()
    logging.disable(logging.CRITICAL)
    part, parts = map(int, arguments.part.split("/"))
    words = arguments.words
    names = [n for n in ENTRIES if not words or any(w == f"{n}$" or w in n for w in words)][part::parts]
    for type in arguments.types.split(","):
        counts = Counter()
        for name in names:
            try:
                kind, why = verdict(name, type, arguments.samples, arguments.seed)
            except Exception as error:
                kind, why = "crashed", repr(error)
            counts[kind] += 1
            if kind not in ("right", "not exported"):
                print(f"{type} {name}: {kind}: {why[:400]}", flush=True)
        print(type, dict(counts), flush=True)


if __name__ == "__main__":
    main()
