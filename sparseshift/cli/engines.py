"""``--mpi`` and ``--dask``: the executor that a command spreads its work over."""

import argparse
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.util import find_spec
from typing import Any, cast

from sparseshift.cli.arguments import Exit, say


def add_engine_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("many nodes").add_mutually_exclusive_group()
    group.add_argument("--mpi", action="store_true", help="under mpiexec or srun: rank 0 hands work to the other ranks")
    group.add_argument("--dask", metavar="ADDRESS", help="hand work to this Dask scheduler, such as tcp://HOST:8786")


def engine(args: argparse.Namespace) -> AbstractContextManager[Executor | None]:
    """The executor that the flags ask for, or None. Enter it before reading input: a worker rank never returns."""
    if args.mpi:
        _require("mpi4py", "mpi")
        return _mpi()
    if args.dask is not None:
        _require("distributed", "dask")
        return _dask(args.dask)
    # Ranks may be running different commands, so joining them unasked could drop all but the first.
    if os.environ.get("PMI_RANK", os.environ.get("OMPI_COMM_WORLD_RANK")) == "1" and not getattr(args, "shard", None):
        say("warning: each MPI rank runs the whole command by itself; add --mpi to share the work")
    return nullcontext()


@contextmanager
def local_processes(unless: Executor | None) -> Iterator[Executor | None]:
    """One process for each of the call's workers, unless there is an executor already or only one worker."""
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    from sparseshift.runtime.threads import current_workers

    if unless is not None or current_workers() == 1:
        yield unless
        return
    # The workers end when this pipe closes. Else Ctrl-C would wait for their tasks, and SIGKILL leave them for ever.
    lifeline, our_end = multiprocessing.Pipe(duplex=False)
    pool = ProcessPoolExecutor(current_workers(), multiprocessing.get_context("spawn"), _hold_on_to, (lifeline,))
    with lifeline, our_end:
        try:
            yield pool
            pool.shutdown()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def _hold_on_to(lifeline: Any) -> None:
    def watch() -> None:
        lifeline.poll(None)
        os._exit(Exit.MACHINE_FAILED)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends it to the parent too
    threading.Thread(target=watch, daemon=True).start()


def _require(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise ModuleNotFoundError(f"--{extra} needs {module}: pip install 'sparseshift[{extra}]'")


@contextmanager
def _mpi() -> Iterator[Executor]:
    try:
        from mpi4py import MPI
        from mpi4py.futures import MPICommExecutor
    except (ImportError, RuntimeError) as error:
        raise ModuleNotFoundError(f"--mpi needs an MPI library: load one, or pip install mpich ({error})") from error

    # One rank is what each process sees when mpi4py and the launcher come from different MPI libraries.
    if MPI.COMM_WORLD.size < 2:
        raise ValueError(
            "--mpi needs two ranks or more: mpiexec -n N sparseshift ... "
            "If it was started so, use the mpiexec of the MPI library that mpi4py loads."
        )
    with MPICommExecutor(use_pkl5=True) as executor:  # plain MPI messages stop at 2 GB
        if executor is not None:
            yield cast(Executor, executor)
            return
    sys.exit(Exit.DONE)


@contextmanager
def _dask(address: str) -> Iterator[Executor]:
    from distributed import Client

    if not address.strip():  # an unset shell variable; Dask would quietly start a cluster of its own
        raise ValueError("--dask needs the scheduler's address, such as tcp://HOST:8786")
    try:
        client = Client(address, set_as_default=False)
    except OSError as error:
        raise OSError(f"no Dask scheduler answers at {address}; start one with `dask scheduler`") from error
    with client:
        if not client.nthreads():
            say(f"waiting for a Dask worker to join {address}")
            client.wait_for_workers(1)
        yield client.get_executor()
