"""Independent noise on a matrix's stored entries."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from sparseshift.inputs import real_array, sparse_matrix, stored_operator
from sparseshift.linalg.operators import DenseOperator
from sparseshift.runtime.caching import cached_property
from sparseshift.systems.base import NoisySystem


class EntrySystem(NoisySystem):
    """A matrix whose entries carry independent Gaussian noise.

    Parameters
    ----------
    matrix : (n, n) sparse or dense array
    std : float, (n, n) sparse or dense array, or (nnz,) array
        The standard deviation of every stored entry (of a dense array: every non-zero one), of each entry, or of each
        number in ``matrix.data``.

    Examples
    --------
    >>> system = EntrySystem(sp.eye_array(4), std=0.1)
    >>> system.redraw(rng=0).matrix.nnz
    4
    """

    def __init__(self, matrix: Any, std: Any) -> None:
        self.operator = stored_operator(matrix, "matrix")
        dense, shape = isinstance(self.operator, DenseOperator), np.shape(std)
        self.std: Any
        if shape == ():
            self.std = abs(self.operator.explicit())
            level = real_array(std, "std", nonnegative=True)
            if dense:
                self.std[self.std > 0] = level
            else:
                self.std.data = np.full(len(self.std.data), level)
        elif shape == (self.size, self.size):
            self.std = (real_array if dense else sparse_matrix)(std, "std", nonnegative=True)
        elif getattr(matrix, "format", None) in ("csr", "csc", "coo") and shape == matrix.data.shape:
            variances = matrix.copy()  # repeated entries add up, and so do their variances
            variances.data = real_array(std, "std", item="entry", nonnegative=True) ** 2
            self.std = sparse_matrix(variances, "std squared").sqrt()
        else:
            raise ValueError(
                f"std must be one number, have shape {(self.size, self.size)}, or match a sparse matrix's .data; "
                f"got shape {shape}"
            )

    def redraw(self, rng: Any = None) -> Self:
        noise = self.std.copy()
        entries = noise.data if sp.issparse(noise) else noise
        entries *= np.random.default_rng(rng).standard_normal(entries.shape)
        return self._changed(operator=stored_operator(self.matrix + noise, "a draw of the matrix"))

    @cached_property
    def moments(self) -> "_EntryMoments":
        return _EntryMoments(self.std**2)


class _EntryMoments:
    independent_rows = True

    def __init__(self, variances: Any) -> None:
        self._variances, self._column_sums = variances, variances.sum(axis=0)[:, None]

    def covariance(self, x: np.ndarray, y: np.ndarray, q: np.ndarray, with_rhs: object = None) -> np.ndarray:
        return q * (self._variances @ (x * y))

    def gram(self, x: np.ndarray, with_rhs: object = None) -> np.ndarray:
        return self._column_sums * x
