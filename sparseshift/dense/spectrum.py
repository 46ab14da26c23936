"""From data, or from a sample covariance, to its checked eigenvalues and eigenvectors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.lapack import dgejsv

from sparseshift.dense import low_rank
from sparseshift.dense.inputs import EPS, ORDINARY_CONDITION, real_array, real_number, rounding, symmetric_matrix
from sparseshift.errors import ConvergenceError, NotPositiveDefiniteError, SingularMatrixError, TooLargeError, name_some

# A fit holds about eight p x p arrays, 54 GiB at this size.
MAX_VARIABLES = 30_000
# Within these bounds the variances, their inverses and the squares of their ratios all fit in float64.
SMALLEST_DEVIATION, LARGEST_DEVIATION, WIDEST_RATIO = 1e-152, 1e152, 1e60


class Spectrum(NamedTuple):
    """S = vectors @ diag(values) @ vectors.T, values ascending, where dof * S is a Wishart matrix.

    If dof < p, the first p - dof values are zero, and their vectors may be left out.
    """

    values: np.ndarray
    vectors: np.ndarray
    dof: float


def spectrum_for_risk(S: ArrayLike, n: float, assume_centered: bool) -> Spectrum:
    """As `spectrum_of_covariance`, with enough observations for the risk estimate to have an expectation."""
    p, lost = len(symmetric_matrix(S, "S")[0]), 0 if assume_centered else 1
    if real_number(n, "n") - lost <= p + 1:
        raise ValueError(
            f"too few observations: Stein's risk needs n > p + {1 + lost} with {'an estimated' if lost else 'a known'} "
            f"mean, but there are n = {n:g} samples of p = {p} variables; shrink_sample_covariance has no such limit"
        )
    return spectrum_of_covariance(S, n, assume_centered)


def spectrum_of_covariance(
    S: ArrayLike, n: float, assume_centered: bool, names: Sequence[object] | None = None
) -> Spectrum:
    matrix, eps = symmetric_matrix(S, "S")
    p = len(matrix)
    dof = _degrees_of_freedom(real_number(n, "n"), p, assume_centered)
    labels = _column_labels(S, p, names)
    _check_units(np.sqrt(matrix.diagonal()), "S", labels)
    if dof < p:
        return _singular_spectrum(*low_rank.decompose_covariance(matrix, dof, eps))
    return Spectrum(*_decompose(matrix, 4 * math.sqrt(p) * eps, "S", labels), dof)


def spectrum_of_data(
    X: ArrayLike, assume_centered: bool, names: Sequence[object] | None = None
) -> tuple[Spectrum, np.ndarray]:
    """The spectrum of the unbiased sample covariance, and the mean that was removed."""
    data, eps = real_array(X, "X")
    if data.ndim != 2 or data.shape[1] == 0:
        raise ValueError(
            f"X must have one row per observation and one column per variable; got shape {data.shape}. "
            "For one variable, pass X.reshape(-1, 1)"
        )
    n, p = data.shape
    if n == p > 1 and np.allclose(data, data.T, atol=0):
        raise ValueError(
            "X is square and symmetric, so it looks like a covariance matrix, not data; "
            "give its sample size, with shrink_sample_covariance(S, n) or the flag --observations"
        )
    dof = _degrees_of_freedom(n, p, assume_centered)
    labels = _column_labels(X, p, names)

    lowest, highest = data.min(axis=0), data.max(axis=0)
    if not np.isfinite([lowest, highest]).all():
        rows = np.flatnonzero(~np.isfinite(data).all(axis=1))
        raise ValueError(f"X has NaN or infinite values in rows {name_some(rows)}; drop or fill those rows")
    magnitudes = np.maximum(-lowest, highest)
    constant = highest / 2 - lowest / 2 <= 2 * eps * magnitudes
    if constant.any():
        raise SingularMatrixError(f"X has constant columns: {name_some(labels[constant])}; drop them")
    _check_units(magnitudes, "X", labels)

    if assume_centered:
        mean, centered = np.zeros(p), data / math.sqrt(dof)
    else:
        centered = data - data[0]  # so that a large offset costs the mean no digits
        offset = centered.mean(axis=0)
        centered -= offset
        centered *= 1 / math.sqrt(dof)
        mean = data[0] + offset
    deviations = np.sqrt(np.einsum("ij,ij->j", centered, centered))
    _check_units(deviations, "X", labels)
    noise = (eps * np.hypot(1, mean / deviations)) ** 2
    if dof < p:
        return _singular_spectrum(*low_rank.decompose_rows(centered, dof, noise.sum(), "X")), mean
    return Spectrum(*_decompose(centered.T @ centered, noise, "X", labels), dof), mean


def _singular_spectrum(positive: np.ndarray, vectors: np.ndarray) -> Spectrum:
    """A repeated row adds no dimension, and counts as no observation."""
    return Spectrum(np.append(np.zeros(len(vectors) - len(positive)), positive), vectors, float(len(positive)))


def _degrees_of_freedom(n: float, p: int, assume_centered: bool) -> float:
    if p > MAX_VARIABLES:
        raise TooLargeError(
            f"{p:,} variables (columns) are past the limit of {MAX_VARIABLES:,}; is the data transposed?"
        )
    lost = 0 if assume_centered else 1
    if n - lost < 2:
        raise ValueError(
            f"too few observations: {'an estimated' if lost else 'a known'} mean needs at least {2 + lost}, but there "
            f"are n = {n:g} samples of p = {p} variables; add observations (rows)"
        )
    return float(n - lost)


def _column_labels(table: object, p: int, names: Sequence[object] | None) -> np.ndarray:
    labels = np.fromiter(getattr(table, "columns", range(p)) if names is None else names, dtype=object)
    if len(labels) != p:
        raise ValueError(f"names has {len(labels)} entries for {p} columns")
    return labels


def _check_units(sizes: np.ndarray, name: str, labels: np.ndarray) -> None:
    extreme = (sizes > LARGEST_DEVIATION) | (sizes < max(SMALLEST_DEVIATION, sizes.max() / WIDEST_RATIO))
    if extreme.any():
        raise ValueError(
            f"{name} is out of range in columns {name_some(labels[extreme])}: variables must be between "
            f"{SMALLEST_DEVIATION:g} and {LARGEST_DEVIATION:g} in size, and within a factor {WIDEST_RATIO:g} of each "
            "other; change their units"
        )


def _decompose(
    matrix: np.ndarray, noise: np.ndarray | float, name: str, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues and eigenvectors. `noise` is the share of each variance that the input's rounding accounts for."""
    variances = matrix.diagonal()
    noise = np.broadcast_to(noise + rounding(EPS, len(matrix)), len(matrix))
    values, vectors = np.linalg.eigh(matrix)
    if values[0] > max(values[-1] / ORDINARY_CONDITION, (noise * variances).max()):
        return values, vectors

    # A huge condition number often comes from the units alone. Only the correlations tell it from collinearity.
    deviations = np.sqrt(variances)
    correlation = matrix / deviations / deviations[:, None]
    margins, directions = np.linalg.eigh(correlation - np.diag(noise))
    if margins[0] <= 0:
        shares = np.linalg.norm(directions[:, margins <= 0], axis=1)
        columns = name_some(labels[shares > 1e-3 * shares.max()])
        if margins[0] < -math.sqrt(noise.max()):
            raise NotPositiveDefiniteError(
                f"{name} is not positive definite: a combination of columns {columns} has a negative variance"
            )
        raise SingularMatrixError(
            f"{name} has collinear columns, so the covariance is singular, not positive definite: among {columns}, "
            f"some are linear combinations of the others; drop {np.count_nonzero(margins <= 0)} of them"
        )
    # Jacobi's method finds every singular value to high relative accuracy, however the columns are scaled.
    roots, _, vectors, work, _, info = dgejsv(np.linalg.cholesky(correlation).T * deviations, joba=0, jobu=3, jobv=0)
    if info != 0:
        raise ConvergenceError(f"the eigenvalues of {name} did not converge; give its columns similar units")
    return (roots[::-1] * (work[0] / work[1])) ** 2, vectors[:, ::-1]
