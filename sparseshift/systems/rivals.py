"""What a system whose rows are sampled independently can offer the adaptive shift."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from sparseshift.linalg.operators import Operator


class Coupling(NamedTuple):
    """Cov(a rival's equation errors, the anchor's) = ``diag(own) + outer(borrowers, lenders)``; each is (n,)."""

    own: np.ndarray
    loan: tuple[np.ndarray, np.ndarray] | None = None  # (borrowers, lenders)


class Rival(NamedTuple):
    """A less noisy and more biased version of the equations."""

    name: str
    build: Callable[[], Operator] | None  # None: the anchor's matrix
    offset: np.ndarray | None  # (n,): added to the right-hand side
    coupling: Callable[[np.ndarray, np.ndarray], Coupling]  # at the anchor's solution and the rival's, each (n,)


class Offer(ABC):
    """An anchor, which is the observed matrix with its gross faults mended, and rivals to step toward from it.

    Attributes
    ----------
    offset : (n,) ndarray or None
        What the anchor adds to the right-hand side.
    exact : (n,) ndarray of bool
        The unknowns that no shift may change.
    mended : (n,) ndarray of bool
        The rows in which the anchor mends a fault.
    bounds : (float, float)
        The range in which any solution lies.
    horizon : float
        About the most by which the inverse magnifies a vector.
    notes, details
        For the report.
    """

    offset: np.ndarray | None
    exact: np.ndarray
    mended: np.ndarray
    bounds: tuple[float, float]
    horizon: float
    notes: list[str]
    details: dict[str, Any]

    @abstractmethod
    def anchor(self) -> Operator | None:
        """The anchor's matrix, or ``None`` if there is nothing to mend."""

    @abstractmethod
    def rivals(self, anchor: Operator) -> Iterator[Rival]:
        """First those with the anchor's matrix. The others build theirs on request, to be in memory one at a time."""

    @abstractmethod
    def observed(self, x: np.ndarray, y: np.ndarray) -> Coupling:
        """The coupling of the observed equations, at the anchor's solution `x` and their own."""

    @abstractmethod
    def noise(self, x: np.ndarray) -> np.ndarray:
        """(n,) The variance of each of the anchor's equations at its solution `x`."""

    @abstractmethod
    def feedback(self, x: np.ndarray, responses: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """(n,) E[ZGZ]x as far as it biases the solution `x`, given blocks with ``responses @ errors.T`` ≈ G."""

    @abstractmethod
    def posterior(self) -> tuple[Operator, Callable[[np.ndarray], np.ndarray]]:
        """The matrix to expect given the data, and the product with E[ZᵀZ] for the truth's distance Z from it."""
