"""Checks on matrices that should be Wishart draws.

Every check is made after dividing each variable by its standard deviation under the scale, so that no choice of units
can hide a fault or pass for one. The trace is also reported in the units given.
"""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular
from scipy.special import bdtrc

from sparseshift.dense.distribution import distribution_pvalues
from sparseshift.dense.inputs import EPS, cholesky_factor, real_array, real_number, rounding
from sparseshift.dense.trace import trace_tails
from sparseshift.dense.wishart import wishart_rank

# A true draw can be singular to rounding. The rank check may raise this share of the false alarms.
RANK_SHARE = 0.02
# The distribution is not tested if rounding, magnified by the scale's condition number, is larger than this.
LARGEST_NOISE = 1e-3

CAUSES = {
    "trace": "is the scale or dof wrong, or was the matrix divided by dof?",
    "mean": "is the scale wrong, or its Cholesky factor transposed?",
    "spread": "is dof wrong, or are draws repeated?",
    "form": "are the underlying variables not normal?",
}


@dataclass(frozen=True)
class WishartReport:
    """What `check_wishart` found. Printing it gives a report; it is true if there is no problem.

    Attributes
    ----------
    ok : bool
    problems : list of str
        Each starts with its check's name: shape, finite, symmetry, eigenvalues, rank, trace, mean, spread or form.
    notes : list of str
        What was put down to rounding, or left untested.
    trace, trace_mean, trace_std, trace_z, trace_pvalue : float
        The trace in the units given, averaged over a stack, and its distribution. The p-value is exact and two-sided.
    rank, expected_rank : int
        For a stack, the rank furthest from the expected one.
    smallest_eigenvalue, tolerance : float
        Both relative to the largest eigenvalue, in standardized units.
    pvalues : dict
        Of the tests behind the verdict, which are all in standardized units.

    Figures that a wrong shape or a NaN made impossible are None.
    """

    draws: int
    expected_rank: int
    alpha: float
    problems: list[str]
    notes: list[str] = field(default_factory=list)
    pvalues: dict[str, float] = field(default_factory=dict)
    trace: float | None = None
    trace_mean: float | None = None
    trace_std: float | None = None
    trace_z: float | None = None
    trace_pvalue: float | None = None
    rank: int | None = None
    smallest_eigenvalue: float | None = None
    tolerance: float | None = None

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        """Every figure, ready for JSON."""
        return {"ok": self.ok, **asdict(self)}

    def __str__(self) -> str:
        rows = []
        if self.rank is not None:
            standing = f"z = {self.trace_z:+.3g}, p = {self.trace_pvalue:.3g}"
            rows = [
                ("trace", f"{self.trace:.6g}, expected {self.trace_mean:.6g}, {standing}"),
                ("eigenvalues", f"smallest / largest = {self.smallest_eigenvalue:.3g}, tolerance {self.tolerance:.2g}"),
                ("rank", f"{self.rank}, expected {self.expected_rank}"),
                ("standardized", ", ".join(f"{test} p = {pvalue:.3g}" for test, pvalue in self.pvalues.items())),
            ]
        rows += [("note", note) for note in self.notes] + [("PROBLEM", problem) for problem in self.problems]
        title = (
            f"Wishart check of {self.draws:,} draw{'s' * (self.draws != 1)}: {'ok' if self.ok else 'FAILED'} "
            f"(false-alarm rate {self.alpha:g})"
        )
        return "\n".join([title, *(f"  {label:<12} {text}" for label, text in rows)])


