"""The files named ``on_each_rank_*.py`` are tests that `test_launch.py` runs under ``mpiexec``."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
ON_THIS_MACHINE = {"UCX_TLS": "self,sm", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "HYDRA_IFACE": "lo"}
# There may be more ranks than cores, so one that waits must sleep.
SHARING_CORES = {"OMP_NUM_THREADS": "1", "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1"}


@pytest.fixture(scope="session")
def mpiexec():
    """Run Python with these arguments on so many ranks."""
    # MPICH's single-node launcher opens no port.
    launcher = shutil.which("mpiexec.gforker", path=PATH) or shutil.which("mpiexec", path=PATH)
    if not (launcher and importlib.util.find_spec("mpi4py") and importlib.util.find_spec("petsc4py")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("MPI or PETSc is not installed")

    def run(ranks, *arguments, folder=None):
        command = [launcher, "-n", str(ranks), sys.executable, *map(str, arguments)]
        environment = os.environ | ON_THIS_MACHINE | SHARING_CORES | {"PATH": PATH, "MPIEXEC_TIMEOUT": "400"}
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=420)

    return run


@pytest.fixture
def comm():
    from mpi4py import MPI

    return MPI.COMM_WORLD


@pytest.fixture
def ranks(comm):
    from sparseshift.linalg.ranks import Ranks

    return Ranks(comm)


@pytest.fixture
def petsc_options(ranks):
    """PETSc's options database, emptied afterwards."""
    yield (database := ranks.petsc.Options())
    for name in database.getAll():
        del database[name]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """An assertion that fails on one rank must not leave the others waiting."""
    if not item.path.name.startswith("on_each_rank"):
        return (yield)
    try:
        return (yield)
    except BaseException as error:
        from traceback import format_exception

        from mpi4py import MPI

        if MPI.COMM_WORLD.size > 1:
            item.config.pluginmanager.getplugin("capturemanager").stop_global_capturing()
            print(item.nodeid, *format_exception(error, limit=-8), file=sys.stderr, flush=True)
            MPI.COMM_WORLD.Abort(1)
        raise
