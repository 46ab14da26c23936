"""LSTD's equations A θ = b, and their shift (A + λR) θ = b.

A = Σ φ(φ - γφ′)ᵀ and b = Σ φr. The penalty R charges nothing for a constant value, so the shift pulls toward the
log's own level and not toward zero, and the temporal differences still average zero.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from sparseshift.features.sums import Sums
from sparseshift.features.sweeps import SweptInverse
from sparseshift.linalg.operators import DenseOperator, RankOneUpdate, SparseOperator
from sparseshift.linalg.solvers import Inverse, Solver
from sparseshift.runtime.threads import run_all

_MOST_FACTORED = 1000  # sparse features; up to here a dense factorization is quicker than iterating
_CONSTANT = 0.9  # the share of a constant that some weights must explain, to stand for it
_RIDGE_SHARE = 0.01  # beside a smoothing penalty, so that features with no neighbours are held too
_VANISHING = 1e-12


class Equations:
    """Only the features that occur in the log are unknowns, each in units of its largest magnitude."""

    def __init__(self, sums: Sums, solver: str | Solver) -> None:
        self._solver, self._width = solver, len(sums.peaks)
        self._used = np.flatnonzero(sums.peaks)
        self._units = sums.peaks[self._used]
        self._gram, self._matrix = run_all(self._scaled, (sums.gram, sums.matrix))
        self.rhs = self.reduced(sums.rewards[:, None])
        self.iterates = sp.issparse(self._gram) and solver in ("auto", "krylov") and self.size > _MOST_FACTORED
        self.samples_per_feature = float(self._gram.diagonal().mean())
        self._constant, self.smooths = _constant_weights(sums)
        self._level = self._constant[self._used] * self._units
        identity = sp.eye_array(self.size, format="csr")
        self._penalty = identity
        if self.smooths:
            self._penalty = _roughness(self._gram, self._units) + _RIDGE_SHARE * identity

    @property
    def size(self) -> int:
        return len(self._used)

    def inverse(self, strength: float) -> Inverse:
        """Of A + λR, where λ is `strength` and R is the penalty less its part along the constant."""
        pull = self._penalty @ self._level
        left = -strength / (self._level @ pull) * pull if pull.any() else pull
        return self._inverse(self._matrix + strength * self._penalty, left, pull, may_factor=False)

    def plugin_inverse(self) -> Inverse:
        """Of A, with a ridge that only settles the weights which the log leaves free."""
        ridge = _VANISHING * self.samples_per_feature * sp.eye_array(self.size, format="csr")
        return self._inverse(self._matrix + ridge, np.zeros(self.size), np.zeros(self.size), may_factor=True)

    def weights(self, solution: np.ndarray, *, shifted: bool = True) -> np.ndarray:
        """The weights of all the features. Once shifted, those that the log lacks stand at its level."""
        weights = self._unseen * (self._level_of @ solution) if shifted else np.zeros(self._width)
        weights[self._used] = solution / self._units
        return weights

    def functional(self, features: np.ndarray, *, shifted: bool = True) -> np.ndarray:
        """The vector f for which f · solution is features · weights."""
        return self.reduced(features[:, None]) + shifted * (features @ self._unseen) * self._level_of[:, None]

    def weigh(self, block: np.ndarray) -> np.ndarray:
        """The product with the Gram matrix, whose norm is that of the values on the logged states."""
        return SparseOperator(self._gram) @ block if sp.issparse(self._gram) else self._gram @ block

    def off_level(self, block: np.ndarray) -> np.ndarray:
        """Each column less its part along the constant."""
        return block - np.outer(self._level, self._level_of @ block)

    def reduced(self, block: np.ndarray) -> np.ndarray:
        """Right-hand sides for all the features, as ones for the unknowns."""
        return block[self._used] / self._units[:, None]

    @property
    def _unseen(self) -> np.ndarray:
        unseen = self._constant.copy()
        unseen[self._used] = 0
        return unseen

    @property
    def _level_of(self) -> np.ndarray:
        return self._level / (self._level @ self._level or 1.0)

    def _scaled(self, matrix: Any) -> Any:
        if self.size < self._width:
            matrix = matrix[self._used][:, self._used]
        if not sp.issparse(matrix):
            return matrix / self._units / self._units[:, None]
        matrix = sp.csr_array(matrix if (self._units == 1).all() else _between(1 / self._units, matrix))
        matrix.sort_indices()
        return matrix

    def _inverse(self, matrix: Any, left: np.ndarray, right: np.ndarray, *, may_factor: bool) -> Inverse:
        if self.iterates:
            return SweptInverse(SparseOperator(matrix), left, right, may_factor=may_factor)
        if sp.issparse(matrix) and self._solver != "auto":
            return Inverse(RankOneUpdate(SparseOperator(matrix), left, right), self._solver)
        return Inverse(DenseOperator(np.asarray(matrix + np.outer(left, right))), self._solver)


def _constant_weights(sums: Sums) -> tuple[np.ndarray, bool]:
    """Weights whose value is about 1 everywhere, or zeros; and whether the features share that 1 out, as tiles do."""
    total, squares, alone = sums.features.sum(), sums.gram.sum(), sums.gram.diagonal()
    explained = sums.features**2 / np.where(alone > 0, alone, 1) / sums.transitions
    together, best = (total**2 / squares / sums.transitions if squares > 0 else 0.0), explained.argmax()
    weights = np.zeros(len(alone))
    if not sums.signed and together >= max(explained[best] - 1e-9, _CONSTANT):
        return weights + total / squares, True
    if explained[best] >= _CONSTANT:
        weights[best] = sums.features[best] / alone[best]
    return weights, False


def _roughness(gram: Any, units: np.ndarray) -> sp.csr_array:
    """The Laplacian that ties each weight to those of the features that are active with it."""
    links = _between(1 / np.sqrt(gram.diagonal() + 1), gram)
    laplacian = sp.diags_array(links.sum(axis=1), format="csr") - links
    if (units != 1).any():
        laplacian = _between(1 / units, laplacian)
    typical = laplacian.diagonal().mean()
    return laplacian / typical if typical > 1e-12 else 0 * laplacian


def _between(scale: np.ndarray, matrix: Any) -> sp.csr_array:
    """diag(scale) @ matrix @ diag(scale)."""
    matrix = sp.csr_array(matrix)
    data = np.repeat(scale, np.diff(matrix.indptr)) * scale[matrix.indices] * matrix.data
    return sp.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)
