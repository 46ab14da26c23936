"""Krylov iteration for a sparse matrix whose diagonal does not dominate, as when features overlap."""

from functools import partial

import numpy as np

from sparseshift.linalg.operators import RankOneUpdate, SparseOperator
from sparseshift.linalg.solvers import Inverse
from sparseshift.linalg.solvers.choice import Candidate, factorization
from sparseshift.linalg.solvers.krylov import Krylov
from sparseshift.linalg.solvers.krylov.splitting import split

_PATIENCE = 150
_PIVOT_SHARE = 1 / 3


class SweptInverse(Inverse):
    """Solves with ``base + outer(left, right)``. On a stall it gives up, unless it `may_factor`."""

    def __init__(self, base: SparseOperator, left: np.ndarray, right: np.ndarray, *, may_factor: bool) -> None:
        operator = RankOneUpdate(base, left, right)
        super().__init__(operator, "lu")
        sweeps = Candidate("krylov", partial(_DampedKrylov, base, operator))
        self._untried = iter([sweeps, factorization(base, False)] if may_factor else [sweeps])


class _DampedKrylov(Krylov):
    """Gauss-Seidel sweeps blow up on such a matrix, unless each pivot is at least a share of its row's absolute sum."""

    def __init__(self, base: SparseOperator, operator: RankOneUpdate) -> None:
        super().__init__(base, patience=_PATIENCE, definite=False)
        pivots = np.maximum(
            base.body.diagonal(), _PIVOT_SHARE * np.add.reduceat(np.abs(base.body.data), base.body.indptr[:-1])
        )
        self._dtype, self._updates = np.float32, [operator]
        self._splittings[False] = split(base, 0.0, self._dtype, False, 1 / pivots)
