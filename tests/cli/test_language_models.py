import numpy as np
import pytest
from support.decoders import config_of, write_folder, write_gguf

import tilewright as tw
from tilewright.cli.inputs import seeded_inputs

CONFIG = config_of("llama", num_hidden_layers=1)


@pytest.mark.one_in(4)
@pytest.mark.parametrize(
    ("command", "shown"), [("check", "'logits' matches"), ("explain", "logits"), ("profile", "q_proj")]
)
def test_commands_take_a_folder(cli, tmp_path, command, shown):
    result = cli(command, write_folder(tmp_path / "model", CONFIG), "--shape", "input_ids=1x2")
    assert result.status == 0 and shown in result.out


def test_seeded_positions_cover_the_whole_cache(cli, tmp_path):
    assert (
        cli("compile", write_gguf(tmp_path / "a.gguf", CONFIG), "-o", "a.twm", "--shape", "n=1").status == 0
    )
    np.testing.assert_array_equal(
        seeded_inputs(tw.load("a.twm").program, {"past": 4})["positions"], [range(4)]
    )


def test_no_file_of_the_model_is_overwritten(refused, tmp_path):
    folder = write_folder(tmp_path / "model", CONFIG)
    assert "a file that this command reads" in refused("compile", folder, "-o", folder / "model.safetensors")


@pytest.mark.one_in(2)
@pytest.mark.parametrize("past", [0, 70])
def test_a_step_with_a_pinned_past(cli, tmp_path, past):
    result = cli(
        "check", write_gguf(tmp_path / "a.gguf", CONFIG), "--shape", "n=1", "--shape", f"past={past}"
    )
    assert result.status == 0 and "'logits' matches" in result.out
