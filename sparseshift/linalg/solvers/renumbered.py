"""Any method, on the matrix with its unknowns in a better order."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from sparseshift.linalg.operators import RankOneUpdate, SparseOperator, permuted
from sparseshift.linalg.solvers.method import Correction, Method


def renumbered(operator: SparseOperator, order: np.ndarray, build: Callable[[SparseOperator], Method]) -> Method:
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)
    rows = operator.body[order]
    body = sp.csr_array((rows.data, places.take(rows.indices), rows.indptr), shape=rows.shape)
    moved = SparseOperator(body, operator.scale[order], operator.identity)
    return _Renumbered(build(moved), moved, order, places)


class _Renumbered(Method):
    def __init__(self, inner: Method, moved: SparseOperator, order: np.ndarray, places: np.ndarray) -> None:
        self._inner, self._moved, self._order, self._places = inner, moved, order, places
        self.columns_at_once = inner.columns_at_once

    def solve(self, b: np.ndarray, *, transpose: bool, rtol: np.ndarray) -> Correction:
        found = self._inner.solve(b.take(self._order, axis=0), transpose=transpose, rtol=rtol)
        return found._replace(x=found.x.take(self._places, axis=0))

    def updated(self, operator: RankOneUpdate) -> Method | None:
        moved = permuted(operator, self._order, self._moved)
        inner = self._inner.updated(moved) if isinstance(moved, RankOneUpdate) else None
        return inner and _Renumbered(inner, self._moved, self._order, self._places)
