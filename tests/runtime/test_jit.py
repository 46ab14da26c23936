"""The compile cache, tried on a package of two kernels so that nothing large is compiled twice."""

import importlib
import itertools
import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from numba.core.bytecode import FunctionIdentity
from numba.core.caching import NullCache

from sparseshift.runtime import compile_cache, jit

HELPERS = """
from sparseshift.runtime.jit import kernel
from .constants import OFFSET

@kernel
def scale(x):
    return {factor} * x + OFFSET
"""
KERNELS = """
from sparseshift.runtime.jit import kernel
from toy.helpers import scale

@kernel
def first(x):
    return scale(x[0])

def adding(step):
    inner = kernel(lambda x: x + step)
    return kernel(lambda x: inner(x))

def times(factor):
    @kernel
    def multiply(x):
        return factor * x
    return multiply

double, triple = times(2), times(3)
plus, minus = kernel(lambda x: x + 1), kernel(lambda x: x - 1)

@kernel
def both(x):
    return double(x), triple(x)

def looking_up(table):
    return kernel(lambda i: table[i])
"""


class Toy:
    def __init__(self, root):
        self.folder = root / "toy"
        self.folder.mkdir()
        (self.folder / "__init__.py").touch()
        (self.folder / "kernels.py").write_text(KERNELS)
        self.edit()

    def edit(self, factor=2, offset=0):
        (self.folder / "helpers.py").write_text(HELPERS.format(factor=factor))
        (self.folder / "constants.py").write_text(f"OFFSET = {offset}")

    def forget(self):
        for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
            del sys.modules[name]
        importlib.import_module("sparseshift.runtime.fingerprints")._read_module.cache_clear()
        importlib.invalidate_caches()

    def new_job(self):
        """The kernel as a process that has just started sees it."""
        self.forget()
        return importlib.import_module("toy.kernels").first


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    toy = Toy(tmp_path)
    yield toy
    toy.forget()


def loaded(kernel):
    return sum(kernel.stats.cache_hits.values())


def test_each_signature_is_compiled_once(toy):
    one, other = toy.new_job(), toy.new_job()
    assert (one(np.array([1.5])), other(np.array([4], np.int32))) == (3.0, 8)
    later = toy.new_job()
    assert (later(np.array([4], np.int32)), later(np.array([1.5]))) == (8, 3.0)
    assert loaded(later) == 2


@pytest.mark.parametrize(("edit", "expected"), [({"factor": 3}, 3.0), ({"offset": 5}, 7.0)])
def test_a_change_in_an_imported_module_recompiles(toy, edit, expected):
    assert toy.new_job()(np.ones(1)) == 2.0
    toy.edit(**edit)
    assert toy.new_job()(np.ones(1)) == expected
    assert len(list(toy.folder.glob("__pycache__/kernels.*"))) == 1


def test_kernels_from_one_factory_are_cached_apart(toy):
    for job in range(2):
        toy.new_job()
        kernels = [sys.modules["toy.kernels"].adding(step) for step in (1, 2)]
        assert [(add(0), loaded(add)) for add in kernels] == [(1, job), (2, job)]


def test_a_job_that_was_stopped_halfway_does_not_poison_the_cache(toy, monkeypatch):
    def start_job():
        toy.new_job()
        monkeypatch.setattr(FunctionIdentity, "_unique_ids", itertools.count(10**6))  # it restarts in each process
        return sys.modules["toy.kernels"]

    assert start_job().double(1) == 2
    resumed = start_job()
    assert (resumed.triple(1), resumed.both(1), loaded(resumed.double)) == (3, (2, 3), 1)
    later = start_job()
    assert (later.both(1), loaded(later.both)) == ((2, 3), 1)


def test_kernels_that_look_alike_are_cached_apart(toy):
    toy.new_job()
    kernels = sys.modules["toy.kernels"]
    assert (kernels.plus(0), kernels.minus(0)) == (1, -1)
    tables = np.zeros((2, 2000))
    tables[1, 1000] = 1  # where a printed array has its dots
    assert [kernels.looking_up(table)(1000) for table in tables] == [0, 1]


