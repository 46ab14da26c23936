"""Limits that Linux control groups put on this process, as SLURM, systemd and containers do.

A limit on any ancestor of the process's group binds it too. Both versions of the interface are read, since a machine
may keep some controllers in each.
"""

import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")


def memory_limit() -> float:
    """Bytes, or infinity."""
    names = "memory.max", "memory.limit_in_bytes"
    return min(
        (limit for group in _groups("memory") for name in names for limit in _numbers(group / name)), default=math.inf
    )


@cache
def cpu_limit() -> float:
    """The cores' worth of time that the process may spend, or infinity. Every call asks, so it is read once."""
    limit = math.inf
    for group in _groups("cpu"):
        names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
        match [number for name in names for number in _numbers(group / name)]:
            case [quota, period]:
                limit = min(limit, quota / period)
    return limit


def _groups(controller: str) -> Iterator[Path]:
    """The folders of the process's group and of those of its ancestors that it can see."""
    memberships = {}
    for line in _read(_PROCESS / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(",") or not controllers:
            memberships["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _read(_PROCESS / "mountinfo").splitlines():
        fields = line.split(" ")
        root, mount_point, kind, options = fields[3], fields[4], fields[-3], fields[-1]
        if kind in memberships and (kind == "cgroup2" or controller in options.split(",")):
            # A container sees only a subtree, whose root is at the mount point.
            group = memberships[kind]
            inside = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
            yield from (Path(mount_point, level) for level in (inside, *inside.parents))


def _numbers(path: Path) -> list[int]:
    """No limit is written as "max" or -1, which are left out."""
    return [int(word) for word in _read(path).split() if word.isdecimal()]


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
