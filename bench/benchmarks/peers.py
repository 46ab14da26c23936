"""Plug-in solves as users of SciPy, PyAMG and PETSc write them, and a way to time them beside ours."""

import time
from importlib.util import find_spec

import numpy as np
import pyamg
import scipy.sparse as sp
from scipy.sparse.linalg import bicgstab, gmres, splu

RTOL = 1e-8
MOST_ITERATIONS = 1500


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


def scipy_lu(matrix, columns):
    return splu(matrix.tocsc()).solve(columns.T).T


def scipy_bicgstab(matrix, columns):
    return [bicgstab(matrix, b, rtol=RTOL, maxiter=400)[0] for b in columns]


def pyamg_gmres(matrix, columns):
    cycle = pyamg.ruge_stuben_solver(matrix).aspreconditioner()
    return [gmres(matrix, b, M=cycle, rtol=RTOL, maxiter=5)[0] for b in columns]


def petsc_bicgstab(matrix, columns):
    from petsc4py import PETSc

    solver = PETSc.KSP().create()
    solver.setOperators(PETSc.Mat().createAIJ(matrix.shape, csr=(matrix.indptr, matrix.indices, matrix.data)))
    solver.setType("bcgs")
    solver.getPC().setType("ilu")
    solver.setPCSide(PETSc.PC.Side.RIGHT)  # so that it stops on the true residual, as we do
    solver.setTolerances(rtol=RTOL, max_it=MOST_ITERATIONS)
    solutions = np.zeros(columns.shape)
    for b, x in zip(columns, solutions, strict=True):
        solver.solve(PETSc.Vec().createWithArray(b), PETSc.Vec().createWithArray(x))
    return solutions


def fastest_peer(workload, budget=1.0):
    """Seconds from counts to values for the fastest peer whose answer is right."""
    peers = [scipy_bicgstab, *[scipy_lu] * workload.factors, *[pyamg_gmres] * workload.coarsens]
    if find_spec("petsc4py"):
        peers.append(petsc_bicgstab)
    columns = np.ascontiguousarray(workload.rewards.reshape(len(workload.ends), -1).T)
    matrix = assemble(workload.counts, workload.ends, workload.gamma)

    def timed(peer):
        found = []

        def call():
            found[:] = peer(assemble(workload.counts, workload.ends, workload.gamma), columns)

        with np.errstate(all="ignore"):
            elapsed = seconds(call, budget)
            error = np.linalg.norm(matrix @ np.transpose(found) - columns.T)
        return elapsed if error <= 3 * RTOL * np.linalg.norm(columns) else np.inf

    return min(map(timed, peers))
