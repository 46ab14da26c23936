"""Aggregation multigrid, for stiff chains and grids: those whose smooth errors a sweep hardly moves."""

from sparseshift.linalg.solvers.multigrid.coarsening import Coarsening
from sparseshift.linalg.solvers.multigrid.method import Multigrid

__all__ = ["Coarsening", "Multigrid"]
