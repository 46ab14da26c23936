"""Plug-in solves as users of SciPy, PyAMG and PETSc write them, and a way to time them beside ours.

Run as a script, this file is one rank of the PETSc peer.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyamg
import scipy.sparse as sp
from scipy.sparse.linalg import bicgstab, gmres, splu

RTOL = 1e-8
MOST_ITERATIONS = 1500
RANKS = 2
_LEAST_FOR_RANKS = 50_000  # states; fewer are solved sooner in one process


def seconds(call, budget=1.0):
    """The shortest of as many runs as fit the budget."""
    times = []
    while sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def assemble(counts, ends, gamma):
    """I - γP̂."""
    matrix = sp.eye_array(len(ends), format="csr") - sp.diags_array(gamma / (counts.sum(axis=1) + ends)) @ counts
    matrix.sort_indices()
    return matrix


def scipy_lu(matrix, columns, watch=None):
    return splu(matrix.tocsc()).solve(columns.T).T


def scipy_bicgstab(matrix, columns, watch):
    return [bicgstab(matrix, b, rtol=RTOL, maxiter=MOST_ITERATIONS, callback=watch)[0] for b in columns]


def pyamg_gmres(matrix, columns, watch):
    cycle = pyamg.ruge_stuben_solver(matrix).aspreconditioner()
    return [
        gmres(matrix, b, M=cycle, rtol=RTOL, maxiter=5, callback=watch, callback_type="pr_norm")[0] for b in columns
    ]


def petsc_bicgstab(matrix, columns, watch):
    from petsc4py import PETSc

    operator = PETSc.Mat().createAIJ(matrix.shape, csr=(matrix.indptr, matrix.indices, matrix.data))
    return _petsc_solutions(operator, "ilu", columns, lambda: False)


def _petsc_solutions(operator, preconditioner, columns, is_late):
    from petsc4py import PETSc

    solver, solutions = PETSc.KSP().create(operator.comm), np.zeros(columns.shape)
    solver.setOperators(operator)
    solver.setType("bcgs")
    solver.getPC().setType(preconditioner)
    solver.setPCSide(PETSc.PC.Side.RIGHT)  # so that it stops on the true residual, as we do
    solver.setTolerances(rtol=RTOL, divtol=1e12, max_it=MOST_ITERATIONS)
    solver.setMonitor(lambda _, step, __: step % 10 == 9 and is_late() and solver.setTolerances(max_it=step))
    for b, x in zip(columns, solutions, strict=True):
        solver.solve(*(PETSc.Vec().createWithArray(array, comm=operator.comm) for array in (b, x)))
    solver.destroy()
    return solutions


def petsc_on_ranks(workload, columns, transpose):
    """Seconds and name of PETSc's fastest preconditioner on two processes. Starting them is not counted."""
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if not (launcher and find_spec("petsc4py") and find_spec("mpi4py")) or len(workload.ends) < _LEAST_FOR_RANKS:
        return np.inf, "none"
    names = ["bjacobi", "sor"]
    if workload.coarsens and workload.gamma > 0.99:
        # The likely winner goes first, so that the others can be stopped early.
        flat = workload.counts.nnz < 4.2 * len(workload.ends)
        names.insert(0 if flat and workload.gamma > 0.999 else 2, "hypre")
    with tempfile.TemporaryDirectory() as folder:
        sp.save_npz(Path(folder, "counts.npz"), workload.counts, compressed=False)
        np.savez(
            Path(folder, "rest.npz"), ends=workload.ends, gamma=workload.gamma, columns=columns, transpose=transpose
        )
        command = [launcher, "-n", str(RANKS), sys.executable, __file__, folder, *names]
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
        elapsed, name = Path(folder, "fastest").read_text().split()
    return float(elapsed), f"PETSc {name}, {RANKS} ranks"


def _one_rank(folder, *preconditioners):
    """Each rank starts from its own rows of the counts."""
    from mpi4py import MPI
    from petsc4py import PETSc

    world, given = MPI.COMM_WORLD, dict(np.load(Path(folder, "rest.npz")))
    size = len(given["ends"])
    rows = slice(size * world.rank // world.size, size * (world.rank + 1) // world.size)
    counts, ends = sp.csr_array(sp.load_npz(Path(folder, "counts.npz")))[rows], given["ends"][rows]
    columns, fastest = given["columns"][:, rows].copy(), (np.inf, "none")

    def timed(preconditioner):
        start = world.allreduce(time.time(), MPI.MAX)

        def elapsed():
            return world.allreduce(time.time(), MPI.MAX) - start

        steps = sp.diags_array(given["gamma"] / (counts.sum(axis=1) + ends)) @ counts
        mine = sp.eye_array(len(ends), size, k=rows.start, format="csr") - steps
        mine.sort_indices()
        arrays = mine.indptr.astype(PETSc.IntType), mine.indices.astype(PETSc.IntType), mine.data
        operator = PETSc.Mat().createAIJ([(len(ends), size)] * 2, csr=arrays)
        if given["transpose"]:
            operator.transpose()
        found = _petsc_solutions(operator, preconditioner, columns, lambda: elapsed() > fastest[0])
        taken, (x, product), squares = elapsed(), operator.createVecs(), np.zeros(2)
        for b, solution in zip(columns, found, strict=True):
            x.setArray(solution)
            operator.mult(x, product)
            squares += np.sum((product.array - b) ** 2), b @ b
        error, norm = np.sqrt(world.allreduce(squares))
        operator.destroy()
        return (taken if error <= 3 * RTOL * norm else np.inf), preconditioner

    for name in preconditioners:
        fastest = min(fastest, timed(name))
    if fastest[1] != "none":  # once more, now that its libraries are loaded and its memory is mapped
        fastest = min(fastest, timed(fastest[1]))
    if world.rank == 0:
        Path(folder, "fastest").write_text("{} {}".format(*fastest))


def race(workload, budget=1.0, transpose=False):
    """Seconds from counts to values, and the name, of the fastest peer whose answer is right."""
    peers = [*[scipy_lu] * workload.factors, *[pyamg_gmres] * workload.coarsens, scipy_bicgstab]
    columns = np.ascontiguousarray(workload.rewards.reshape(len(workload.ends), -1).T)
    fastest = petsc_on_ranks(workload, columns, transpose)
    if find_spec("petsc4py") and fastest[0] == np.inf:
        peers.append(petsc_bicgstab)

    def system():
        matrix = assemble(workload.counts, workload.ends, workload.gamma)
        return matrix.T.tocsr() if transpose else matrix

    def timed(peer):
        found = []

        def call():
            deadline = time.perf_counter() + fastest[0] + 0.1

            def watch(_):
                if time.perf_counter() > deadline:
                    raise TimeoutError

            found[:] = peer(system(), columns, watch if len(workload.ends) >= _LEAST_FOR_RANKS else None)

        elapsed = seconds(call, budget)
        error = np.linalg.norm(system() @ np.transpose(found) - columns.T)
        return (elapsed if error <= 3 * RTOL * np.linalg.norm(columns) else np.inf), peer.__name__

    for peer in peers:
        # A peer is stopped once it has lost. PyAMG raises ValueError where its coarse matrices come out as NaN.
        with suppress(TimeoutError, ValueError), np.errstate(all="ignore"):
            fastest = min(fastest, timed(peer))
    return fastest


def fastest_peer(workload, budget=1.0, transpose=False):
    return race(workload, budget, transpose)[0]


if __name__ == "__main__":
    _one_rank(*sys.argv[1:])
