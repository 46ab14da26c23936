"""What a system whose rows are sampled independently can offer the adaptive shift."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from sparseshift.operators import Operator


class Rival(NamedTuple):
    """A less noisy and more biased version of the equations."""

    name: str
    operator: Operator | None  # None: the anchor's
    offset: np.ndarray | None = None  # (n,): added to the right-hand side


class Coupling(NamedTuple):
    """Cov(a rival's equation errors, the anchor's) = ``diag(own) + outer(borrowers, lenders)``; each is (n,)."""

    own: np.ndarray
    borrowers: np.ndarray | None = None
    lenders: np.ndarray | None = None


class Rivals(ABC):
    """An anchor, which is the observed matrix with its gross faults mended, and the rivals to step toward from it."""

    anchor: Operator | None  # None: the observed matrix
    rivals: list[Rival]
    exact: np.ndarray  # (n,) bool: the unknowns that no shift may change
    opened: np.ndarray  # the rows that the anchor changes much

    @abstractmethod
    def couplings(self, solutions: np.ndarray) -> list[Coupling]:
        """The anchor's coupling with itself, then each rival's, at an (n, 1 + rivals) block of their solutions."""

    @abstractmethod
    def feedback(self, x: np.ndarray, probes: np.ndarray, responses: np.ndarray) -> np.ndarray:
        """(n,) E[ZGZ]x for the anchor's inverse G, given ``responses = G.T @ probes`` and E[probes @ probes.T] = I."""
