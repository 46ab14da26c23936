"""The command line as a whole process, from its start to its exit: time and peak memory."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

from .workloads import LONG

EXAMPLE = Path(__file__).parents[2] / "data" / "subscriptions.csv"
PROGRAM = [sys.executable, "-m", "sparseshift"]

# What a user would write instead, which keeps neither rewards nor endings, and checks nothing.
WITH_PANDAS = """
import sys, numpy, pandas, scipy.sparse
log = (pandas.read_parquet if sys.argv[1].endswith(".parquet") else pandas.read_csv)(sys.argv[1])
codes, states = pandas.concat([log.state, log.next_state]).factorize(sort=True)
counts = scipy.sparse.coo_array((numpy.ones(len(log)), tuple(numpy.split(codes, 2))), (len(states),) * 2).tocsr()
scipy.sparse.save_npz(sys.argv[2], counts, compressed=False)
"""

# In a chain of {n} states, row i leaves a random state for one of seven successors.
_STATE = "(hash(i) % {n})::BIGINT"
_NEXT = "((hash(i) % {n} + hash(i, 1) % 7) % {n})::BIGINT"
_REWARD = "(hash(i, 2) % 10000) / 100 AS reward, hash(i, 3) % 50 = 0 AS terminated"
LOGS = {
    "integers.parquet": f"{_STATE} AS state, {_NEXT} AS next_state, {_REWARD}",
    "integers.csv": f"{_STATE} AS state, {_NEXT} AS next_state, {_REWARD}",
    "strings.csv": f"'state-' || {_STATE} AS state, 'state-' || {_NEXT} AS next_state, {_REWARD}",
    "episodes.csv": f"i % {{n}} AS id, TIMESTAMP '2024-01-01' + to_seconds(i) AS time, {_STATE} AS state",
}


def write_log(folder, name, rows):
    """A log with a hundred rows a state."""
    path = os.path.join(folder, name)
    table = (
        duckdb.connect()
        .execute("SET enable_progress_bar = false")
        .sql(f"SELECT {LOGS[name].format(n=rows // 100)} FROM range({rows}) t(i)")
    )
    (table.write_parquet if name.endswith(".parquet") else table.write_csv)(path)
    return path


def peak_megabytes(command):
    """Run a command under a small parent, since a child's peak starts from the memory of the process that forked it."""
    parent = "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    parent += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    return int(subprocess.check_output([sys.executable, "-c", parent, *command])) * 1024 / 1e6


class _Process:
    number, repeat, warmup_time, timeout = 1, 3, 0, 900

    def setup(self, *params):
        self.folder = tempfile.TemporaryDirectory()
        self.command = self.prepare(*params)

    def teardown(self, *_):
        self.folder.cleanup()


class _Timed(_Process):
    def time_process(self, *_):
        subprocess.run(self.command, check=True)


class ExampleLog(_Timed):
    """The README's command: mostly the cost of starting. The first run fills the compile cache."""

    params = ([1000],)
    param_names = ("rows",)
    repeat = 7 if LONG else 3

    def prepare(self, _):
        return [*PROGRAM, "values", EXAMPLE, "--gamma", "0.95", "-q", "-o", Path(self.folder.name, "values.csv")]


class Count(_Timed):
    params = ([10**4, 10**6, 10**7] if LONG else [10**5], list(LOGS), ["sparseshift", "pandas"])
    repeat = 3 if LONG else 1
    param_names = ("rows", "log", "program")

    def prepare(self, rows, name, program):
        flags = ["--episode", "id", "--time", "time"] if name.startswith("episodes") else []
        if program == "pandas" and flags:
            raise NotImplementedError("the script reads one transition a row")
        log, counts = write_log(self.folder.name, name, rows), os.path.join(self.folder.name, "counts.npz")
        if program == "pandas":
            return [sys.executable, "-c", WITH_PANDAS, log, counts]
        return [*PROGRAM, "count", log, *flags, "-q", "-o", counts]


class LongParquetLog(_Process):
    """At its largest, a million states."""

    params = ([10**4, 10**8] if LONG else [10**5],)
    param_names = ("rows",)

    def prepare(self, rows):
        log = write_log(self.folder.name, "integers.parquet", rows)
        return [*PROGRAM, "count", log, "-q", "-o", os.path.join(self.folder.name, "counts.npz")]

    def track_peak_memory(self, _):
        return peak_megabytes(self.command)

    track_peak_memory.unit = "MB"
