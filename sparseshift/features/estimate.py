"""The result of LSTD."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import stdtrit

from sparseshift.chains import StartValue
from sparseshift.features.equations import Equations
from sparseshift.features.sums import GroupSums
from sparseshift.features.transitions import Transitions
from sparseshift.inputs import real_array, real_number, sparse_matrix
from sparseshift.linalg.solvers import Inverse
from sparseshift.runtime.caching import cached_property
from sparseshift.runtime.threads import using_workers
from sparseshift.shifts import Report

_ADJOINT_RTOL = 1e-3


@dataclass(frozen=True)
class Fit:
    """What an estimate keeps, to answer later questions."""

    equations: Equations
    log: Transitions | GroupSums
    shifted: bool
    inverse: Inverse
    cautious: np.ndarray  # the weights under a far weaker shift, which show the bias of this one
    rtol: float
    workers: int | None


class LinearEstimate:
    """A value function that is linear in the features.

    Attributes
    ----------
    weights : (k,) ndarray
        A state's value is ``features @ weights``.
    report : Report
        Its ``details["strength"]`` is the λ of the shift.
    """

    def __init__(self, weights: np.ndarray, report: Report, fit: Fit) -> None:
        self.weights, self.report, self._fit = weights, report, fit

    @cached_property
    def plugin(self) -> np.ndarray:
        """(k,) The weights of plain LSTD, 0 for features that the log lacks. They are computed when first asked for."""
        fit = self._fit
        if not fit.shifted:
            return self.weights
        with using_workers(fit.workers):
            solution = fit.equations.plugin_inverse().solve(fit.equations.rhs, rtol=fit.rtol)
        return fit.equations.weights(solution[:, 0], shifted=False)

    def predict(self, features: Any) -> Any:
        """The value of each state: (m,) for features of shape (m, k), and a float for shape (k,)."""
        values = self._rows(features) @ self.weights
        return float(values[0]) if np.ndim(features) == 1 else values

    def value_of(self, features: Any, level: float = 0.95) -> StartValue:
        """The value of a state, or the mean value of several, with a confidence interval.

        The interval is for the value that LSTD would give on an endless log. It covers the spread between episodes and
        the shift's bias, but not what the features cannot express.

        Parameters
        ----------
        features : (k,) or (m, k) array or sparse matrix
        level : float
            The share of such intervals that should hold that value.
        """
        tail = 0.5 + real_number(level, "level", 1e-9, 1 - 1e-12) / 2
        fit, mean = self._fit, self._rows(features).mean(axis=0)
        shares = fit.log.sizes / fit.log.sizes.sum()
        freedom = 1 / (shares @ shares) - 1  # episodes of uneven length count as fewer
        if freedom <= 0:
            raise ValueError("an interval needs more than one transition")
        with using_workers(fit.workers):
            functional = fit.equations.functional(mean, shifted=fit.shifted)
            adjoint = fit.inverse.solve(functional, rtol=_ADJOINT_RTOL, transpose=True)[:, 0]
            influences = fit.log.influences(self.weights, fit.equations.weights(adjoint, shifted=False))
        value = float(mean @ self.weights)
        stderr = float(np.sqrt((1 + 1 / freedom) * (influences @ influences) + (value - mean @ fit.cautious) ** 2))
        reach = float(stdtrit(max(freedom, 1.0), tail)) * stderr
        return StartValue(value, stderr, value - reach, value + reach)

    def _rows(self, features: Any) -> Any:
        width, shape = len(self.weights), np.shape(features)
        if len(shape) not in (1, 2) or shape[-1] != width or 0 in shape:
            raise ValueError(f"features must have shape ({width},) or (m, {width}), as in the log; got {shape}")
        if sp.issparse(features):
            return sparse_matrix(features.reshape(-1, width), "features", square=False)
        return real_array(features, "features").reshape(-1, width)

    def __repr__(self) -> str:
        return f"LinearEstimate of {len(self.weights):,} weights\n{self.report}"
