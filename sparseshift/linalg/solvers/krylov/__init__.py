"""The tuned iterative solver: BiCGSTAB with a modified incomplete factorization, in single precision if it can."""

from sparseshift.linalg.solvers.krylov.method import Krylov

__all__ = ["Krylov"]
