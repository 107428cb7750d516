"""`python tasks.py demo [MODEL]` and `python tasks.py test`, on any system. Each sets up .venv, once."""

import argparse
import os
import platform
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
LAVAPIPE = ROOT / ".lavapipe/share/vulkan/icd.d" / f"lvp_icd.{platform.machine()}.json"
# Each includes those before it. The tests build a wheel without the network, so they need the build back end.
SETS = {
    "package": ["."],
    "test": [".[test]", "setuptools>=77"],
    "extras": [
        ".[lint,ray,stablehlo,test,torch,tune]",
        *("setuptools>=77", "torch==2.13.0", "transformers>=5", "ray[data]"),
    ],
}


def python(*arguments, cwd=ROOT):
    if status := subprocess.call([str(each) for each in (PYTHON, *arguments)], cwd=cwd):
        sys.exit(status)


def install(name):
    stamp = VENV / f"has-{name}"
    if stamp.exists() and stamp.stat().st_mtime >= (ROOT / "pyproject.toml").stat().st_mtime:
        return
    if not any(PYTHON.parent.glob("pip*")):
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    options = "--quiet", "--disable-pip-version-check", "--no-compile"
    python("-m", "pip", "install", *options, "--editable", *SETS[name])
    for each in list(SETS)[: list(SETS).index(name) + 1]:
        (VENV / f"has-{each}").touch()


def pytest(*arguments):
    install("test")
    if LAVAPIPE.exists():
        os.environ["VK_ICD_FILENAMES"] = str(LAVAPIPE)
    python("-m", "pytest", *arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["demo", "test", "extras", "properties"])
    parser.add_argument("model", nargs="?", help="for the demo")
    settings = parser.parse_args()
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("Tilewright needs Python 3.11 or later: run this with one, or make with PYTHON=path")
    # Most modules of the large packages are never imported. The others are compiled once, on first use.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    if settings.task == "demo":
        install("package")
        python(ROOT / "examples" / "demo.py", *(["--", settings.model] if settings.model else []), cwd=None)
    elif settings.task == "extras":
        install("extras")
    elif settings.task == "properties":
        os.environ.setdefault("TILEWRIGHT_PROPERTY_SECONDS", "1800")
        pytest("-s", "tests/test_properties.py")
    elif sys.platform == "linux":
        pytest("-n", "auto", "--dist", "worksteal")
    else:  # The rest of the suite leans on fork, guard pages, control groups and a C compiler.
        pytest("tests/test_platform.py", "tests/system/test_host.py")


if __name__ == "__main__":
    main()
