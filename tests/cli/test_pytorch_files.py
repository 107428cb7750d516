"""Commands on a program with all that a caller sees otherwise than kernels do."""

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="needs the extra [torch]")


class Counting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.tensor([3.0]))

    def forward(self, z, x):
        self.calls += 1
        x *= 2
        return {"y": z * self.calls}


@pytest.fixture
def program(cli):
    examples = torch.ones(2, dtype=torch.complex64), torch.ones(2)
    torch.export.save(torch.export.export(Counting(), examples), "counting.pt2")
    return "counting.pt2"


def test_complex_numbers_are_pairs_and_a_buffer_may_be_left_out(cli, program):
    np.savez("in.npz", z=np.array([1 + 2j, 3j], "c8"), x=np.array([1, 2], "f4"))
    np.savez("expected.npz", y=np.array([4 + 8j, 12j], "c8"))
    result = cli("run", program, "--inputs", "in.npz", "--expect", "expected.npz")
    assert result.status == 0
    assert result.out.splitlines()[:3] == ["y=2x2xf32=4.0,8.0,0.0,12.0", "calls=1xf32=4.0", "x=2xf32=2.0,4.0"]


def test_every_command_takes_it_with_seeded_inputs(cli, program):
    assert cli("compile", program, "-o", "counting.twm").status == 0
    assert cli("check", program).status == 0
    for command in (["run"], ["explain"], ["bench", "--seconds", "0.01"], ["profile", "--seconds", "0.01"]):
        assert cli(*command, "counting.twm").status == 0
