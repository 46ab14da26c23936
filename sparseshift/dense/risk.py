"""Stein's loss, and the unbiased estimate of its expectation for Gaussian data.

For S with n degrees of freedom and an estimate δ that keeps S's eigenvectors, the estimate is

    (n − p − 1)/n · tr(S⁻¹δ) + 2D/n + log|S| − log|δ| − c − p,

where D is the spectral divergence and c = E[log|S|] − log|Σ|.
"""

import math
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular
from scipy.special import digamma

from sparseshift.dense.divergence import Rule, divergence, numerical_slopes, trace_term
from sparseshift.dense.inputs import cholesky_factor, real_array, real_number
from sparseshift.dense.rules import LinearShrinkage, checked_rule, evaluate
from sparseshift.dense.spectrum import Spectrum, spectrum_for_risk


def stein_loss(estimate: ArrayLike, truth: ArrayLike) -> float:
    """tr(Σ⁻¹A) − log|Σ⁻¹A| − p, for an estimate A of Σ. It does not depend on the units of the variables.

    Parameters
    ----------
    estimate, truth : (p, p) array_like
        Symmetric positive definite.

    Examples
    --------
    >>> round(stein_loss(2 * np.eye(3), np.eye(3)), 4)
    0.9206
    """
    estimate_factor, truth_factor = cholesky_factor(estimate, "estimate"), cholesky_factor(truth, "truth")
    if estimate_factor.shape != truth_factor.shape:
        raise ValueError(f"estimate has shape {estimate_factor.shape} but truth has shape {truth_factor.shape}")
    # As a sum of non-negative terms, the loss keeps its digits when it is tiny.
    with np.errstate(over="ignore"):
        ratio = solve_triangular(truth_factor, estimate_factor, lower=True)
        logs = 2 * (np.log(estimate_factor.diagonal()) - np.log(truth_factor.diagonal()))
        loss = float(np.square(np.tril(ratio, -1)).sum() + (np.expm1(logs) - logs).sum())
    if not math.isfinite(loss):
        raise ValueError("the loss overflows float64; are estimate and truth in the same units?")
    return loss


def stein_constant(n: float, p: int) -> float:
    """c = E[log|S|] − log|Σ|, for a p x p sample covariance with n degrees of freedom.

    Examples
    --------
    >>> round(stein_constant(8, 2), 9)
    -0.413314413
    """
    if not isinstance(p, Integral) or p < 1 or real_number(n, "n") <= p - 1:
        raise ValueError(f"p must be a positive integer and n above p - 1; got n = {n!r} and p = {p!r}")
    return float((digamma((float(n) - np.arange(p)) / 2) - math.log(n / 2)).sum())


def spectral_divergence(eigenvalues: ArrayLike, rule: Rule, *, derivative: Rule | None = None) -> float:
    """Σ_i ∂d_i/∂l_i + Σ_{i<j} (d_i − d_j)/(l_i − l_j), extended by continuity to repeated eigenvalues.

    Parameters
    ----------
    eigenvalues : (p,) array_like
        Positive, in any order.
    rule, derivative : callable
        As in `stein_risk`.

    Examples
    --------
    >>> spectral_divergence([4, 1], LinearShrinkage(0.25))
    2.5
    """
    l, _ = real_array(eigenvalues, "eigenvalues")
    if l.ndim != 1 or l.size == 0 or not (np.isfinite(l) & (l > 0)).all():
        raise ValueError("eigenvalues must be a one-dimensional array of positive, finite numbers")
    l = np.sort(l)

    def function(values: np.ndarray) -> np.ndarray:
        return evaluate(rule, values, "rule")

    return float(divergence(l, function(l), _slopes(l, rule, function, derivative), function))


def stein_risk(
    S: ArrayLike, n: float, rule: Rule | str, *, derivative: Rule | None = None, assume_centered: bool = True
) -> float:
    """An unbiased estimate of a shrinkage rule's expected Stein loss, for Gaussian data. It can be negative.

    Parameters
    ----------
    S : (p, p) array_like
        The sample covariance.
    n : float
        The number of observations behind it.
    rule : callable, "nonlinear" or "linear"
        A smooth function from the (p,) eigenvalues of S to those of the estimate, which must not depend on their
        order. The two names are the rules of `shrink_covariance`; their risk includes the cost of their tuning.
    derivative : callable, optional
        Gives the (p,) slopes ∂d_i/∂l_i. Without it they cost 2p calls of the rule.
    assume_centered : bool
        True for a known mean: ``S = X.T @ X / n``. False for an estimated one: ``S = np.cov(X, rowvar=False)``.

    Examples
    --------
    >>> round(stein_risk(np.diag([4, 1]), 8, LinearShrinkage(0.5)), 6)
    0.1629
    >>> round(stein_risk(np.diag([4, 1]), 8, lambda l: l**0.5 * np.exp(np.log(l).mean() / 2)), 6)
    0.254738
    """
    return risk_of_spectrum(spectrum_for_risk(S, n, assume_centered), rule, derivative)


def risk_of_spectrum(spectrum: Spectrum, rule: Rule | str, derivative: Rule | None) -> float:
    l, _, n = spectrum
    function = checked_rule(rule, n)
    d = function(l)
    D = divergence(l, d, _slopes(l, rule, function, derivative), function)
    return float(trace_term(l, d, D, n) - np.log(d / l).sum() - stein_constant(n, len(l)) - len(l))


def _slopes(l: np.ndarray, rule: Rule | str, function: Rule, derivative: Rule | None) -> np.ndarray:
    if derivative is not None:
        return evaluate(derivative, l, "derivative")
    return rule.derivative(l) if isinstance(rule, LinearShrinkage) else numerical_slopes(l, function)
