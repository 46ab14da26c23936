"""Any method, on the matrix with its unknowns in a better order."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from sparseshift.linalg.operators import SparseOperator
from sparseshift.linalg.solvers.method import Correction, Method


class Renumbered(Method):
    def __init__(self, operator: SparseOperator, order: np.ndarray, build: Callable[[SparseOperator], Method]) -> None:
        self._order, self._places = order, np.empty(len(order), np.int32)
        self._places[order] = np.arange(len(order), dtype=np.int32)
        rows = operator.body[order]
        body = sp.csr_array((rows.data, self._places.take(rows.indices), rows.indptr), shape=rows.shape)
        self.inner = build(SparseOperator(body, operator.scale[order], operator.identity))
        self.columns_at_once = self.inner.columns_at_once

    def solve(self, b: np.ndarray, *, transpose: bool, rtol: np.ndarray) -> Correction:
        found = self.inner.solve(b.take(self._order, axis=0), transpose=transpose, rtol=rtol)
        return found._replace(x=found.x.take(self._places, axis=0))
