"""Covariance estimates that keep the sample eigenvectors and shrink the eigenvalues."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sparseshift.dense.divergence import Rule
from sparseshift.dense.rules import checked_rule
from sparseshift.dense.spectrum import Spectrum, spectrum_of_covariance, spectrum_of_data


@dataclass(frozen=True, eq=False)
class CovarianceEstimate:
    """A shrunk covariance matrix.

    Attributes
    ----------
    covariance, precision : (p, p) ndarray
        The estimate and its inverse, both symmetric positive definite.
    sample_eigenvalues, eigenvalues : (p,) ndarray
        The sample's eigenvalues, ascending, and what the rule made of each. If dof < p, the first p - dof are zero.
    dof : float
        The number of observations, less one if the mean was estimated. If that is below p, the sample's rank.
    location : (p,) ndarray or None
        The mean that was removed from the data. None if a covariance was given.
    """

    covariance: np.ndarray
    precision: np.ndarray
    sample_eigenvalues: np.ndarray
    eigenvalues: np.ndarray
    dof: float
    location: np.ndarray | None


def shrink_covariance(
    X: ArrayLike,
    assume_centered: bool = False,
    *,
    rule: Rule | str = "nonlinear",
    names: Sequence[object] | None = None,
) -> CovarianceEstimate:
    """Estimate a covariance matrix from data, with a low Stein loss.

    Parameters
    ----------
    X : (n, p) array_like
        One observation a row, at least three. There may be more variables than rows.
    assume_centered : bool
        Whether the mean is known to be zero.
    rule : "nonlinear", "linear" or callable
        The named rules tune themselves by Stein's risk estimate. A function maps the (p,) eigenvalues to new ones.
    names : sequence, optional
        What error messages call the columns. By default a data frame's own names, or else positions.

    Examples
    --------
    >>> from sparseshift.dense import stein_loss
    >>> X = np.random.default_rng(0).standard_normal((60, 20))
    >>> stein_loss(shrink_covariance(X).covariance, np.eye(20)) < stein_loss(np.cov(X.T), np.eye(20)) / 5
    True
    """
    spectrum, location = spectrum_of_data(X, assume_centered, names)
    return _shrink(spectrum, rule, location)


def shrink_sample_covariance(
    S: ArrayLike,
    n: float,
    *,
    assume_centered: bool = True,
    rule: Rule | str = "nonlinear",
    names: Sequence[object] | None = None,
) -> CovarianceEstimate:
    """`shrink_covariance` for those who have the (p, p) sample covariance S of n observations, but not the data.

    As in `stein_risk`, S is ``X.T @ X / n`` for a known mean. For ``np.cov``, pass ``assume_centered=False``.

    Examples
    --------
    >>> shrink_sample_covariance(np.diag([4, 1]), 8, rule="linear").covariance.round(3)
    array([[2.912, 0.   ],
           [0.   , 2.088]])
    """
    return _shrink(spectrum_of_covariance(S, n, assume_centered, names), rule, None)


def _shrink(spectrum: Spectrum, rule: Rule | str, location: np.ndarray | None) -> CovarianceEstimate:
    l, vectors, dof = spectrum
    d = checked_rule(rule, dof)(l)
    if d.min() < np.finfo(np.float64).tiny:
        raise ValueError(f"an eigenvalue of {d.min():g} is too small to invert; change the units of the variables")
    return CovarianceEstimate(_with_eigenvalues(vectors, d), _with_eigenvalues(vectors, 1 / d), l, d, dof, location)


def _with_eigenvalues(vectors: np.ndarray, d: np.ndarray) -> np.ndarray:
    """The symmetric matrix with these last eigenvectors. The rest share the first eigenvalue."""
    p, given = vectors.shape
    if given == p:
        root = vectors * np.sqrt(d)
        return root @ root.T
    excess = d[-given:] - d[0]
    root = vectors * np.sqrt(abs(excess))
    above, below = root[:, excess > 0], root[:, excess < 0]
    matrix = above @ above.T  # a product with its own transpose is exactly symmetric
    if below.size:
        matrix -= below @ below.T
    matrix.flat[:: p + 1] += d[0]
    return matrix
