"""The positive eigenvalues, ascending, and the eigenvectors of a sample covariance with fewer rows than variables."""

import math

import numpy as np

from sparseshift.dense.inputs import EPS, ORDINARY_CONDITION, rounding
from sparseshift.errors import NotPositiveDefiniteError, SingularMatrixError

# An eigenvalue of the correlation matrix below this may be a zero that was saved to a few digits.
_ROUNDED_ZERO = 1e-2
# Below this share of the largest, a singular value has under four correct digits.
_SMALLEST_RESOLVED = 1e-12


def decompose_rows(rows: np.ndarray, dof: float, noise: float, name: str) -> tuple[np.ndarray, np.ndarray]:
    """For the matrix ``rows.T @ rows``. Rounding adds up to `noise` to an eigenvalue of its correlation matrix."""
    rank, variances = min(len(rows), math.floor(dof)), np.einsum("ij,ij->j", rows, rows)
    values, vectors = np.linalg.eigh(rows @ rows.T)
    if values[-rank] > max(values[-1] / ORDINARY_CONDITION, noise * variances.max()):
        return values[-rank:], rows.T @ (vectors[:, -rank:] / np.sqrt(values[-rank:]))

    # A huge condition number often comes from the units alone. Only the correlations tell it from repeated rows.
    margins = np.linalg.svd(rows / np.sqrt(variances), compute_uv=False) ** 2
    rank = min(rank, int(np.count_nonzero(margins > noise + rounding(EPS, len(rows)) * margins[0])))
    _require_rank(rank, dof, f"{name}'s {len(rows)} rows")
    _, roots, vectors = np.linalg.svd(rows)
    if roots[rank - 1] < _SMALLEST_RESOLVED * roots[0]:
        raise ValueError(
            f"with more variables than observations, those of {name} must be within a factor of about "
            f"{1 / _SMALLEST_RESOLVED:g} of each other in size; standardize them"
        )
    return roots[:rank][::-1] ** 2, vectors[::-1].T


def decompose_covariance(S: np.ndarray, dof: float, eps: float) -> tuple[np.ndarray, np.ndarray]:
    """For a covariance that was given to the relative precision `eps`, or saved to fewer digits."""
    deviations = np.sqrt(S.diagonal())
    values, vectors = np.linalg.eigh(S / deviations / deviations[:, None])
    if values[0] < -_ROUNDED_ZERO:
        raise NotPositiveDefiniteError("S is not a sample covariance: a combination of columns has a negative variance")
    if values[-1 - math.floor(dof)] > _ROUNDED_ZERO:
        raise ValueError(
            f"S has rank {np.count_nonzero(values > _ROUNDED_ZERO)} or more, but its observations give only {dof:g} "
            "degrees of freedom; check their number, and that S is a plain sample covariance"
        )
    # Rounding moves the zero eigenvalues as far up as down.
    noise = max(-3 * values[0], 4 * math.sqrt(len(S)) * eps + rounding(EPS, len(S)) * values[-1])
    rank = min(math.floor(dof), int(np.count_nonzero(values > noise)))
    _require_rank(rank, dof, "the observations behind S")
    return decompose_rows((vectors[:, -rank:] * np.sqrt(values[-rank:])).T * deviations, rank, 0.0, "S")


def _require_rank(rank: int, dof: float, subject: str) -> None:
    """A resample has about 0.63 of its rows distinct. With far fewer dimensions, Σ itself must be singular."""
    if rank < max(2, dof / 2):
        raise SingularMatrixError(
            f"{subject} span only {rank} dimensions, so the covariance is singular; "
            "drop repeated rows, or the columns that are linear combinations of others"
        )
