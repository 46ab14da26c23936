"""After ``sparseshift warm-up``, no job compiles anything. A new kernel needs a call in cli/rehearsal.py."""

import json
import subprocess
import sys

import numba
import pytest

from sparseshift.cli import main, rehearsal
from sparseshift.runtime import jit

# In a process of its own, a kernel has a signature only if that process has compiled or loaded it.
JOB = """
import importlib, json, pkgutil
import numpy as np
import sparseshift as ss
from sparseshift import gallery
from sparseshift.cli import main
from sparseshift.runtime.jit import kernels

def name(kernel):
    return f"{kernel.py_func.__module__}.{kernel.__name__}"

def signatures():
    return {(kernel, signature) for kernel in kernels() for signature in kernel.signatures}

def callees(function):
    named = [function.__globals__.get(name) for name in function.__code__.co_names]
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    return [each for each in named + captured if hasattr(each, "py_func")]

assert main(["warm-up", "--quiet"]) == 0
warm = signatures()

for chain in (gallery.torus(40, 3, drift=True), gallery.random_graph(20_000), gallery.torus(4)):
    counts = chain.sample(8, rng=1)
    ss.estimate_values(counts, chain.rewards, gamma=chain.gamma, shift="none", solver="krylov")
    ss.estimate_values(counts.counts, chain.rewards, gamma=chain.gamma, rng=1).stderr

reached = list({kernel for kernel, _ in warm})
for kernel in reached:
    reached += set(callees(kernel.py_func)) - set(reached)
for module in pkgutil.walk_packages(ss.__path__, "sparseshift."):
    if not any(part in module.name for part in ("__main__", "petsc", "estimator")):
        importlib.import_module(module.name)
print(json.dumps({
    "late": sorted(f"{name(kernel)}{signature}" for kernel, signature in signatures() - warm),
    "unreached": sorted(name(each) for each in kernels() if each not in reached and ".ranks" not in name(each)),
}))
"""


@pytest.fixture(scope="module")
def kernels():
    done = subprocess.run([sys.executable, "-c", JOB], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_large_and_default_calls_then_compile_nothing(kernels):
    assert kernels["late"] == []


def test_every_kernel_is_reached(kernels):
    assert kernels["unreached"] == []


def test_it_says_where_the_kernels_are_or_fails_if_they_cannot_be_saved(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(jit, "_kernels", set())
    monkeypatch.setattr(rehearsal, "rehearse", lambda: jit.kernel(lambda: 1)())
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    assert main(["warm-up"]) == 0
    assert f"compiled 1 kernels and found 0, under {tmp_path / 'cache'}" in capsys.readouterr().err

    (tmp_path / "file").touch()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "file"))
    assert main(["warm-up"]) == 1
    assert "1 of 2 kernels could not be saved; set NUMBA_CACHE_DIR" in capsys.readouterr().err
