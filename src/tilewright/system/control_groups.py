"""The limits that Linux's control groups, of version 1 or 2, put on this process."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePath

ROOT = Path("/")


def cpu_limits(root: Path = ROOT) -> Iterator[float]:
    """In CPUs' worth of time."""
    for group in _groups("cpu", root):
        names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
        words = [word for name in names for word in _read(group / name).split()]
        if len(words) == 2 and words[0].isdigit():
            yield int(words[0]) / int(words[1])


def memory_limits(root: Path = ROOT) -> Iterator[int]:
    """In bytes. Version 1 also tells the limit of groups above those that a container can see."""
    for group in _groups("memory", root):
        inherited = _read(group / "memory.stat").partition("hierarchical_memory_limit")[2].split()[:1]
        own = [_read(group / name).strip() for name in ("memory.max", "memory.limit_in_bytes")]
        yield from (int(limit) for limit in own + inherited if limit.isdigit())


def _groups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's group and of those above it."""
    for membership in _read(root / "proc/self/cgroup").split("\n")[:-1]:
        _, controllers, path = membership.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        usual = "/", f"/sys/fs/cgroup/{controllers}"
        for top, place in list(_mounts(controller if controllers else None, root)) or [usual]:
            group = PurePath(path).relative_to(top) if PurePath(path).is_relative_to(top) else PurePath()
            yield from (root / place.lstrip("/") / level for level in (group, *group.parents))


def _mounts(controller: str | None, root: Path) -> Iterator[tuple[str, str]]:
    """Which group is mounted where: a container is shown only its own. Version 2 names no controller."""
    for mount in _read(root / "proc/self/mountinfo").split("\n")[:-1]:
        where, _, what = (part.split(" ") for part in mount.partition(" - "))
        if what[0] == "cgroup" and controller in what[-1].split(",") if controller else what[0] == "cgroup2":
            yield where[3], where[4]


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
