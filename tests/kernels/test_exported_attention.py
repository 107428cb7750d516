"""Attention as models hold it reaches Hopper's own instructions."""

import numpy as np
import pytest
from onnx import helper
from onnx.helper import make_node as node
from support.decoders import config_of, ids_of, write_folder
from support.graphs import HOPPER, assert_matches, device_for
from support.onnx_models import i64, make_model, random, run_onnxruntime
from support.sampling import slow
from targets.test_cuda import assemble

import tilewright as tw

BATCH, LENGTH, PAST = 2, 70, 9


def heads(name, permutation):
    return [
        node("Reshape", [name, "by_head"], [f"{name}4"]),
        node("Transpose", [f"{name}4"], [f"{name}t"], perm=permutation),
    ]


def spelled_out(dtype):
    """As PyTorch writes causal SDPA after one product for all three."""
    nodes = [
        node("Split", ["x"], ["q", "k", "v"], axis=2, num_outputs=3),
        *heads("q", [0, 2, 1, 3]),
        *heads("k", [0, 2, 3, 1]),
        *heads("v", [0, 2, 1, 3]),
        node("Mul", ["qt", "root"], ["qs"]),
        node("Mul", ["kt", "root"], ["ks"]),
        node("MatMul", ["qs", "ks"], ["products"]),
        node("Shape", ["products"], ["square"], start=2),
        node("Expand", ["lowest", "square"], ["full"]),
        node("Trilu", ["full", "one"], ["mask"]),
        node("Add", ["products", "mask"], ["scores"]),
        node("Softmax", ["scores"], ["weights"]),
        node("MatMul", ["weights", "vt"], ["y"]),
    ]
    numbers = {"root": dtype(32**-0.25), "lowest": np.finfo(dtype).min, "one": i64(1)}
    inputs = {"x": random(BATCH, LENGTH, 192, dtype=dtype)}
    return nodes, inputs, {**numbers, "by_head": i64([0, 0, 2, 32])}


def projections(dtype, shared=64):
    sizes = {"q": 128, "k": shared, "v": shared}
    return {name: random(BATCH, LENGTH, n, dtype=dtype, seed=ord(name)) for name, n in sizes.items()}


def pasts(dtype):
    return {name: random(BATCH, 2, PAST, 32, dtype=dtype, seed=len(name)) for name in ("key", "value")}


def standard(dtype):
    only = node(
        "Attention", [*"qkv", "", "key", "value"], [*"yab"], is_causal=1, q_num_heads=4, kv_num_heads=2
    )
    return [only], projections(dtype) | pasts(dtype), {}


def multi_head(dtype):
    names, kept = [*"qkv", "bias", "kept"], np.int32(random(BATCH, LENGTH) > -1) | (np.arange(LENGTH) == 0)
    only = node("MultiHeadAttention", names, ["y"], num_heads=2, unidirectional=1, domain="com.microsoft")
    return [only], projections(dtype, 128) | {"kept": kept}, {"bias": random(384, dtype=dtype)}


def grouped(dtype):
    names = [*"qkv", "key", "value", "ends", "total"]
    only = node("GroupQueryAttention", names, [*"yab"], num_heads=4, kv_num_heads=2, domain="com.microsoft")
    lengths = {"ends": np.full(BATCH, LENGTH - 1, np.int32), "total": np.array(LENGTH, np.int32)}
    return [only], projections(dtype) | {n: x[:, :, :0] for n, x in pasts(dtype).items()} | lengths, {}


def assert_warpgroups(model, folder):
    """Variants for few queries take other kernels."""
    kernels = zip(model.program.kernels, model.program.binary.images, strict=True)
    *_, (kernel, ptx) = (each for each in kernels if each[0].name.rpartition("_")[0] == "attend")
    assert b"wgmma" in ptx and "band=()" not in kernel.schedule
    assemble(ptx, folder, "sm_90a")


@pytest.mark.one_in(8)
@pytest.mark.parametrize(("dtype", "precision"), [(np.float16, None), (np.float32, "bf16")])
@pytest.mark.parametrize("spelling", [spelled_out, standard, multi_head, grouped])
def test_each_spelling_reaches_warpgroups(spelling, dtype, precision, tmp_path):
    nodes, inputs, constants = spelling(dtype)
    shapes = {name: [*["batch", "length"][: x.ndim], *x.shape[2:]] for name, x in inputs.items()}
    shapes |= {name: ["batch", 2, "past", 32] for name in ("key", "value")}
    source = make_model(nodes, inputs, constants, shapes=shapes, opset=23)
    source.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    model = tw.compile(source, HOPPER, device=device_for(HOPPER), precision=precision)
    actual, expected = model(**inputs)[0], run_onnxruntime(source, inputs)[0]
    assert_matches(actual, expected, slack=2000 if precision else 1)
    assert_warpgroups(model, tmp_path)


def causal(q, k, v):
    import jax

    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def narrow_softmax(q, k, v):
    import jax
    import jax.numpy as jnp

    scores = jnp.einsum("bqhd,bkhd->bhqk", q / 8, jnp.repeat(k, 2, 2))
    is_seen = jnp.tril(jnp.ones(scores.shape[-2:], bool))
    weights = jax.nn.softmax(jnp.where(is_seen, scores, jnp.finfo(q.dtype).min))
    return jnp.einsum("bhqk,bkhd->bqhd", weights, jnp.repeat(v, 2, 2))


@pytest.mark.one_in(4)
@pytest.mark.parametrize("function", [causal, narrow_softmax])
def test_jax_attention_is_fused(function, tmp_path):
    jax = pytest.importorskip("jax")
    arrays = [random(2, LENGTH, n, 32, seed=seed).astype("bfloat16") for seed, n in enumerate((4, 2, 2))]
    sizes = jax.export.symbolic_shape("batch, length")
    types = [jax.ShapeDtypeStruct((*sizes, *x.shape[2:]), x.dtype) for x in arrays]
    source = jax.export.export(jax.jit(function))(*types)
    on_cpu, model = tw.compile(source), tw.compile(source, HOPPER, device=device_for(HOPPER))
    for each in on_cpu, model:
        assert not any(kernel.name.startswith("contract") for kernel in each.program.kernels)
        assert_matches(each(*arrays)[0], np.asarray(function(*arrays)))
    assert_warpgroups(model, tmp_path)


@slow
@pytest.mark.parametrize("precision", [None, "f16"])
def test_a_decoders_session(precision, tmp_path):
    config = config_of("qwen2", use_sliding_window=True, sliding_window=9, max_window_layers=1)
    folder = write_folder(tmp_path, config)
    model = tw.compile(folder, HOPPER, device=device_for(HOPPER), precision=precision)
    session, reference = model.session(), tw.compile(folder).session()
    for count in 66, 1, 3, 1:
        ids = ids_of(2, count, seed=count)
        assert_matches(session(ids)[0], reference(ids)[0], slack=1000 if precision else 10)
    kernels = zip(model.program.kernels, model.program.binary.images, strict=True)
    tokens = [ptx for kernel, ptx in kernels if kernel.name.startswith("attend_to_cache")]
    assert b"cp.async.bulk" not in b"".join(tokens)
    assemble(tokens[0], tmp_path, "sm_90a")
    if precision:
        assert_warpgroups(model, tmp_path)
