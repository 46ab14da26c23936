"""The sums over a log that LSTD needs. They add up over batches."""

from dataclasses import dataclass
from typing import Any

import numpy as np

GROUPS = 32
"""Episodes are dealt into this many groups, which are independent samples of the equations' noise."""


@dataclass(frozen=True)
class Sums:
    """With φ a row of the features and φ′ of the next features. The matrices are sparse if the features are."""

    gram: Any  # Σ φφᵀ
    matrix: Any  # Σ φ(φ - γφ′)ᵀ
    rewards: np.ndarray  # Σ φr
    features: np.ndarray  # Σ φ
    peaks: np.ndarray  # each feature's largest magnitude
    signed: bool  # whether any feature was negative
    transitions: int
    endings: int

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(
            self.gram + other.gram,
            self.matrix + other.matrix,
            self.rewards + other.rewards,
            self.features + other.features,
            np.maximum(self.peaks, other.peaks),
            self.signed or other.signed,
            self.transitions + other.transitions,
            self.endings + other.endings,
        )


@dataclass(frozen=True)
class GroupSums:
    """Each group's own equations A θ = b. They stand in for the rows of a log that is too long to keep."""

    matrices: list[Any]
    rewards: np.ndarray  # (k, GROUPS)
    sizes: np.ndarray

    def __add__(self, other: "GroupSums") -> "GroupSums":
        matrices = [mine + theirs for mine, theirs in zip(self.matrices, other.matrices, strict=True)]
        return GroupSums(matrices, self.rewards + other.rewards, self.sizes + other.sizes)

    def probes(self, weights: np.ndarray, signs: np.ndarray) -> np.ndarray:
        """(k, p) Draws of the noise in b - Aθ: each group's residual, under each of its (GROUPS, p) signs."""
        return self._residuals(weights) @ signs

    def influences(self, weights: np.ndarray, adjoint: np.ndarray) -> np.ndarray:
        """How far each group moves the value whose adjoint this is."""
        return adjoint @ self._residuals(weights)

    def _residuals(self, weights: np.ndarray) -> np.ndarray:
        return self.rewards - np.column_stack([matrix @ weights for matrix in self.matrices])
