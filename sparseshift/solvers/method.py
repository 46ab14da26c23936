"""What a solver must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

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
