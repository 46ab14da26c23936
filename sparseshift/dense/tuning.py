"""Choosing the parameter of a shrinkage rule by its estimated risk."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sparseshift.dense.divergence import Rule
from sparseshift.dense.inputs import real_array
from sparseshift.dense.risk import risk_of_spectrum
from sparseshift.dense.rules import LinearShrinkage
from sparseshift.dense.spectrum import spectrum_for_risk

SCANNED_POINTS = 41


@dataclass(frozen=True, eq=False)
class RiskCurve:
    """Estimated risk against a rule's parameter.

    Attributes
    ----------
    best : float
        The parameter of least estimated risk.
    rule : callable
        The rule with that parameter.
    parameters, risks : (k,) ndarray
        The curve, which includes `best`. Each risk is unbiased, but their minimum is optimistic.
    """

    best: float
    rule: Rule
    parameters: np.ndarray
    risks: np.ndarray

    def plot(self, ax: Any = None) -> Any:
        """Draw the curve on these Matplotlib axes, or on new ones, and return them."""
        if ax is None:
            import matplotlib.pyplot as plt

            _, ax = plt.subplots()
        order = np.argsort(self.parameters)
        (line,) = ax.plot(self.parameters[order], self.risks[order], marker=".")
        ax.plot(self.best, self.risks.min(), "o", color=line.get_color(), label=f"best: {self.best:.4g}")
        ax.set(xlabel="parameter", ylabel="estimated Stein risk")
        ax.legend()
        return ax


def tune_shrinkage(
    S: ArrayLike,
    n: float,
    family: Callable[[float], Rule] = LinearShrinkage,
    *,
    grid: ArrayLike | None = None,
    bounds: tuple[float, float] | None = None,
    derivative: Callable[[float], Rule] | None = None,
    assume_centered: bool = True,
) -> RiskCurve:
    """Find the member of a family of rules with the least estimated risk.

    Parameters
    ----------
    S, n, assume_centered
        As in `stein_risk`.
    family : callable
        Makes a rule from a number.
    grid : (k,) array_like, optional
        Compare these parameters only.
    bounds : (low, high), optional
        Search this interval, by default (0, 1): scan it, then refine around the best point.
    derivative : callable, optional
        Makes, from the same number, the rule's derivative.

    Examples
    --------
    >>> tune_shrinkage(np.diag([4, 1]), 8, grid=[0, 0.5, 1]).rule
    LinearShrinkage(intensity=0.5)
    >>> round(tune_shrinkage(np.diag([4, 1]), 8).best, 5)
    0.72553
    """
    if grid is not None and bounds is not None:
        raise ValueError("give either grid or bounds, not both")
    spectrum = spectrum_for_risk(S, n, assume_centered)

    def risk(parameter: float) -> float:
        return risk_of_spectrum(spectrum, family(parameter), derivative(parameter) if derivative else None)

    parameters = _scan((0, 1) if bounds is None else bounds) if grid is None else real_array(grid, "grid")[0].copy()
    if parameters.ndim != 1 or parameters.size == 0 or not np.isfinite(parameters).all():
        raise ValueError(f"grid must be a non-empty list of finite numbers; got {grid!r}")
    risks = np.array([risk(parameter) for parameter in parameters.tolist()])
    if grid is None:
        from scipy.optimize import minimize_scalar

        at = int(risks.argmin())
        low, high = parameters[np.clip([at - 1, at + 1], 0, len(risks) - 1)]
        # No absolute tolerance to speak of: the best intensity can be as small as 1 / condition number.
        refined = minimize_scalar(risk, bounds=(low, high), method="bounded", options={"xatol": 1e-16 * (high - low)})
        place = np.searchsorted(parameters, refined.x)
        parameters, risks = np.insert(parameters, place, refined.x), np.insert(risks, place, refined.fun)
    best = float(parameters[risks.argmin()])
    return RiskCurve(best, family(best), parameters, risks)


def _scan(bounds: tuple[float, float]) -> np.ndarray:
    ends, _ = real_array(bounds, "bounds")
    if ends.shape != (2,) or not np.isfinite(ends).all() or ends[0] >= ends[1]:
        raise ValueError(f"bounds must be two finite numbers (low, high) with low < high; got {bounds!r}")
    return np.linspace(ends[0], ends[1], SCANNED_POINTS)
