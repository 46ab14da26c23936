"""What spreading work costs and what it wins."""

import multiprocessing
import operator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

import sparseshift as ss
from sparseshift import gallery
from sparseshift.runtime.executors import Crew
from sparseshift.runtime.threads import using_workers

ENGINES = ["one thread", "two threads", "one process", "two processes", "one dask worker", "two dask workers"]


class _OnEngine:
    timeout = 600

    def start(self, engine):
        self.stack = ExitStack()
        self.workers, self.executor = 1 if engine.startswith("one") else 2, None
        if "process" in engine:
            pool = ProcessPoolExecutor(self.workers, multiprocessing.get_context("spawn"))
            self.executor = self.stack.enter_context(pool)
        elif "dask" in engine:
            from distributed import LocalCluster

            quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
            cluster = LocalCluster(n_workers=self.workers, threads_per_worker=1, host="127.0.0.1", **quiet)
            self.executor = self.stack.enter_context(self.stack.enter_context(cluster).get_client()).get_executor()

    def teardown(self, *_):
        self.stack.close()


class Bootstrap(_OnEngine):
    """64 bootstrap draws of a 3D chain, each with its own solver set-up. Workers are started and warm."""

    params = ([8, 64], ENGINES)
    param_names = ("side", "engine")
    number, repeat, warmup_time = 1, 3, 0

    def setup(self, side, engine):
        chain = gallery.torus(side, 3, drift=True, gamma=0.99)
        self.system, self.rewards = ss.MarkovSystem(chain.sample(8, rng=0), gamma=chain.gamma), chain.rewards
        self.start(engine)
        self.time_shift_factor(side, engine)

    def time_shift_factor(self, side, engine):
        options = {"rng": 0, "workers": self.workers, "executor": self.executor}
        ss.shift_factor(self.system, self.rewards, estimator="bootstrap", samples=64, **options)


class EmptyTasks(_OnEngine):
    """The overhead of a crew: tasks that do nothing with a state of 8 MB."""

    params = ([20, 1000], ENGINES)
    param_names = ("tasks", "engine")
    number, repeat, warmup_time = 1, 3, 0

    def setup(self, tasks, engine):
        self.state = bytes(8_000_000)
        self.start(engine)
        self.time_map(tasks, engine)

    def time_map(self, tasks, engine):
        with using_workers(self.workers), Crew(self.state, self.executor) as crew:
            sum(crew.map(operator.getitem, range(tasks)))
