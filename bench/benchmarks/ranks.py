"""One chain split over MPI ranks. Run as a script, this file is the job, and prints what it measured as JSON."""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import sparseshift as ss

LONG = bool(os.environ.get("SPARSESHIFT_BENCH_LONG"))
CHAINS = {"3D 0.9": (3, 0.9, 8), "3D 0.999": (3, 0.999, 8), "2D 0.99": (2, 0.99, 12), "2D 0.9999": (2, 0.9999, 12)}
SMALL, MEDIUM, LARGE = 8000, 1_000_000, 8_000_000
LARGE_CASES = [(LARGE, "none"), (LARGE, "default")] * LONG


def rows_of_a_walk(chain, size, rank, ranks):
    """A rank's counts and rewards for a drifting walk on a torus. They are drawn by slab, so no rank holds them all."""
    dim, _, visits = CHAINS[chain]
    side = round(size ** (1 / dim))
    slab, blocks, rewards = side ** (dim - 1), [], []
    for number in range(side * rank // ranks, side * (rank + 1) // ranks):
        rng, states = np.random.default_rng(number), np.arange(number * slab, (number + 1) * slab)
        places = np.array(np.unravel_index(states, (side,) * dim))
        moves = np.concatenate([np.eye(dim, dtype=int), -np.eye(dim, dtype=int)])
        targets = np.array([np.ravel_multi_index(places + move[:, None], (side,) * dim, mode="wrap") for move in moves])
        drift = 0.5 * np.sin(2 * np.pi * np.roll(places, 1, axis=0) / side)
        counts = rng.multinomial(visits, np.concatenate([1 + drift, 1 - drift]).T / (2 * dim)).ravel().astype(float)
        rows = np.arange(slab, dtype=np.int32).repeat(2 * dim)
        kept = counts > 0
        entries = counts[kept], (rows[kept], targets.T.ravel()[kept].astype(np.int32))
        blocks.append(sp.csr_array(entries, shape=(slab, side**dim)))
        rewards.append(np.sin(2 * np.pi * places[0] / side) + rng.random(slab))
    return sp.vstack(blocks, format="csr"), np.concatenate(rewards)


def plain_petsc(comm, counts, rewards, gamma, preconditioner):
    """The unshifted values as a user of petsc4py would get them."""
    from petsc4py import PETSc

    first = comm.exscan(counts.shape[0]) or 0
    rows = sp.eye_array(*counts.shape, k=first, format="csr") - sp.diags_array(gamma / counts.sum(axis=1)) @ counts
    rows.sort_indices()
    arrays = rows.indptr.astype(PETSc.IntType), rows.indices.astype(PETSc.IntType), rows.data
    matrix, ksp = PETSc.Mat().createAIJ((counts.shape,) * 2, csr=arrays), PETSc.KSP().create()
    ksp.setOperators(matrix)
    ksp.setType("bcgs")
    ksp.getPC().setType(preconditioner)
    ksp.setPCSide(PETSc.PC.Side.RIGHT)
    ksp.setTolerances(rtol=1e-8, max_it=1000)
    x, b = matrix.createVecs()
    b.array[:] = rewards
    ksp.solve(b, x)
    assert ksp.getConvergedReason() > 0
    for each in (ksp, matrix, x, b):
        each.destroy()


def job(chain, size, method, split):
    """The better of two runs, and the largest peak memory of any rank in the first, with its input."""
    comm = None
    if split:
        from mpi4py.MPI import COMM_WORLD as comm
    everyones = comm.allgather if comm else lambda value: [value]
    gamma, place = CHAINS[chain][1], (comm.rank, comm.size) if comm else (0, 1)
    counts, rewards = rows_of_a_walk(chain, size, *place)

    def run():
        if method not in ("none", "default"):
            return plain_petsc(comm, counts, rewards, gamma, method)
        options = {"shift": "none"} if method == "none" else {}
        return ss.estimate_values(counts, rewards, gamma=gamma, rng=0, comm=comm, **options)

    if comm:
        from petsc4py import PETSc

        PETSc.Log.begin()
    times, peaks = [], []
    for _ in range(2):
        everyones(None)
        start = time.perf_counter()
        run()
        times.append(max(everyones(time.perf_counter() - start)))
        peaks.append(max(everyones(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)))
    measured = {"seconds": min(times), "bytes": peaks[0]}
    if comm:  # PETSc's own count of one run's products, and of what the busiest rank sent in them
        products = PETSc.Log.Event("MatMult").getPerfInfo()
        counted = {"products": "count", "messages": "numMessages", "bytes sent": "messageLength"}
        measured |= {name: max(everyones(products[key])) / 2 for name, key in counted.items()}
    return measured if place[0] == 0 else None


@cache
def measure(chain, size, method, ranks):
    """With 0 ranks, a plain process without `comm`. Every process has one thread."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    launcher = shutil.which("mpiexec.gforker", path=path) or shutil.which("mpiexec", path=path)
    if not (launcher and find_spec("petsc4py") and find_spec("mpi4py")):
        raise NotImplementedError
    # Run as a module, since this folder's files would shadow others.
    script = f"import runpy; runpy.run_path({__file__!r}, run_name='__main__')"
    command = [sys.executable, "-c", script, json.dumps([chain, size, method, ranks > 0])]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "UCX_TLS": "self,sm"}
    if ranks > os.cpu_count() or size == SMALL:  # a rank that waits must not keep a shared core busy
        environment["MPIR_CVAR_CH4_PROGRESS_THROTTLE"] = "1"
    done = subprocess.run(
        [launcher, "-n", str(ranks)] * (ranks > 0) + command, env=environment, stdout=subprocess.PIPE, check=True
    )
    return json.loads(done.stdout.splitlines()[-1])


class Memory:
    """A rank's peak memory over that of one process."""

    params = ([(SMALL, "none"), *LARGE_CASES], [2, 4] if LONG else [2])
    param_names = ("states and shift", "ranks")
    unit, timeout = "ratio", 1800

    def setup(self, case, ranks):
        self.whole, self.split = (measure("3D 0.9", *case, count)["bytes"] for count in (0, ranks))

    def track_share(self, *_):
        return self.split / self.whole


class SecondRank:
    """How many times as fast two ranks are as one."""

    params = ([(SMALL, "none"), (MEDIUM, "none"), (MEDIUM, "default"), *LARGE_CASES],)
    param_names = ("states and shift",)
    unit, timeout = "speed-up", 1800

    def setup(self, case):
        self.one, self.two = (measure("3D 0.9", *case, ranks)["seconds"] for ranks in (1, 2))

    def track_speed_up(self, *_):
        return self.one / self.two


class AgainstPetsc:
    """The unshifted time over that of PETSc's fastest method, both on two ranks and from counts to values."""

    params = (
        [
            (SMALL, "3D 0.9"),
            (MEDIUM, "3D 0.9"),
            *[(size, chain) for size in (MEDIUM, LARGE) for chain in CHAINS][1:] * LONG,
        ],
    )
    param_names = ("states and chain",)
    unit, timeout = "ratio", 3600

    def setup(self, case):
        size, chain = case
        peers = ["hypre"] if chain == "2D 0.9999" else ["bjacobi", "sor"]
        self.ours, *self.peers = (measure(chain, size, method, 2)["seconds"] for method in ("none", *peers))

    def track_time(self, *_):
        return self.ours / min(self.peers)


class Traffic:
    """What the estimate for larger chains rests on. More ranks than cores give right counts, but no useful times."""

    params = ([(SMALL, "none"), *LARGE_CASES], [2, 4, 8] if LONG else [2])
    param_names = ("states and shift", "ranks")
    unit, timeout = "count", 1800

    def setup(self, case, ranks):
        self.measured = measure("3D 0.9", *case, ranks)

    def track_products(self, *_):
        return self.measured["products"]

    def track_messages(self, *_):
        return self.measured["messages"]

    def track_bytes_sent(self, *_):
        return self.measured["bytes sent"]


if __name__ == "__main__" and (measured := job(*json.loads(sys.argv[1]))):
    print(json.dumps(measured))
