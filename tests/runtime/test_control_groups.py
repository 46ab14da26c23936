"""Control groups as SLURM and containers lay them out, in a folder that stands in for /proc and /sys."""

import math
import os

import pytest

from sparseshift.errors import TooLargeError
from sparseshift.runtime import control_groups
from sparseshift.runtime.memory import require_memory
from sparseshift.runtime.threads import granted_cores

MB = 10**6
V1 = ["/ {}/memory rw - cgroup cgroup rw,memory", "/ {}/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct"]
V2 = ["/ {} rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"]
LAYOUTS = {
    "version 2, limits on a job above its step": (
        "0::/slurm/job_7/step_0",
        V2,
        {
            "slurm/memory.max": 900 * MB,
            "slurm/job_7/memory.max": 300 * MB,
            "slurm/job_7/cpu.max": "250000 100000",
            "slurm/job_7/step_0/memory.max": "max",
            "slurm/job_7/step_0/cpu.max": "max 100000",
            "slurm/job_8/memory.max": 1,
        },
    ),
    "version 1, another path for each controller": (
        "5:cpuset:/other\n4:memory:/slurm/job_7\n2:cpu,cpuacct:/a:b/c\n0::/",
        [*V1, "/ {}/unified rw - cgroup2 cgroup2 rw"],
        {
            "memory/memory.limit_in_bytes": 2**63 - 4096,
            "memory/slurm/job_7/memory.limit_in_bytes": 300 * MB,
            "cpu,cpuacct/a:b/cpu.cfs_quota_us": 150000,
            "cpu,cpuacct/a:b/cpu.cfs_period_us": 50000,
            "cpu,cpuacct/a:b/c/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/a:b/c/cpu.cfs_period_us": 100000,
        },
    ),
    "a container that sees only its own subtree": (
        "0::/docker/abc/inner",
        ["/docker/abc {} ro - cgroup2 cgroup2 rw"],
        {"inner/memory.max": 300 * MB, "cpu.max": "300000 100000"},
    ),
}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(control_groups, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name in ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"):
        monkeypatch.delenv(name, raising=False)
    control_groups.cpu_limit.cache_clear()
    yield tmp_path
    control_groups.cpu_limit.cache_clear()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_tightest_limit_above_the_process_binds(machine, layout):
    memberships, mounts, files = LAYOUTS[layout]
    (machine / "cgroup").write_text(memberships)
    mounts = ["/ / rw - ext4 /dev/sda rw", *mounts]
    (machine / "mountinfo").write_text("".join(f"30 20 0:1 {line.format(machine / 'sys')}\n" for line in mounts))
    for name, value in files.items():
        (machine / "sys" / name).parent.mkdir(parents=True, exist_ok=True)
        (machine / "sys" / name).write_text(f"{value}\n")

    assert granted_cores() == 3
    require_memory(299 * MB, "it", "do less")
    with pytest.raises(TooLargeError, match=r"may use 0\.3 GB"):
        require_memory(400 * MB, "it", "do less")


@pytest.mark.usefixtures("machine")
def test_a_system_without_control_groups_sets_no_limit():
    assert (control_groups.memory_limit(), granted_cores()) == (math.inf, 64)
