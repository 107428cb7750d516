from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("torch") else ["test_*.py"]


@pytest.fixture(autouse=True)
def programs(monkeypatch):
    """Those that the backend has compiled."""
    import torch

    from tilewright.torch_backend import partition, piece

    made, compile = [], piece.compile_module
    monkeypatch.setattr(piece, "compile_module", lambda *given: made.append(compile(*given)) or made[-1])
    partition.LEFT_TO_PYTORCH.clear()
    torch.compiler.reset()
    torch.manual_seed(0)
    return made
