"""What a noise model must provide.

Â is the observed matrix, and Z is another draw of it, taken as if Â were the truth, minus Â. A few systems also
estimate their right-hand side b from the same data; δ is then its change in that draw.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol, Self

import numpy as np

from sparseshift.linalg.operators import Operator
from sparseshift.linalg.solvers import Inverse, Solver
from sparseshift.runtime.caching import cached_property


class NoiseMoments(Protocol):
    """Second moments of zero-mean noise, column by column on blocks. A block of one column stands for all.

    Where b is noisy, `with_rhs` marks the arguments that solve for it: their noise is Zx - δ instead of Zx.
    """

    independent_rows: bool
    """Whether `covariance` is diagonal."""

    def covariance(
        self, x: np.ndarray, y: np.ndarray, q: np.ndarray, with_rhs: tuple[bool, bool] = (False, False)
    ) -> np.ndarray:
        """E[(Zx)(Zy)ᵀ] q."""

    def gram(self, x: np.ndarray, with_rhs: bool = False) -> np.ndarray:
        """E[ZᵀZ] x."""


class NoisySystem(ABC):
    """An observed matrix and the law of its noise. A new noise model sets `operator` and implements `redraw`."""

    operator: Operator

    definite = False
    """Whether the matrix and its draws are symmetric positive semidefinite by construction."""

    unbiased = True
    """Whether E[Z] = 0."""

    keeps_digits = False
    """Whether the matrix is an M-matrix whose solutions are wanted to a small relative error in every entry."""

    rhs: np.ndarray | None = None
    """The right-hand side, shape (n, 1), if it is estimated along with the matrix."""

    @abstractmethod
    def redraw(self, rng: Any = None) -> Self:
        """The system of another observation, drawn as if this one were the truth."""

    @property
    def size(self) -> int:
        """The number of unknowns."""
        return self.operator.size

    @cached_property
    def matrix(self) -> Any:
        """The observed matrix: a CSR array, a dense array or a ``LinearOperator``."""
        return self.operator.explicit()

    @property
    def moments(self) -> NoiseMoments | None:
        """The closed form of the noise's second moments, if there is one."""
        return None

    @property
    def atoms(self) -> Sequence[Self] | None:
        """Every possible draw, if they are few and equally likely."""
        return None

    @property
    def largest_ratio(self) -> float | None:
        """An α with S ⪯ αÂ for every draw S, if one is known."""
        return None

    def inverse(self, solver: str | Solver) -> Inverse:
        """The observed matrix's inverse, which is not yet set up."""
        return Inverse(self.operator, solver, self.definite)

    def exact_factor(self, norm: str, b: np.ndarray | None, solution: np.ndarray | None) -> np.ndarray | None:
        """The optimal β for each column of `b`, or for the isotropic prior, if it has a closed form."""
        return None

    def require_noise(self) -> None:  # noqa: B027 (most systems have nothing to check)
        """Raise if the input does not say how large the noise is."""

    def with_rhs_divided(self, unit: float) -> Self:
        """The system in other units of `rhs`."""
        return self

    def _changed(self, **attributes: Any) -> Self:
        """A copy with other attributes, and without anything cached from the old ones."""
        other = copy.copy(self)
        kept = {k: v for k, v in vars(self).items() if not isinstance(getattr(type(self), k, None), cached_property)}
        other.__dict__ = kept | attributes
        return other

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.size:,} unknowns>"
