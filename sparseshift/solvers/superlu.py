"""Sparse LU through SciPy's SuperLU."""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import numpy as np

from sparseshift.errors import SingularMatrixError, TooLargeError
from sparseshift.operators import SparseOperator
from sparseshift.runtime.memory import require_memory
from sparseshift.solvers.method import SINGULAR, Correction, Method
from sparseshift.solvers.structure import component_ranks, forecast_fill, hubs, is_dominant

REMEDY = 'use solver="auto" or "krylov", which need no factorization'

_ALWAYS_FITS = 5000  # unknowns
_BYTES_PER_ENTRY = 20  # 12, and the slack of arrays that grow by copying
_MOST_ENTRIES = 2**31 / 3  # SuperLU counts its storage in int32


def require_room_for_factors(operator: SparseOperator, share: float = 1.0) -> None:
    """Refuse a factorization that stores this share of LU's entries, unless it would fit."""
    if operator.size > _ALWAYS_FITS:
        entries = share * forecast_fill(operator.body).entries
        what = f"factoring this matrix of {operator.size:,} unknowns"
        require_memory(entries * _BYTES_PER_ENTRY, what, REMEDY)
        if entries > _MOST_ENTRIES:
            raise TooLargeError(f"{what} would fill about {entries:.1e} entries, too many to index; {REMEDY}")


class SparseLU(Method):
    columns_at_once = 32

    def __init__(self, operator: SparseOperator, *, pivoting: bool = True) -> None:
        from scipy.sparse.linalg import splu

        require_room_for_factors(operator)
        matrix = operator.explicit()
        ranks = component_ranks(matrix)
        self._order = None
        options: dict[str, Any] = {"permc_spec": "COLAMD"}
        if not pivoting or is_dominant(operator):
            options |= {"diag_pivot_thresh": 0.0, "options": {"SymmetricMode": True}}
            if ranks.max() == operator.size - 1:
                self._order = np.argsort(ranks)
                matrix, options["permc_spec"] = matrix[self._order][:, self._order], "NATURAL"
            elif not hubs(matrix).any():
                options["permc_spec"] = "MMD_AT_PLUS_A"
        try:
            # A CSR matrix is its transpose in CSC, without a copy.
            self._held = _in_own_thread(self, lambda: splu(matrix.T, **options))
        except RuntimeError as error:
            if "singular" not in str(error):
                raise
            raise SingularMatrixError(SINGULAR) from None

    def solve(self, b: np.ndarray, *, transpose: bool, rtol: np.ndarray) -> Correction:
        trans = "N" if transpose else "T"
        if self._order is None:
            return Correction(self._held[0].solve(b, trans))
        x = np.empty_like(b)
        x[self._order] = self._held[0].solve(b[self._order], trans)
        return Correction(x)

    def has_positive_pivots(self) -> bool:
        factors = self._held[0]
        return bool((factors.perm_r == factors.perm_c).all() and (factors.U.diagonal() > 0).all())


def _in_own_thread(owner: object, factor: Callable[[], Any]) -> list[Any]:
    """Make the factors in a thread that frees them when `owner` goes, and return a list that holds them.

    SuperLU leaks factors that another thread frees. Waiting for a thread also lets Ctrl-C through.
    """
    held: list[Any] = []
    made: Future[None] = Future()
    released = threading.Event()

    def keep(work: list[Callable[[], Any]]) -> None:
        try:
            held.append(work.pop()())
        except Exception as error:
            made.set_exception(error)
            return
        made.set_result(None)
        released.wait()
        held.clear()

    weakref.finalize(owner, released.set).atexit = False
    threading.Thread(target=keep, args=([factor],), name="sparseshift-lu", daemon=True).start()
    while not wait([made], timeout=0.2).done:
        pass
    made.result()
    return held
