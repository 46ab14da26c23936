"""A sample covariance as a noisy matrix: Â = W/ν with W ~ Wishart(ν, A)."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from sparseshift.errors import TooLargeError
from sparseshift.inputs import real_number
from sparseshift.linalg.operators import DenseOperator, column_dots
from sparseshift.systems.base import NoisySystem

_MOST_SPARSE = 2000


class WishartSystem(NoisySystem):
    """A sample covariance of Gaussian data. Its optimal scalar shift is known exactly.

    Parameters
    ----------
    matrix : (p, p) array
        The scatter matrix divided by `dof`.
    dof : float
        The degrees of freedom: the number of observations, less one if the mean was estimated. It must exceed p + 3,
        or the inverse has no variance.

    Examples
    --------
    >>> WishartSystem(np.eye(3), dof=20).exact_factor("energy", None, None).round(4)
    array([0.3737])
    """

    definite = True

    def __init__(self, matrix: Any, dof: float) -> None:
        from sparseshift.dense.inputs import cholesky_factor, symmetric_matrix

        if sp.issparse(matrix):
            if matrix.shape[0] > _MOST_SPARSE:
                raise TooLargeError("the draws of a sample covariance are dense; pass matrix.toarray() if they fit")
            matrix = matrix.toarray()
        cholesky_factor(matrix, "matrix")
        self.operator = DenseOperator(np.array(symmetric_matrix(matrix, "matrix")[0], order="C"))
        self.dof = real_number(dof, "dof", 0, np.finfo(float).max)
        if self.dof <= self.size + 3:
            raise ValueError(
                f"dof must exceed p + 3 = {self.size + 3}, or the inverse has no variance; got {dof}. "
                "With so few observations, use sparseshift.dense.shrink_covariance."
            )

    def redraw(self, rng: Any = None) -> Self:
        from sparseshift.dense import sample_wishart

        return self._changed(operator=DenseOperator(sample_wishart(self.dof, self.matrix, rng=rng) / self.dof))

    @property
    def moments(self) -> "_WishartMoments":
        return _WishartMoments(self.matrix, self.dof)

    def exact_factor(self, norm: str, b: np.ndarray | None, solution: np.ndarray | None) -> np.ndarray:
        """β = 1 - m(m - 3) / ν(m - 1 + κ), with m = ν - p and κ = tr(BA⁻¹) tr(RA⁻¹) / tr(RA⁻¹BA⁻¹)."""
        spectrum = np.linalg.eigvalsh(self.matrix)
        power = {"l2": 0, "energy": 1, "residual": 2}[norm]  # B is this power of A
        if b is None or solution is None:
            spread = np.array([(1 / spectrum).sum() / (spectrum ** (power - 2.0)).sum()])
        else:
            weighed = column_dots(b if power == 2 else solution, b if power else solution)
            spread = column_dots(b, solution) / np.where(weighed > 0, weighed, 1)
        kappa, excess = (spectrum ** (power - 1.0)).sum() * spread, self.dof - self.size
        return 1 - excess / self.dof * (excess - 3) / (excess - 1 + kappa)


class _WishartMoments:
    """Cov(Z_ij, Z_kl) = (A_ik A_jl + A_il A_jk) / ν."""

    independent_rows = False

    def __init__(self, matrix: np.ndarray, dof: float) -> None:
        self._A, self._dof = matrix, dof

    def covariance(self, x: np.ndarray, y: np.ndarray, q: np.ndarray, with_rhs: object = None) -> np.ndarray:
        Aq, Ay = self._A @ q, self._A @ y
        return (Aq * column_dots(x, Ay) + Ay * column_dots(x, Aq)) / self._dof

    def gram(self, x: np.ndarray, with_rhs: object = None) -> np.ndarray:
        Ax = self._A @ x
        return (self._A @ Ax + np.trace(self._A) * Ax) / self._dof
