"""Krylov iteration for a sparse matrix whose diagonal does not dominate, as when features overlap."""

from collections.abc import Iterator

import numpy as np

from sparseshift.linalg.operators import RankOneUpdate, SparseOperator
from sparseshift.linalg.solvers import Inverse
from sparseshift.linalg.solvers.choice import Candidate
from sparseshift.linalg.solvers.krylov import Krylov
from sparseshift.linalg.solvers.method import Method

_PATIENCE = 150
_PIVOT_SHARE = 1 / 3


class SweptInverse(Inverse):
    """Solves with ``base + outer(left, right)``. On a stall it gives up, unless it `may_factor`."""

    def __init__(self, base: SparseOperator, left: np.ndarray, right: np.ndarray, *, may_factor: bool) -> None:
        self._base, self._updated, self._may_factor = base, RankOneUpdate(base, left, right), may_factor
        super().__init__(self._updated, "lu")

    def _candidates(self) -> Iterator[Candidate]:
        yield Candidate("krylov", self._damped_sweeps)
        if self._may_factor:
            yield from super()._candidates()

    def _damped_sweeps(self) -> Method:
        """Gauss-Seidel sweeps blow up on such a matrix, unless each pivot is a fair share of its row's absolute sum."""
        matrix = self._base.body
        pivots = np.maximum(matrix.diagonal(), _PIVOT_SHARE * np.add.reduceat(np.abs(matrix.data), matrix.indptr[:-1]))
        return Krylov(self._base, patience=_PATIENCE, definite=False, pivots=pivots).updated(self._updated)