def check_wishart(
    W: ArrayLike, dof: float, scale: ArrayLike, *, alpha: float = 0.001, eps: float | None = None
) -> WishartReport:
    """Check that a matrix, or a stack of independent ones, could come from W_p(dof, scale), whose mean is dof * scale.

    A fault in `W` is reported, never raised or repaired.

    Parameters
    ----------
    W : (p, p) or (..., p, p) array_like
        One draw is checked for shape, symmetry, trace, signs and rank. A stack's distribution is tested too.
    dof : float
    scale : (p, p) array_like
    alpha : float
        The chance that true draws fail, over all the tests together.
    eps : float, optional
        The relative precision of the entries, by default that of their dtype. For text with 6 digits, 1e-5.

    Examples
    --------
    >>> print(check_wishart([[12, 2], [2, 7]], 5, np.diag([2, 1])))
    Wishart check of 1 draw: ok (false-alarm rate 0.001)
      trace        19, expected 15, z = +0.566, p = 0.491
      eigenvalues  smallest / largest = 0.625, tolerance 5.9e-14
      rank         2, expected 2
      standardized trace p = 0.447
    """
    factor = cholesky_factor(scale, "scale")
    p = len(factor)
    expected_rank, dof = wishart_rank(dof, p), float(dof)
    if not 0 < real_number(alpha, "alpha") < 1:
        raise ValueError(f"alpha must be between 0 and 1; got {alpha!r}")
    if eps is not None and not 0 < real_number(eps, "eps") < 1:
        raise ValueError(f"eps must be between 0 and 1; got {eps!r}")
    draws, stored_eps = real_array(W, "W")
    eps = max(eps or 0, stored_eps)

    shape = draws.shape or (1, 1)
    count = math.prod(shape[:-2])
    if shape[-2:] != (p, p) or count == 0:
        problem = f"shape: W has shape {shape}, but scale asks for {p} x {p} matrices, stacked on the first axis"
        return WishartReport(count, expected_rank, alpha, [problem])
    draws = draws.reshape(count, p, p)
    deviations = np.linalg.norm(factor, axis=1)
    with np.errstate(over="ignore"):
        standard = draws / deviations / deviations[:, None]
    unusable = ~(abs(standard).max(axis=(1, 2)) < 1e100)
    if unusable.any():
        problem = f"finite: entries are NaN, infinite or over 1e100 times the scale{_where(unusable)}"
        return WishartReport(count, expected_rank, alpha, [problem])

    correlation_factor = factor / deviations[:, None]
    weakest = float(np.linalg.svd(correlation_factor, compute_uv=False)[-1]) ** 2
    problems, notes, structure = _check_structure(standard, dof, weakest, eps, alpha * RANK_SHARE)

    variances = standard.diagonal(axis1=1, axis2=2)
    trace = _trace_figures(variances, dof, correlation_factor, deviations)
    pvalues = {"trace": _trace_figures(variances, dof, correlation_factor, np.ones(p))["trace_pvalue"]}
    if count > 1:
        if problems:
            notes.append("the distribution was not tested, as these are not valid draws")
        elif eps / weakest > LARGEST_NOISE:
            notes.append("the distribution was not tested, as scale is too near singular for the precision of W")
        else:
            inverse = solve_triangular(correlation_factor, np.eye(p), lower=True)
            pvalues |= distribution_pvalues(inverse @ standard @ inverse.T, dof, correlation_factor, eps / weakest)
    level = -math.expm1(math.log1p(-alpha) / len(pvalues))  # Šidák's share for each test
    problems += [f"{test}: p = {value:.2g}; {CAUSES[test]}" for test, value in pvalues.items() if value < level]
    if trace["trace_pvalue"] < alpha and not problems:
        notes.append("the trace is unusual in these units, though not in standardized ones; check a stack of draws")
    return WishartReport(count, expected_rank, alpha, problems, notes, pvalues, **trace, **structure)


def _trace_figures(diagonals: np.ndarray, dof: float, factor: np.ndarray, units: np.ndarray) -> dict[str, Any]:
    """The average trace beside its distribution, from standardized (N, p) diagonals and the unit of each variable."""
    count, largest = len(diagonals), float(units.max())
    units = units / largest  # so that no square overflows
    s = np.maximum(np.linalg.eigvalsh((factor.T * units) @ (factor * units[:, None])), 0)
    trace = float(diagonals.mean(axis=0) @ np.square(units))
    mean, std = dof * float(s.sum()), math.sqrt(2 * dof * (s @ s) / count)
    return {
        "trace": trace * largest * largest,
        "trace_mean": mean * largest * largest,
        "trace_std": std * largest * largest,
        "trace_z": (trace - mean) / std,
        "trace_pvalue": 2 * min(trace_tails(count * trace, count * dof, s)),
    }


