"""Making sure that a matrix is symmetric positive definite."""

import numpy as np

from sparseshift.errors import ConvergenceError, NotPositiveDefiniteError, SingularMatrixError, TooLargeError
from sparseshift.linalg.operators import DenseOperator, Operator, SparseOperator
from sparseshift.linalg.solvers.cg import conjugate_gradients
from sparseshift.linalg.solvers.custom import Solver
from sparseshift.linalg.solvers.inverse import Inverse
from sparseshift.linalg.solvers.structure import asymmetry, is_dominant


def definite_inverse(operator: Operator, solver: str | Solver, name: str) -> Inverse:
    """The inverse of a matrix that must be symmetric positive definite. `name` is the subject of the error."""
    if flaw := asymmetry(operator):
        raise NotPositiveDefiniteError(f"{name} must be symmetric positive definite, but is not symmetric: {flaw}")
    try:
        return _proven(operator, solver)
    except (NotPositiveDefiniteError, SingularMatrixError, ConvergenceError) as error:
        raise NotPositiveDefiniteError(
            f"{name} must be symmetric positive definite, but is indefinite or singular"
        ) from error


def _proven(operator: Operator, solver: str | Solver) -> Inverse:
    inverse = Inverse(operator, solver, definite=True)
    probe = np.random.default_rng(0).standard_normal((operator.size, 1))
    if not (isinstance(operator, SparseOperator) and is_dominant(operator)):
        factored = _factored(operator)
        if factored is None:  # CG meets any negative curvature on its way to a random solution
            conjugate_gradients(operator.__matmul__, probe, rtol=1e-6, most=2000)
        elif solver in ("auto", "cholesky"):
            inverse = factored
    inverse.solve(probe, rtol=1e-3)  # a semidefinite matrix passes the tests above, but not this
    return inverse


def _factored(operator: Operator) -> Inverse | None:
    if not isinstance(operator, SparseOperator | DenseOperator):
        return None
    inverse = Inverse(operator, "cholesky", definite=True)
    try:
        inverse.set_up()
    except TooLargeError:
        return None
    return inverse
