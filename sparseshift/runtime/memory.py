"""Refusing work that cannot fit, before the system kills the job for it."""

import os

from sparseshift.errors import TooLargeError
from sparseshift.runtime.control_groups import memory_limit

_GIGABYTE = 1e9


def granted_memory() -> float:
    """Bytes that the process may use: the least of the machine's, its control groups' and its SLURM job's."""
    limits = [memory_limit()]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for megabytes, units in (("SLURM_MEM_PER_NODE", ""), ("SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE")):
        if os.environ.get(megabytes, "").strip("0").isdecimal():
            limits.append(int(os.environ[megabytes]) * 2**20 * int(os.environ.get(units, 1)))
    return min(limits)


def require_memory(needed: float, what: str, remedy: str) -> None:
    if needed > _GIGABYTE / 10 and needed > (granted := granted_memory()):
        raise TooLargeError(
            f"{what} would need about {needed / _GIGABYTE:,.1f} GB, and this process may use "
            f"{granted / _GIGABYTE:,.1f} GB; {remedy}"
        )
