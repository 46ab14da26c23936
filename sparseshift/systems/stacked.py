"""Several draws of a system that work on one block together, so that a small system's draws share their overhead."""

from abc import ABC, abstractmethod

import numpy as np

from sparseshift.linalg.operators import Operator
from sparseshift.systems.base import NoisySystem

STACKED_DRAWS = 8


class StackedDraws(Operator):
    """Applies draw ``j % STACKED_DRAWS`` to column j of a block, whose width is a multiple of `STACKED_DRAWS`."""

    @abstractmethod
    def draw(self, number: int) -> NoisySystem:
        """One of the draws by itself."""


class StackableSystem(NoisySystem, ABC):
    """A symmetric positive definite system whose draws can be stacked."""

    definite = True

    @abstractmethod
    def redraw_stacked(self, rng: np.random.Generator) -> StackedDraws:
        """`STACKED_DRAWS` independent draws."""
