"""The tuned iterative solver: BiCGSTAB with a modified incomplete factorization, in single precision if it can."""

from sparseshift.solvers.krylov.method import Krylov
from sparseshift.solvers.krylov.splitting import scatter

__all__ = ["Krylov", "scatter"]
