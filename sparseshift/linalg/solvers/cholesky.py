"""Cholesky factorization: LAPACK if dense, else CHOLMOD through scikit-sparse, else SuperLU without pivoting."""

import threading
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dpotrf, dpotrs

from sparseshift.errors import NotPositiveDefiniteError, SingularMatrixError
from sparseshift.linalg.operators import DenseOperator, SparseOperator, as_block
from sparseshift.linalg.solvers.method import INDEFINITE, Correction, Method
from sparseshift.linalg.solvers.structure import forecast_fill, is_dominant
from sparseshift.linalg.solvers.superlu import SparseLU, require_room_for_factors

Substitution = Callable[[np.ndarray], np.ndarray]

# Keeps the pivots of a singular dominant matrix positive. Refinement removes its trace, or finds the matrix singular.
_ABOVE_ROUNDING = 1e-14
_SUPERLU_SECONDS = 1.0


class Cholesky(Method):
    """The caller vouches for symmetry: each back end reads one triangle only."""

    columns_at_once, conclusive = 64, True

    def __init__(self, operator: DenseOperator | SparseOperator) -> None:
        if isinstance(operator, DenseOperator):
            substitute = _lapack(operator.array)
        else:
            substitute = _cholmod(operator) if find_spec("sksparse") else _superlu(operator)
        self._substitute = substitute
        self.precondition = lambda b: as_block(substitute(b))

    def solve(self, b: np.ndarray, *, transpose: bool, rtol: np.ndarray) -> Correction:
        return Correction(self._substitute(b))


def _lapack(array: np.ndarray) -> Substitution:
    factor, failed_at = dpotrf(array)
    if failed_at:
        raise NotPositiveDefiniteError(f"{INDEFINITE} (pivot {failed_at - 1} is not positive)")
    return lambda b: dpotrs(factor, b)[0]


def _cholmod(operator: SparseOperator) -> Substitution:
    from sksparse import cholmod

    require_room_for_factors(operator, share=0.3)
    matrix = sp.csc_matrix(operator.explicit().T)
    if matrix.diagonal().min() <= 0:
        raise NotPositiveDefiniteError(INDEFINITE)
    try:
        if not hasattr(cholmod, "cho_factor"):  # scikit-sparse 0.4
            substitute = cholmod.cholesky(matrix)
            if not (substitute.D() > 0).all():  # its simplicial mode takes an indefinite matrix silently
                raise NotPositiveDefiniteError(INDEFINITE)
        # From 0.5 on, a failure is also printed to standard output, which only a change to the whole process could
        # stop. So it gets the matrices on which it cannot fail, and those for which SuperLU is too slow.
        elif is_dominant(operator):
            matrix.setdiag(matrix.diagonal() * (1 + _ABOVE_ROUNDING))
            substitute = cholmod.cho_factor(matrix).solve
        elif forecast_fill(operator.body).seconds < _SUPERLU_SECONDS:
            return _superlu(operator)
        else:
            substitute = cholmod.cho_factor(matrix).solve
    except cholmod.CholmodNotPositiveDefiniteError:
        raise NotPositiveDefiniteError(INDEFINITE) from None
    return partial(_one_at_a_time, threading.Lock(), substitute)


def _one_at_a_time(lock: threading.Lock, substitute: Substitution, b: np.ndarray) -> np.ndarray:
    with lock:  # a CHOLMOD factor has one workspace
        return substitute(np.asfortranarray(b)).reshape(b.shape)


def _superlu(operator: SparseOperator) -> Substitution:
    try:
        factors = SparseLU(operator, pivoting=False)
    except SingularMatrixError:
        raise NotPositiveDefiniteError(INDEFINITE) from None
    if not factors.has_positive_pivots:
        raise NotPositiveDefiniteError(INDEFINITE)
    return lambda b: factors.solve(b, transpose=False, rtol=np.zeros(1)).x