def test_entries_of_another_release_are_not_read(toy, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(jit, "__file__", __file__)
        toy.new_job()(np.ones(1))
    upgraded = toy.new_job()
    assert (upgraded(np.ones(1)), loaded(upgraded)) == (2.0, 0)


@pytest.mark.parametrize("change", ["a module is gone", "a hook is gone", "a hook is new", "a hook has changed"])
def test_numbas_own_cache_serves_where_its_private_hooks_differ(toy, monkeypatch, request, change):
    if change == "a module is gone":
        monkeypatch.setitem(sys.modules, "numba.misc.appdirs", None)
        monkeypatch.delitem(sys.modules, compile_cache.__name__)
    elif change == "a hook is gone":
        monkeypatch.delattr(NullCache, "flush")
        monkeypatch.delattr(NullCache.__base__, "flush")
    elif change == "a hook is new":
        monkeypatch.setattr(NullCache, "prefetch", print, raising=False)
    else:
        monkeypatch.setattr(NullCache, "load_overload", lambda self, signature, context, flags: None)
    compile_cache.hooks_are_known.cache_clear()
    request.addfinalizer(compile_cache.hooks_are_known.cache_clear)

    toy.new_job()(np.ones(1))
    later = toy.new_job()
    assert (later(np.ones(1)), loaded(later)) == (2.0, 1)
    assert list(toy.folder.glob("__pycache__/kernels.first*.nbi"))
    toy.edit(factor=3)  # by itself, Numba watches only the file that defines a kernel
    assert toy.new_job()(np.ones(1)) == 3.0


FORK = """
import os, signal, threading, time
from numba.core.compiler_lock import global_compiler_lock
from sparseshift.runtime.jit import kernel

def compile_slowly():
    with global_compiler_lock:
        started.set()
        time.sleep(0.3)

started = threading.Event()
threading.Thread(target=compile_slowly).start()
started.wait()
if os.fork() == 0:
    signal.alarm(30)
    os._exit(kernel(lambda: 7)())
assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
"""


def test_a_child_forked_while_another_thread_compiles_can_compile():
    subprocess.run([sys.executable, "-c", FORK], check=True)


def test_a_damaged_entry_is_compiled_again(toy):
    toy.new_job()(np.ones(1))
    for entry in toy.folder.glob("__pycache__/*.nbc"):
        entry.write_bytes(entry.read_bytes()[:-100])
    repairing, later = toy.new_job(), toy.new_job()
    assert (repairing(np.ones(1)), later(np.ones(1))) == (2.0, 2.0)
    assert (loaded(repairing), loaded(later)) == (0, 1)


def test_an_install_that_cannot_be_written_caches_at_home(toy):
    (toy.folder / "__pycache__").touch()  # a file in the folder's place stops root too
    toy.new_job()(np.ones(1))
    later = toy.new_job()
    assert (later(np.ones(1)), loaded(later)) == (2.0, 1)


def test_kernels_run_where_nothing_can_be_written(toy, tmp_path):
    (toy.folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    assert toy.new_job()(np.ones(1)) == 2.0


def test_a_full_disk_keeps_old_entries_and_leaves_no_debris(toy, tmp_path):
    resource = pytest.importorskip("resource")
    toy.new_job()(np.ones(1))
    before = sorted(tmp_path.rglob("*.nbc*"))
    job = toy.new_job()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        results = job(np.ones(1)), job(np.ones(1, np.int32))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (results, loaded(job)) == ((2.0, 2), 1)
    assert sorted(tmp_path.rglob("*.nbc*")) == before


RACE = """
import multiprocessing
import numpy as np
from toy.kernels import first, scale

DTYPES = ["int16", "int64", "float32", "complex128"] * 2

def job(dtype, barrier):
    barrier.wait()
    assert first(np.array([3], dtype)) == 6

scale(True)  # Numba starts up once, before the fork
fork = multiprocessing.get_context("fork")
barrier = fork.Barrier(len(DTYPES))
jobs = [fork.Process(target=job, args=(dtype, barrier)) for dtype in DTYPES]
for each in jobs:
    each.start()
for each in jobs:
    each.join()
assert not any(each.exitcode for each in jobs)
"""


def test_jobs_that_start_together_leave_every_signature_its_own_code(toy, tmp_path):
    subprocess.run([sys.executable, "-c", RACE], cwd=tmp_path, env=os.environ | {"NUMBA_CACHE_DIR": ""}, check=True)
    later = toy.new_job()
    assert [later(np.array([3], dtype)) for dtype in ("int16", "int64", "float32", "complex128")] == [6] * 4
    assert loaded(later) == 4
