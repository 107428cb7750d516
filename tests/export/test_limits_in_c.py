"""An export reads the limits of control groups as Python does."""

from importlib.resources import files

import pytest
from support.exports import STRICT, command, needs

pytestmark = needs("cc")

HEADERS = "inttypes", "sched", "stdbool", "stdio", "string", "unistd"
MACHINE = """
#define fopen(path, mode) fopen(&(path)[1], mode)
#define sched_getaffinity(process, size, set) ((void)(set), 1)
#define sysconf(name) (name == _SC_NPROCESSORS_ONLN ? 8 : 1000)
"""
MAIN = 'int main(void) { printf("%d %zu", usable_cores(), usable_bytes()); }\n'


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """It sees 8 cores and a million bytes, and takes its working folder for the root."""
    folder, limits = tmp_path_factory.mktemp("limits"), files("tilewright.export") / "c" / "limits.c"
    head = "".join(f"#include <{name}.h>\n" for name in HEADERS)
    (folder / "main.c").write_text(head + MACHINE + limits.read_text() + MAIN)
    command("cc", *STRICT.split(), "-D_GNU_SOURCE", "main.c", cwd=folder)
    return folder / "a.out"


def version_1(quota):
    return {"cpu/a/cpu.cfs_quota_us": quota, "cpu/a/cpu.cfs_period_us": "100"}


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100", "a/b/memory.max": "max"}, "8 1000000"),
        ("0::/a/b", {"a/b/cpu.max": "500 100", "a/cpu.max": "350 100", "a/memory.max": "5000"}, "3 5000"),
        ("0::/", {"cpu.max": "50 100"}, "1 1000000"),
        ("3:cpuacct,cpu:/a\n2:memory:/m", version_1("200") | {"memory/memory.limit_in_bytes": "7"}, "2 7"),
        ("3:cpu,cpuacct:/a", version_1("-1"), "8 1000000"),
        ("3:cpuset:/a", version_1("200"), "8 1000000"),
    ],
)
def test_the_least_limit_of_a_group_and_those_above_it_holds(program, tmp_path, membership, limits, expected):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in {**texts, "proc/self/cgroup": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert command(program, cwd=tmp_path).stdout == expected
