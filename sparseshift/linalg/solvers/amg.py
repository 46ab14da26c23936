"""PyAMG's classical multigrid as a preconditioner, for stiff problems too large to factor."""

from functools import cache
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparseshift.linalg.operators import SparseOperator
from sparseshift.linalg.solvers.cg import Map, PreconditionedCG
from sparseshift.linalg.solvers.gmres import Gmres
from sparseshift.linalg.solvers.method import Method
from sparseshift.linalg.solvers.structure import hubs
from sparseshift.runtime.memory import require_memory

_COARSEST = 200
_MOST_COMPLEXITY = 5  # entries on all levels, over the matrix's own
_BYTES_PER_ENTRY = 130
_SMOOTHER = ("gauss_seidel", {"sweep": "symmetric"})


def multigrid(operator: SparseOperator, *, definite: bool) -> Method:
    """CG if the matrix is symmetric positive definite, else GMRES."""
    needed = _BYTES_PER_ENTRY * (operator.body.nnz + operator.size)
    require_memory(needed, f"multigrid on {operator.size:,} unknowns", 'use solver="auto" or "krylov"')
    levels = _coarsen(operator.explicit())
    if definite:
        return PreconditionedCG(operator, _cycle(levels, transpose=False))
    return Gmres(operator, cache(lambda transpose: _cycle(levels, transpose)))


def _coarsen(matrix: sp.csr_array) -> list[tuple[sp.csr_array, sp.csr_array | None]]:
    """Each level's matrix and its interpolation. One level at a time, since expanders fill in instead of shrinking.

    Ruge-Stüben coarsening copes with drift and draws no random numbers; smoothed aggregation does neither.
    """
    import pyamg

    levels: list[tuple[sp.csr_array, sp.csr_array | None]] = []
    budget = (_MOST_COMPLEXITY - 1) * matrix.nnz
    while matrix.shape[0] > _COARSEST and matrix.nnz < budget / 2 and not hubs(matrix).any():
        pair = pyamg.ruge_stuben_solver(matrix, max_levels=2).levels
        coarse = sp.csr_array(pair[-1].A)
        if coarse.shape[0] > 0.9 * matrix.shape[0] or not np.isfinite(coarse.data).all():
            break
        levels.append((matrix, pair[0].P))
        matrix, budget = coarse, budget - coarse.nnz
    return [*levels, (matrix, None)]


def _cycle(hierarchy: list[tuple[sp.csr_array, sp.csr_array | None]], transpose: bool) -> Map:
    from pyamg import MultilevelSolver
    from pyamg.relaxation.smoothing import change_smoothers

    levels: list[Any] = []
    for matrix, interpolation in hierarchy:
        level = MultilevelSolver.Level()
        level.A = matrix.T.tocsr() if transpose else matrix
        if interpolation is not None:
            level.P, level.R = interpolation, interpolation.T.tocsr()
        levels.append(level)
    # PyAMG would hand a large last level to a dense pseudo-inverse.
    last = "pinv" if levels[-1].A.shape[0] <= _COARSEST else ("gauss_seidel", {"sweep": "symmetric", "iterations": 2})
    solver = MultilevelSolver(levels, coarse_solver=last)
    change_smoothers(solver, _SMOOTHER, _SMOOTHER)
    cycle = solver.aspreconditioner()
    return lambda b: np.column_stack([cycle @ column for column in np.ascontiguousarray(b.T)])
