"""What a shrinkage rule is: a smooth map from the sample eigenvalues l to the estimate's eigenvalues d."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sparseshift.dense.divergence import Rule
from sparseshift.dense.few_rows import linear_for_few_rows, nonlinear_for_few_rows
from sparseshift.dense.inputs import real_array, real_number
from sparseshift.dense.nonlinear import tuned_linear, tuned_nonlinear

TUNED_RULES = {"nonlinear": tuned_nonlinear, "linear": tuned_linear}
RULES_FOR_FEW_ROWS = {"nonlinear": nonlinear_for_few_rows, "linear": linear_for_few_rows}


@dataclass(frozen=True)
class LinearShrinkage:
    """The rule d = (1 − intensity) l + intensity mean(l), for an intensity from 0 to 1.

    Examples
    --------
    >>> LinearShrinkage(0.5)([4, 1])
    array([3.25, 1.75])
    """

    intensity: float

    def __post_init__(self) -> None:
        if not 0 <= real_number(self.intensity, "intensity") <= 1:
            raise ValueError(f"intensity must be between 0 and 1; got {self.intensity!r}")

    def __call__(self, l: ArrayLike) -> np.ndarray:
        values = np.asarray(l, dtype=np.float64)
        return (1 - float(self.intensity)) * values + self.intensity * values.mean()

    def derivative(self, l: np.ndarray) -> np.ndarray:
        """Each ∂d_i/∂l_i."""
        return np.full(len(l), 1 - float(self.intensity) * (1 - 1 / len(l)))


def checked_rule(rule: Rule | str, dof: float) -> Rule:
    """The rule as a function that refuses anything but p positive eigenvalues."""
    if isinstance(rule, str):
        if rule not in TUNED_RULES:
            raise ValueError(f"rule must be one of {list(TUNED_RULES)} or a function; got {rule!r}")
        return lambda l: (TUNED_RULES if dof > len(l) + 1 else RULES_FOR_FEW_ROWS)[rule](l, dof)

    def positive(l: np.ndarray) -> np.ndarray:
        d = evaluate(rule, l, "rule")
        if d.min() <= 0:
            raise ValueError(
                f"rule maps the eigenvalue {l[d.argmin()]:g} to the non-positive eigenvalue {d.min():g}; "
                "Stein's loss needs every one to be positive"
            )
        if len(set(d[l == 0])) > 1:
            raise ValueError("rule gives different values to the zero eigenvalues, whose eigenvectors are arbitrary")
        return d

    return positive


def evaluate(function: Callable[[np.ndarray], ArrayLike], l: np.ndarray, name: str) -> np.ndarray:
    """Call a function of the user's for one finite number an eigenvalue."""
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"{name} must be a function of the eigenvalues, as LinearShrinkage(0.5) is; got {function!r}")
    result, _ = real_array(function(l.copy()), f"the result of {name}")  # it may work in place
    if result.shape != l.shape:
        raise ValueError(f"{name} must return one value for each eigenvalue, shape {l.shape}; got {result.shape}")
    if not np.isfinite(result).all():
        raise ValueError(f"{name} is NaN or infinite at the eigenvalue {l[~np.isfinite(result)][0]:g}")
    return result.copy()
