"""Other people's test data, which lies beside the repository."""

import os
from pathlib import Path

import pytest


def shared_folder(name):
    """Skips the calling module if the folder is absent. In CI it fails instead."""
    folder = Path(__file__).parents[3] / "shared" / name
    if not folder.is_dir():
        if os.environ.get("TILEWRIGHT_NEEDS_SHARED"):
            pytest.fail(f"{folder} is absent, and TILEWRIGHT_NEEDS_SHARED is set", pytrace=False)
        pytest.skip(f"../shared/{name} is absent", allow_module_level=True)
    return folder
