"""PETSc's own solvers, on an assembled matrix."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparseshift.linalg.operators import Operator
from sparseshift.linalg.petsc import Ksp, assemble, factoring_options, load_petsc, multigrid_options, site_chose
from sparseshift.linalg.solvers.method import Correction, Method

PATIENT = 1000
"""Iterations for a tenfold drop of the residual, where nothing better is left to try."""

_ONE_AT_A_TIME = threading.RLock()  # PETSc is not thread-safe


class Petsc(Method):
    """``set_up(transpose)`` gives a solver. The transpose has its own, since not every preconditioner can apply it."""

    columns_at_once = 1

    def __init__(self, operator: Operator, set_up: Callable[[bool], Ksp]) -> None:
        self._operator, self._set_up = operator, set_up
        with _ONE_AT_A_TIME:
            self._solvers = {False: set_up(False)}

    def solve(self, b: np.ndarray, *, transpose: bool, rtol: np.ndarray) -> Correction:
        with _ONE_AT_A_TIME:
            if transpose not in self._solvers:
                self._solvers[transpose] = self._set_up(transpose)
            unit = self._operator.norms(b)  # PETSc squares the entries as they come
            x, iterations, stalled = self._solvers[transpose].solve(b / unit, 0.5 * float(rtol[0]))
        return Correction(x * unit, iterations, stalled)


def petsc_methods(operator: Operator, definite: bool) -> Iterator[tuple[str, Callable[[], Method]]]:
    """What ``solver="petsc"`` tries on one process: an incomplete factorization, multigrid, and then LU."""
    petsc = load_petsc()

    def set_up(defaults: dict[str, Any], patience: int, transpose: bool) -> Ksp:
        rows = sp.csr_array((operator.T if transpose else operator).explicit())
        matrix = assemble(petsc, petsc.COMM_SELF, rows)
        return Ksp(petsc, matrix, matrix, {"ksp_type": "cg" if definite else "bcgs"} | defaults, patience)

    def method(defaults: dict[str, Any], patience: int) -> Callable[[], Method]:
        return partial(Petsc, operator, partial(set_up, defaults, patience))

    if site_chose(petsc):
        yield "petsc", method({}, PATIENT)
        return
    if operator.diagonal().all():  # both divide by it
        yield "petsc", method({"pc_type": "icc" if definite else "ilu"}, 50)
        yield "petsc multigrid", method(multigrid_options(petsc), 50)
    yield "petsc lu", method(factoring_options(petsc), 50)
