"""Set a matrix up once, then solve with it or its transpose for blocks of vectors. Nothing here knows of noise."""

from sparseshift.linalg.solvers.cg import conjugate_gradients
from sparseshift.linalg.solvers.choice import DENSE_SIZE, SOLVER_NAMES
from sparseshift.linalg.solvers.custom import PreparedSolver, Solver
from sparseshift.linalg.solvers.definite import definite_inverse
from sparseshift.linalg.solvers.inverse import Inverse, SolverLog
from sparseshift.linalg.solvers.structure import asymmetry

__all__ = [
    "DENSE_SIZE",
    "SOLVER_NAMES",
    "Inverse",
    "PreparedSolver",
    "Solver",
    "SolverLog",
    "asymmetry",
    "conjugate_gradients",
    "definite_inverse",
]
