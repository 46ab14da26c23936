"""Sparse LU: SciPy's SuperLU factors the matrix, and a kernel of ours solves.

A live SuperLU object is tied to the thread that made it. It leaks if another thread frees it, and leaves a stray
exception behind if that thread is still there at a fork or at exit. So only the factors' arrays are kept.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparseshift.errors import SingularMatrixError, TooLargeError
from sparseshift.linalg.operators import SparseOperator, kernel_arrays
from sparseshift.linalg.solvers.method import SINGULAR
from sparseshift.linalg.solvers.structure import forecast_fill, hubs, is_dominant
from sparseshift.linalg.solvers.substitution import Factored, Triangle
from sparseshift.runtime.memory import require_memory

REMEDY = 'use solver="auto" or "krylov", which need no factorization'

_ALWAYS_FITS = 3000  # unknowns; nor do they take long enough to delay Ctrl-C
_BYTES_PER_ENTRY = 30  # SuperLU's arrays with their slack, and our copy
_MOST_ENTRIES = 2**31 / 3  # SuperLU counts its storage in int32

_Factors = tuple[sp.csr_array, sp.csr_array, np.ndarray, np.ndarray]


def require_room_for_factors(operator: SparseOperator, share: float = 1.0) -> None:
    """Refuse a factorization that stores this share of LU's entries, unless it would fit."""
    if operator.size > _ALWAYS_FITS:
        entries = share * forecast_fill(operator.body).entries
        what = f"factoring this matrix of {operator.size:,} unknowns"
        require_memory(entries * _BYTES_PER_ENTRY, what, REMEDY)
        if entries > _MOST_ENTRIES:
            raise TooLargeError(f"{what} would fill about {entries:.1e} entries, too many to index; {REMEDY}")


class SparseLU(Factored):
    conclusive = True

    def __init__(self, operator: SparseOperator, *, pivoting: bool = True) -> None:
        require_room_for_factors(operator)
        matrix = operator.explicit()
        options: dict[str, Any] = {"permc_spec": "COLAMD"}
        if not pivoting or is_dominant(operator):
            options |= {"diag_pivot_thresh": 0.0, "options": {"SymmetricMode": True}}
            if not hubs(matrix).any():
                options["permc_spec"] = "MMD_AT_PLUS_A"
        factor = partial(_factor, matrix, options)
        lower, upper, rows, columns = factor() if operator.size <= _ALWAYS_FITS else _interruptibly(factor)
        pivots, order = lower.diagonal(), np.arange(operator.size, dtype=np.uint32)
        self.has_positive_pivots = bool((rows == columns).all() and (pivots > 0).all())
        triangles = [
            Triangle(*kernel_arrays(lower), np.empty(0), 1 / pivots, order),
            Triangle(*kernel_arrays(upper), np.empty(0), np.ones(operator.size), order[::-1].copy()),
        ]
        super().__init__(triangles, rows, columns)


def _factor(matrix: sp.csr_array, options: dict[str, Any]) -> _Factors:
    from scipy.sparse.linalg import splu

    try:
        found = splu(matrix.T, **options)  # a CSR matrix is its transpose in CSC, without a copy
    except RuntimeError as error:
        if "singular" not in str(error):
            raise
        raise SingularMatrixError(SINGULAR) from None
    return found.U.T, found.L.T, found.perm_c.copy(), found.perm_r.copy()


def _interruptibly(factor: Callable[[], _Factors]) -> _Factors:
    """SuperLU never looks for Ctrl-C, but a thread that waits for it does."""
    made: Future[_Factors] = Future()

    def work() -> None:
        try:
            made.set_result(factor())
        except Exception as error:
            made.set_exception(error)

    threading.Thread(target=work, name="sparseshift-lu", daemon=True).start()
    while not wait([made], timeout=0.2).done:
        pass
    return made.result()