def _check_structure(
    standard: np.ndarray, dof: float, weakest: float, eps: float, level: float
) -> tuple[list[str], list[str], dict[str, Any]]:
    """Problems, notes and figures on symmetry, signs and rank. `weakest` is the least eigenvalue of the scale."""
    _, p, _ = standard.shape
    expected = wishart_rank(dof, p)
    tolerance = rounding(eps, p)
    eigenvalues = np.linalg.eigvalsh((standard + standard.mT) / 2)
    norms = np.maximum(abs(eigenvalues).max(axis=1), 1e-280)
    relative = eigenvalues / norms[:, None]
    ranks = np.count_nonzero(abs(relative) > tolerance, axis=1)
    smallest = float(relative[:, 0].min())
    problems, notes = [], []

    def hint(size: float) -> str:
        return "; if W was rounded, give its precision" if size < 1e-4 else ""

    asymmetry = abs(standard - standard.mT).max(axis=(1, 2)) / norms
    if (worst := asymmetry.max()) > tolerance:
        problems.append(
            f"symmetry: not symmetric{_where(asymmetry > tolerance)}, by {worst:.2g} of the norm{hint(worst)}"
        )
    if smallest < -tolerance:
        where = _where(relative[:, 0] < -tolerance)
        problems.append(f"eigenvalues: one is negative{where}, {smallest:.2g} of the largest{hint(-smallest)}")
    elif smallest < 0 and expected == p:
        notes.append(f"a negative eigenvalue, {smallest:.2g} of the largest, is within rounding")

    if ranks.max() > expected:
        excess = np.sort(abs(relative), axis=1)[:, p - expected - 1].max()
        problems.append(f"rank: {ranks.max()}{_where(ranks > expected)}, above the expected {expected}{hint(excess)}")
    elif ranks.min() < expected:
        # No eigenvalue is known more closely than the entries are, and whitening can magnify it by 1 / weakest.
        bounds = (abs(eigenvalues[:, p - expected :]) + (eps + EPS) * norms[:, None]) / weakest
        finding = f"{ranks.min()}{_where(ranks < expected)}, below the expected {expected}"
        if _chance_of_rank_loss(bounds, expected - ranks, p if expected < p else dof) < level:
            problems.append(f"rank: {finding}")
        else:
            notes.append(f"the rank is {finding}, but true draws can be this near singular")
    rank = int(ranks[abs(ranks - expected).argmax()])
    return problems, notes, {"rank": rank, "smallest_eigenvalue": smallest, "tolerance": tolerance}


def _chance_of_rank_loss(bounds: np.ndarray, lost: np.ndarray, dof: float) -> float:
    """A bound on the chance that so many W_m(dof, I) draws have so many eigenvalues under the (N, m) `bounds`.

    The least eigenvalue is under t with a chance of at most (dof·t)^(e/2) / Γ(e + 1), where e = dof − m + 1 (Chen and
    Dongarra). By interlacing, the k-th least obeys the same bound with k − 1 more in e.
    """
    count, m = bounds.shape
    chances = []
    for k in np.unique(lost[lost > 0]):
        t = np.sort(bounds[lost >= k, k - 1])
        e = dof - m + k
        single = np.exp(np.minimum(e / 2 * np.log(dof * t) - math.lgamma(e + 1), 0))
        chances.append(len(t) * bdtrc(np.arange(len(t)), count, single).min())
    return min(chances)


def _where(faulty: np.ndarray) -> str:
    """Which draws of a stack, for a message."""
    if len(faulty) == 1:
        return ""
    return f" in {np.count_nonzero(faulty):,} of {len(faulty):,} draws (first at index {faulty.argmax()})"
