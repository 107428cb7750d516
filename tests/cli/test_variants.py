import json

import numpy as np
import onnx
import pytest
from support.graphs import GPU_TARGETS
from support.kernel_models import AROUND_THE_GUARD, DEPTH, batched_product, deep_product
from support.onnx_models import random

from tilewright.kernels import arithmetic

ON_A_GPU = "--target", "cuda:sm_80", "--device", GPU_TARGETS["cuda:sm_80"]


@pytest.fixture(params=AROUND_THE_GUARD, ids=["few", "many"])
def report(request, cli):
    """Runs a command on a product that has two variants, and knows the kernel that must run."""
    onnx.save(batched_product(), "model.onnx")
    np.savez("inputs.npz", x=random(*request.param, DEPTH))

    def run(command, *options):
        result = cli(command, "model.onnx", "--inputs", "inputs.npz", *ON_A_GPU, *options, "--json")
        return json.loads(result.out)

    run.kernel, run.rows = f"contract_{AROUND_THE_GUARD.index(request.param)}", np.prod(request.param)
    return run


@pytest.mark.one_in(2)
def test_check_passes_and_blames_the_variant_that_ran(report, monkeypatch):
    assert report("check")["matches"]
    right = arithmetic.elementwise
    monkeypatch.setattr(
        arithmetic,
        "elementwise",
        lambda kind, *x: right(kind, *x) * 1.01 if kind == "max" else right(kind, *x),
    )
    assert report("check")["difference"]["kernel"] == report.kernel


@pytest.mark.one_in(2)
def test_profile_and_bench_count_only_the_variant_that_ran(report):
    (row,) = (each for each in report("profile", "--seconds", "0.001")["kernels"] if each["kind"] != "host")
    assert (row["name"], row["calls"]) == (report.kernel, 1)
    assert 1 <= row["flops"] / (2 * report.rows * DEPTH * 96) < 1.1
    assert report("bench", "--seconds", "0.001")["dispatches"] == 1


def test_check_judges_the_parts_of_a_split_product_and_their_sum(cli):
    onnx.save(deep_product(), "model.onnx")
    np.savez("inputs.npz", x=random(2, 3, 1024))
    result = cli("check", "model.onnx", "--inputs", "inputs.npz", *ON_A_GPU, "--json")
    assert json.loads(result.out)["matches"]
