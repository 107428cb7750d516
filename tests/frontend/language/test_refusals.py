"""Nothing that could change a result is ignored."""

import gguf
import numpy as np
import pytest
from support.decoders import config_of, gguf_tensors, weights_of, write_folder, write_gguf

import tilewright as tw
from tilewright.frontend.language import import_language_model

LLAMA = config_of("llama")


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"model_type": "mixtral"}, "model_type is 'mixtral'.*llama, mistral"),
        ({"model_type": None}, "lacks the setting model_type"),
        ({"hidden_act": "relu2"}, "hidden_act is 'relu2'"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_scaling.type is 'dynamic'"),
        ({"rope_parameters": {"rope_type": "proportional"}}, "rope_parameters.rope_type is 'proportional'"),
        ({"rope_parameters": {"mrope_section": [2, 3, 3]}}, "rope_parameters.mrope_section"),
        ({"rope_scaling": {"type": "linear"}}, "lacks the setting rope_scaling.factor"),
        ({"rope_scaling": "linear"}, "rope_scaling is 'linear'"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantization_config.*gptq"),
        ({"attn_logit_softcapping": 50.0}, "attn_logit_softcapping is 50"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ({"sliding_window": 4}, "sliding_window is 4"),
        ({"model_type": "qwen2", "layer_types": ["linear_attention"] * 2}, "layer_types"),
        ({"hidden_size": "64"}, "hidden_size is '64'"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"num_key_value_heads": 3}, "4 heads cannot share 3"),
        ({"head_dim": 15}, "cannot turn 15"),
        ({"num_hidden_layers": 3}, "lacks the tensor 'layers.2.input_layernorm.weight'"),
        ({"num_hidden_layers": 1}, "has the tensor 'layers.1"),
        ({"attention_bias": True}, "lacks the tensor 'layers.0.self_attn.q_proj.bias'"),
        ({"intermediate_size": 80}, r"gate_proj.weight' has the shape \(96, 64\).*\(80, 64\)"),
    ],
)
def test_settings_of_a_folder(settings, reason, tmp_path):
    with pytest.raises(tw.Error, match=reason):
        import_language_model(write_folder(tmp_path, LLAMA | settings, weights_of(LLAMA)))


def test_settings_that_cannot_change_a_result(tmp_path):
    harmless = {
        "_name_or_path": "a",
        "attention_dropout": 0.1,
        "torch_dtype": "float16",
        "unsloth_fixed": True,
    }
    harmless |= {"transformers.js_config": {"a": 1}, "final_logit_softcapping": None, "use_mrope": False}
    modules = (import_language_model(write_folder(tmp_path, each)) for each in (LLAMA, LLAMA | harmless))
    assert len(set(map(str, modules))) == 1


@pytest.mark.parametrize(
    ("keys", "tensors", "reason"),
    [
        ({"expert_count": 8}, {}, "llama.expert_count is 8"),
        ({"attention.clamp_kqv": 8.0}, {}, "llama.attention.clamp_kqv is 8"),
        ({"final_logit_softcapping": 30.0}, {}, "final_logit_softcapping"),
        ({"rope.scaling.type": "ntk"}, {}, "rope.scaling.type is 'ntk'"),
        ({"rope.scaling.type": "longrope"}, {}, "rope_factors_short"),
        ({"attention.head_count": [4, 2]}, {}, r"head_count is \[4, 2\]"),
        ({"block_count": 3}, {}, "lacks the tensor 'blk.2.attn_norm.weight'"),
        (
            {},
            {"blk.0.attn_q_norm.weight": np.ones(16, np.float32)},
            "has the tensor 'blk.0.attn_q_norm.weight'",
        ),
        ({}, {"rope_freqs.weight": np.ones(3, np.float32)}, "'rope_freqs.weight' to be 8 floats"),
        ({}, {"output.weight": np.ones((101, 64), np.int8)}, "'output.weight'.*i8"),
    ],
)
def test_keys_and_tensors_of_a_gguf_file(keys, tensors, reason, tmp_path):
    with pytest.raises(tw.Error, match=reason):
        import_language_model(write_gguf(tmp_path / "a.gguf", LLAMA, keys, gguf_tensors(LLAMA) | tensors))


def test_an_unknown_architecture(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "mamba")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    with pytest.raises(tw.Error, match=r"general\.architecture is 'mamba'"):
        tw.compile(tmp_path / "a.gguf")


@pytest.mark.parametrize("kept", [0, 3, 30, 700, 9000, -100])
def test_truncated_files(kept, tmp_path):
    file, folder = write_gguf(tmp_path / "a.gguf", LLAMA), write_folder(tmp_path / "folder", LLAMA)
    for source, path in (file, file), (folder, folder / "model.safetensors"):
        path.write_bytes(path.read_bytes()[:kept])
        with pytest.raises(tw.Error, match=f"{path.name}' is (truncated|not a GGUF file)"):
            import_language_model(source)


def test_shapes_past_the_context(tmp_path):
    with pytest.raises(tw.Error, match="context, 200"):
        import_language_model(write_folder(tmp_path, LLAMA), {"n": 201})
