"""The ways in which weights are stored."""

import json

import gguf
import ml_dtypes
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from safetensors.numpy import save_file
from support.decoders import config_of, gguf_tensors, ids_of, quantised, weights_of, write_folder, write_gguf

import tilewright as tw

LLAMA = config_of("llama", num_hidden_layers=1)
WIDE = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1}


def logits_of(source, **options):
    """Of two steps. With pinned sizes there are fewer kernels to compile."""
    session = tw.compile(source, shapes={"batch": 2, "n": 3}, **options).session()
    return np.stack([session(ids)[0] for ids in np.split(ids_of(2, 6), 2, 1)])


@pytest.mark.one_in(4)
@pytest.mark.parametrize(
    ("kind", "is_tied", "formats"),
    [
        ("llama", True, "Q4_0"),
        ("llama", False, "Q8_0 Q4_1 Q5_0 Q5_1 F16 BF16 IQ4_NL"),
        ("llama", True, "Q6_K Q4_K Q4_K Q5_K Q2_K Q3_K IQ4_XS"),
        ("phi3", False, "Q4_K Q8_0 TQ1_0 TQ2_0 MXFP4"),
    ],
)
def test_blocks_match_their_own_numbers(kind, is_tied, formats, tmp_path):
    """The matrices take the formats in turn."""
    config, random = config_of(kind, **WIDE, tie_word_embeddings=is_tied), np.random.default_rng(0)
    packed, plain, formats = gguf_tensors(config), gguf_tensors(config), formats.split()
    for number, name in enumerate(name for name, x in plain.items() if x.ndim == 2):
        format = Type[formats[number % len(formats)]]
        packed[name] = quantised(plain[name], format, random), format
        plain[name] = gguf.dequantize(*packed[name])
    files = [write_gguf(tmp_path / f"{n}.gguf", config, {}, each) for n, each in enumerate([packed, plain])]
    np.testing.assert_allclose(*map(logits_of, files), atol=1e-3)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("format", [Type.Q8_0, Type.F16])
def test_a_tied_table_is_stored_once_and_narrow(format, tmp_path):
    config = config_of("llama", num_hidden_layers=1, tie_word_embeddings=True)
    table = np.random.default_rng(0).standard_normal((4096, 64), np.float32)
    data = gguf.quantize(table, format)
    tensors = gguf_tensors(config) | {"token_embd.weight": (data, format)}
    model = tw.compile(write_gguf(tmp_path / "a.gguf", config, {"vocab_size": 4096}, tensors))
    assert model.program.weights.nbytes < 1.1 * sum(
        x[0].nbytes if isinstance(x, tuple) else x.nbytes for x in tensors.values()
    )


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return logits_of(write_folder(tmp_path_factory.mktemp("plain"), LLAMA))


def test_a_split_file_by_any_part_or_its_folder(tmp_path, expected):
    write_gguf(tmp_path / "a.gguf", LLAMA, split_max_tensors=5)
    parts = [path.rename(path.with_suffix(".GGUF")) for path in sorted(tmp_path.iterdir())]
    assert len(parts) == 3
    for source in parts[1], tmp_path:
        np.testing.assert_allclose(logits_of(source), expected, atol=1e-5)
    parts[2].unlink()
    with pytest.raises(tw.Error, match=r"cannot read '.*00003-of-00003"):
        tw.compile(parts[0])
    with pytest.raises(tw.Error, match=r"split\.count is 3"):
        tw.compile(parts[0].rename(tmp_path / "renamed.gguf"))


def test_shards_without_the_prefix_and_with_old_buffers(tmp_path, expected):
    weights = {name.removeprefix("model."): x for name, x in weights_of(LLAMA).items()}
    weights["layers.0.self_attn.rotary_emb.inv_freq"] = np.ones(8, np.float32)
    places = {name: f"part {n % 2}.safetensors" for n, name in enumerate(weights)}
    for file in set(places.values()):
        save_file({name: x for name, x in weights.items() if places[name] == file}, tmp_path / file)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    (tmp_path / "config.json").write_text(json.dumps(LLAMA, indent=1), "utf-8-sig", newline="\r\n")
    np.testing.assert_array_equal(logits_of(tmp_path), expected)


def test_a_tied_head_that_differs_is_used(tmp_path, expected):
    folder = write_folder(tmp_path, LLAMA | {"tie_word_embeddings": True}, weights_of(LLAMA))
    np.testing.assert_array_equal(logits_of(folder), expected)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_are_computed_in_f32(dtype, tmp_path):
    narrow = {name: x.astype(dtype) for name, x in weights_of(LLAMA).items()}
    wide = {name: x.astype(np.float32) for name, x in narrow.items()}
    folders = write_folder(tmp_path / "narrow", LLAMA, narrow), write_folder(tmp_path / "wide", LLAMA, wide)
    np.testing.assert_allclose(*map(logits_of, folders), atol=1e-5)


def test_a_precision_applies(tmp_path, expected):
    assert 1e-4 < np.abs(logits_of(write_folder(tmp_path, LLAMA), precision="w8") - expected).max() < 0.3


def test_a_compiled_model_no_longer_needs_its_file(tmp_path, expected):
    path = write_gguf(tmp_path / "a.gguf", LLAMA)
    session = tw.compile(path).session()
    path.write_bytes(bytes(path.stat().st_size))
    np.testing.assert_allclose(session(ids_of(2, 6))[0], expected[1], atol=1e-4)
