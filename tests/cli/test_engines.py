"""The library and the commands on real MPI ranks and a real Dask cluster, all on this machine's loopback."""

import importlib.util
import json
import operator
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sparseshift import gallery
from sparseshift.cli import main
from sparseshift.runtime.executors import Crew

PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
ON_THIS_MACHINE = {"UCX_TLS": "self,sm", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "HYDRA_IFACE": "lo"}

WORK = """
import numpy as np
import sparseshift as ss
from sparseshift import gallery
from sparseshift.studies import error_study

def answers(executor):
    chain = gallery.torus(24, drift=True)
    observed = ss.MarkovSystem(chain.sample(8, rng=0), gamma=0.9)
    closures = ss.ParametricSystem(np.ones(4), lambda w: np.diag(w), lambda w, rng: w * rng.uniform(0.5, 1.5, 4))
    options = {"rng": 0, "executor": executor}
    found = [
        ss.shift_factor(observed, chain.rewards, estimator="bootstrap", samples=12, **options).beta,
        ss.shift_factor(observed, estimator="taylor", **options).beta,
        ss.shift_factor(closures, samples=12, **options).beta,
        ss.solve(observed, chain.rewards, **options).x,
        ss.solve(observed, np.eye(chain.size, 40), shift="none", **options).x.sum(axis=0),
        error_study(gallery.ring().system(8), trials=6, **options).error,
    ]
    return np.hstack(found).tolist()
"""


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{what} is not installed")


@pytest.fixture(scope="module")
def answers():
    exec(WORK, namespace := {})
    return namespace["answers"]


@pytest.fixture(scope="module")
def expected(answers):
    return answers(None)


@pytest.fixture(scope="module")
def launcher():
    # MPICH's single-node launcher opens no port.
    found = shutil.which("mpiexec.gforker", path=PATH) or shutil.which("mpiexec", path=PATH)
    require(found and importlib.util.find_spec("mpi4py"), "MPI")
    return found


def run(*command, folder=None, **variables):
    environment = os.environ | ON_THIS_MACHINE | {"PATH": PATH} | variables
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=180)


@pytest.fixture(scope="module")
def cluster():
    require(importlib.util.find_spec("distributed"), "Dask")
    from distributed import LocalCluster

    # With the dashboard off the scheduler still serves its health page, by default on a fixed port.
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
        yield cluster


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "logs").mkdir()
    paths = [tmp_path / f"logs/{seed}.csv" for seed in range(3)]
    for seed, path in enumerate(paths):
        log = gallery.ring().walk(300, rng=seed)
        np.savetxt(path, np.column_stack(list(log.values())), "%g", ",", header=",".join(log), comments="")
    return list(map(str, paths))


def assert_same_values(logs, output):
    alone = output.with_name("alone.csv")
    assert main(["values", *logs, "--gamma", "0.99", "-o", str(alone)]) == 0
    assert_allclose(*(np.loadtxt(path, delimiter=",", skiprows=1) for path in (output, alone)), rtol=1e-6)


def slurm_script(name):
    manual = (Path(__file__).parents[2] / "docs/hpc.md").read_text(encoding="utf-8")
    return re.search(rf"#!/bin/bash\n#SBATCH --job-name={name}\n[^`]*", manual).group()


def test_mpi_gives_the_same_answers(launcher, expected, tmp_path):
    (tmp_path / "job.py").write_text(f"""{WORK}
import json
from mpi4py.futures import MPIPoolExecutor
if __name__ == "__main__":
    with MPIPoolExecutor(use_pkl5=True) as executor:
        print(json.dumps(answers(executor)))
""")
    job = run(launcher, "-n", "2", sys.executable, "-m", "mpi4py.futures", "job.py", folder=tmp_path)
    assert job.returncode == 0, job.stderr
    assert_allclose(json.loads(job.stdout), expected, rtol=1e-6, atol=1e-6)


def test_the_manuals_mpi_script(launcher, logs, tmp_path):
    script = f'mpiexec() {{ "$LAUNCHER" "$@"; }}\n{slurm_script("values-mpi")}'
    job = run("bash", "-c", script, folder=tmp_path, LAUNCHER=launcher, SLURM_NTASKS="2", SLURM_CPUS_PER_TASK="1")
    assert job.returncode == 0, job.stderr
    assert_same_values(logs, tmp_path / "values.csv")


def test_the_manuals_job_array_script(logs, tmp_path):
    for task in ("1", "0", ""):
        job = run("bash", "-c", slurm_script("values-array"), folder=tmp_path, SHARDS="2", SLURM_ARRAY_TASK_ID=task)
        assert job.returncode == 0, job.stderr
    assert_same_values(logs, tmp_path / "values.csv")


def test_a_mistake_under_mpiexec_ends_every_rank(launcher, tmp_path):
    job = run(launcher, "-n", "2", "sparseshift", "reproduce", "--mpi", "--only", "5d", folder=tmp_path)
    assert (job.returncode, job.stderr.count("sparseshift: error")) == (2, 1)


def test_dask_gives_the_same_answers_and_keeps_nothing(cluster, answers, expected):
    with cluster.get_client() as client:
        assert_allclose(answers(client.get_executor()), expected, rtol=1e-6, atol=1e-6)
        held = client.run(lambda: len(importlib.import_module("sparseshift.runtime.worker").this_process.received))
    assert list(held.values()) == [0, 0]


def test_dask_takes_a_large_state_without_complaint(cluster):
    with cluster.get_client() as client, Crew(bytes(12_000_000), client.get_executor()) as crew:
        assert list(crew.map(operator.getitem, range(4))) == [0] * 4


def test_a_command_runs_on_a_dask_scheduler(cluster, logs, tmp_path):
    before = cluster.scheduler.n_tasks
    command = ["values", *logs, "--gamma", "0.99", "-o", str(tmp_path / "dask.csv")]
    assert main([*command, "--dask", cluster.scheduler_address]) == 0
    assert cluster.scheduler.n_tasks > before
    assert_same_values(logs, tmp_path / "dask.csv")


def test_a_dask_worker_that_is_killed_changes_nothing(cluster, tmp_path):
    def dies_once(task, marker=tmp_path / "died"):
        if task == 3 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return task**2

    with cluster.get_client() as client, Crew(dies_once, client.get_executor()) as crew:
        assert list(crew.map(operator.call, range(20))) == [task**2 for task in range(20)]
        client.wait_for_workers(2, timeout=60)
    assert (tmp_path / "died").exists()


def test_a_missing_engine_names_its_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert main(["reproduce", "--mpi"]) == 2
    assert "pip install 'sparseshift[mpi]'" in capsys.readouterr().err
