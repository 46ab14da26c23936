"""Noise with a few equally likely outcomes, as in the examples of §4."""

from collections.abc import Iterable
from functools import reduce
from operator import add
from typing import Any, Self

import numpy as np

from sparseshift.inputs import real_array, sparse_matrix, stored_operator
from sparseshift.linalg.operators import SparseOperator, column_dots
from sparseshift.runtime.caching import cached_property
from sparseshift.systems.base import NoisySystem


class DiscreteSystem(NoisySystem):
    """A matrix plus one of some equally likely perturbations. Expectations are sums over them, and so are exact.

    Parameters
    ----------
    matrix : (n, n) sparse or dense array
    perturbations : sequence of (n, n) arrays
        Repeat one to make it more likely.

    Examples
    --------
    >>> system = DiscreteSystem([[1.0]], [[[0.5]], [[-0.5]]])
    >>> [atom.matrix.item() for atom in system.atoms]
    [1.5, 0.5]
    """

    def __init__(self, matrix: Any, perturbations: Iterable[Any]) -> None:
        self.operator = stored_operator(matrix, "matrix")
        read: Any = sparse_matrix if isinstance(self.operator, SparseOperator) else real_array
        self.perturbations = [read(each, f"perturbations[{k}]") for k, each in enumerate(perturbations)]
        shapes = {each.shape for each in self.perturbations}
        if shapes != {(self.size, self.size)}:
            raise ValueError(
                f"perturbations must be one or more matrices of shape {self.matrix.shape}; got {shapes or 0}"
            )
        largest = max(abs(each).max() for each in self.perturbations)
        self.unbiased = bool(abs(reduce(add, self.perturbations)).max() <= 1e-12 * len(self.perturbations) * largest)

    def redraw(self, rng: Any = None) -> Self:
        return self._perturbed(self.perturbations[np.random.default_rng(rng).integers(len(self.perturbations))])

    @cached_property
    def atoms(self) -> list[Self]:
        return [self._perturbed(each) for each in self.perturbations]

    @property
    def moments(self) -> "_DiscreteMoments | None":
        return _DiscreteMoments(self.perturbations) if self.unbiased else None

    def _perturbed(self, perturbation: Any) -> Self:
        return self._changed(operator=stored_operator(self.matrix + perturbation, "a draw of the matrix"))


class _DiscreteMoments:
    independent_rows = False

    def __init__(self, perturbations: list[Any]) -> None:
        self._atoms = perturbations

    def covariance(self, x: np.ndarray, y: np.ndarray, q: np.ndarray, with_rhs: object = None) -> np.ndarray:
        return reduce(add, (Z @ x * column_dots(Z @ y, q) for Z in self._atoms)) / len(self._atoms)

    def gram(self, x: np.ndarray, with_rhs: object = None) -> np.ndarray:
        return reduce(add, (Z.T @ (Z @ x) for Z in self._atoms)) / len(self._atoms)
