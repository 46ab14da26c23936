"""Checks on the arguments of the dense module. Each is blind to the units of the variables."""

import math
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from sparseshift.errors import NotPositiveDefiniteError, name_some

EPS = float(np.finfo(np.float64).eps)
# Past this condition number, the usual solver leaves under seven digits in the smallest eigenvalue.
ORDINARY_CONDITION = 1e9


def real_array(value: ArrayLike, name: str) -> tuple[np.ndarray, float]:
    """The value in float64, and the relative precision that it came in."""
    if hasattr(value, "toarray"):
        raise TypeError(f"{name} is sparse, but this function needs a dense array; pass {name}.toarray()")
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; drop or fill them first")
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its type is {array.dtype}")
        eps = max(float(np.finfo(array.dtype).eps), EPS) if array.dtype.kind == "f" else EPS
        return array.astype(np.float64, copy=False), eps
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be an array of real numbers: {error}") from None


def real_number(value: object, name: str) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number; got {value!r}")
    return float(value)


def rounding(eps: float, p: int) -> float:
    """The most that rounding moves an eigenvalue of a p x p matrix, relative to the largest."""
    return 256 * eps + 4 * p * EPS


def symmetric_matrix(value: ArrayLike, name: str) -> tuple[np.ndarray, float]:
    """A finite symmetric matrix with a positive diagonal, and its relative precision. A number is 1 x 1."""
    matrix, eps = real_array(value, name)
    if matrix.ndim == 0:
        matrix = matrix.reshape(1, 1)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.size == 0:
        raise ValueError(f"{name} must be a p x p covariance matrix, not data; got shape {matrix.shape}")
    if not np.isfinite(matrix).all():
        rows = np.flatnonzero(~np.isfinite(matrix).all(axis=1))
        raise ValueError(f"{name} has NaN or infinite entries, in rows {name_some(rows)}")
    variances = matrix.diagonal()
    if variances.min() <= 0:
        raise NotPositiveDefiniteError(
            f"{name} is not positive definite: its diagonal is zero or negative at indices "
            f"{name_some(np.flatnonzero(variances <= 0))}; drop constant columns"
        )
    if not (matrix == matrix.T).all():
        # An inverse or a product is symmetric only to eps times its condition number, hence the square root.
        deviations = np.sqrt(variances)
        gaps = np.abs(matrix - matrix.T) / deviations / deviations[:, None]
        i, j = np.unravel_index(gaps.argmax(), gaps.shape)
        if gaps[i, j] > math.sqrt(eps):
            raise ValueError(
                f"{name} is not symmetric: entry [{i}, {j}] is {matrix[i, j]:.9g} but [{j}, {i}] is {matrix[j, i]:.9g}"
            )
    return matrix, eps


def cholesky_factor(value: ArrayLike, name: str) -> np.ndarray:
    """The lower Cholesky factor of a symmetric positive definite argument."""
    matrix, _ = symmetric_matrix(value, name)
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise NotPositiveDefiniteError(
            f"{name} is not positive definite: it has a zero or negative eigenvalue"
        ) from None
