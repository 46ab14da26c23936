"""What spreading work costs and what it wins. Run as a script, this file is the job that MPI's ranks share."""

import multiprocessing
import operator
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import sparseshift as ss
from sparseshift import gallery
from sparseshift.runtime.executors import Crew
from sparseshift.runtime.threads import using_workers

if __package__:
    from .workloads import LONG
else:
    LONG = False  # a rank runs one given case


@contextmanager
def started(engine, workers):
    """The engine's executor, which for the package's own threads is None."""
    if engine == "processes":
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            yield pool
    elif engine == "dask":
        if not find_spec("distributed"):
            raise NotImplementedError
        from distributed import LocalCluster

        quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
        with (
            LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", **quiet) as cluster,
            cluster.get_client() as client,
        ):
            yield client.get_executor()
    else:
        yield None


def sampled(side):
    chain = gallery.torus(side, 3, drift=True, gamma=0.99)
    return ss.MarkovSystem(chain.sample(8, rng=0), gamma=chain.gamma), chain.rewards


def warm_bootstrap(side, **options):
    """A call that takes `side` draws of a 3D chain. It has run once, so that the workers have loaded their kernels."""
    call = partial(ss.shift_factor, *sampled(side), estimator="bootstrap", rng=0, **options)
    call(samples=8)
    return partial(call, samples=side)


class _Timed:
    number, repeat, warmup_time, timeout = 1, 3, 0, 600

    def teardown(self, *_):
        self.stack.close()


class Bootstrap(_Timed):
    """Each draw has its own solver set-up. The time includes sending the system to the workers."""

    params = ([8, 64] if LONG else [16], ["threads", "processes", *["dask"] * LONG], [1, 2] if LONG else [2])
    param_names = ("side", "engine", "workers")

    def setup(self, side, engine, workers):
        self.stack = ExitStack()
        self.call = warm_bootstrap(side, workers=workers, executor=self.stack.enter_context(started(engine, workers)))

    def time_shift_factor(self, *_):
        self.call()


class BootstrapUnderMPI:
    """The same bootstrap, on one rank more than there are workers."""

    params = ([8, 64], [1, 2]) if LONG else ([8], [1])
    param_names = ("side", "workers")
    unit, timeout = "seconds", 600

    def setup(self, *_):
        # MPICH's single-node launcher opens no port.
        self.launcher = shutil.which("mpiexec.gforker", path=Path(sys.executable).parent) or shutil.which("mpiexec")
        if not (self.launcher and find_spec("mpi4py")):
            raise NotImplementedError

    def track_shift_factor(self, side, workers):
        job = [sys.executable, "-m", "mpi4py.futures", __file__, str(side)]
        return float(subprocess.check_output([self.launcher, "-n", str(workers + 1), *job]))


class BesideABusyProcess(_Timed):
    """A default solve while another process spins. On two cores, a second worker should at least do no harm."""

    params = ([8, 25, 50, 100] if LONG else [25], [1, 2])
    param_names = ("side", "workers")

    def setup(self, side, workers):
        self.call = partial(ss.solve, *sampled(side), rng=0, workers=workers)
        self.call()
        self.stack = ExitStack()
        spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"
        self.stack.callback(self.stack.enter_context(subprocess.Popen([sys.executable, "-c", spin])).kill)

    def time_solve(self, *_):
        self.call()


class EmptyTasks(_Timed):
    """The overhead of two workers: tasks that do nothing with a state of 8 MB."""

    params = ([20, 1000] if LONG else [200], ["threads", "processes", *["dask"] * LONG])
    param_names = ("tasks", "engine")

    def setup(self, tasks, engine):
        self.stack = ExitStack()
        self.executor = self.stack.enter_context(started(engine, 2))
        self.time_map(tasks, engine)

    def time_map(self, tasks, _):
        with using_workers(2), Crew(bytes(8_000_000), self.executor) as crew:
            sum(crew.map(operator.getitem, range(tasks)))


class CallOverhead:
    """What every call pays to hold BLAS to one thread and to restore it."""

    def time_using_workers(self):
        with using_workers(None):
            pass


if __name__ == "__main__":
    from mpi4py.futures import MPIPoolExecutor

    with MPIPoolExecutor(use_pkl5=True) as ranks:
        bootstrap = warm_bootstrap(int(sys.argv[1]), workers=1, executor=ranks)
        start = time.perf_counter()
        bootstrap()
        print(time.perf_counter() - start)
