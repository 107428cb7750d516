import pytest

from tilewright.system.control_groups import memory_limits

CONTAINER = "40 36 0:36 /docker/id /sys/fs/cgroup/memory rw shared:5 - cgroup cgroup rw,memory\n"
HYBRID = "46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
V1 = "memory.limit_in_bytes"


@pytest.mark.parametrize(
    ("membership", "mounts", "files", "expected"),
    [
        ("0::/a/b", "", {"a/b/memory.max": "max\n", "other/memory.max": "1\n"}, None),
        ("0::/a/b", "", {"a/b/memory.max": "900\n", "a/memory.max": "500\n"}, 500),
        ("0::/a:b c", "", {"a:b c/memory.max": "400\n", "memory.max": "500\n"}, 400),
        ("0::/not/mounted", "", {"memory.max": "500\n"}, 500),
        ("0::/a", HYBRID, {"unified/a/memory.max": "500\n"}, 500),
        ("4:memory:/a/b", "", {f"memory/a/b/{V1}": "9223372036854771712\n", f"memory/a/{V1}": "7\n"}, 7),
        ("4:memory:/docker/id/job", CONTAINER, {f"memory/job/{V1}": "3\n", f"memory/{V1}": "7\n"}, 3),
        ("4:memory:/docker/id", CONTAINER, {"memory/memory.stat": "rss 1\nhierarchical_memory_limit 6\n"}, 6),
    ],
)
def test_the_least_memory_limit_is_found(tmp_path, membership, mounts, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    files |= {"proc/self/cgroup": f"1:cpu:/other\n{membership}\n", "proc/self/mountinfo": mounts}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert min(memory_limits(tmp_path), default=None) == expected


def test_a_system_without_control_groups_has_no_limit(tmp_path):
    assert not list(memory_limits(tmp_path))
