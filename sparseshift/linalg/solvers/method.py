"""What a solver must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sparseshift.linalg.operators import RankOneUpdate, as_block

SINGULAR = "the matrix is singular to working precision, so the system has no unique solution"
INDEFINITE = "the matrix is not positive definite: it is indefinite or singular"


class Correction(NamedTuple):
    """An approximate solution. `stalled` says that asking again would not help."""

    x: np.ndarray
    iterations: int = 0
    stalled: bool = False


class Method(ABC):
    """A matrix, set up once. It need only get nearer the solution: `Inverse` checks and refines what it returns."""

    columns_at_once = 8
    """The widest block that `solve` is given."""

    conclusive = False
    """Whether the method is so stable that, if it fails, no other is worth trying."""

    precondition: Callable[[np.ndarray], np.ndarray] | None = None
    """A fixed linear approximation of the inverse, if the set-up is worth reusing for similar matrices."""

    @abstractmethod
    def solve(self, b: np.ndarray, *, transpose: bool, rtol: np.ndarray) -> Correction:
        """Solve for a block of non-zero columns, each to about its own relative residual `rtol`. Thread-safe."""

    def updated(self, operator: RankOneUpdate) -> "Method | None":
        """This set-up for rank-one updates of its matrix, if it can do better than the Sherman-Morrison formula."""
        return None

    def solve_in_groups(self, b: np.ndarray, transpose: bool, rtol: np.ndarray, width: int) -> Correction:
        """As `solve`, so many columns at a time."""
        parts = [
            self.solve(as_block(b[:, k : k + width]), transpose=transpose, rtol=rtol[k : k + width])
            for k in range(0, len(rtol), width)
        ]
        if len(parts) == 1:
            return parts[0]
        blocks, iterations, stalls = zip(*parts, strict=True)
        return Correction(np.hstack(blocks), sum(iterations), any(stalls))
