"""The result of value estimation."""

from collections.abc import Mapping
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sparseshift.chains.model import Model
from sparseshift.chains.uncertainty import Uncertainty
from sparseshift.chains.warm_start import HeadStart, Tuning, head_start
from sparseshift.counts.labels import positions_of
from sparseshift.inputs import real_array, real_number
from sparseshift.linalg.operators import as_block
from sparseshift.shifts import Report, Solution
from sparseshift.shifts.problem import Fit
from sparseshift.shifts.solve import running

if TYPE_CHECKING:
    import pandas


class StartValue(NamedTuple):
    """The result of `ValueEstimate.value_of`. With k columns of rewards, each field has shape (k,)."""

    value: Any
    stderr: Any
    low: Any
    high: Any

    @property
    def interval(self) -> tuple[Any, Any]:
        """(low, high)."""
        return self.low, self.high

    def __float__(self) -> float:
        return float(self.value)


class ValueEstimate:
    """Estimated values, with their labels and their uncertainty.

    Attributes
    ----------
    values : (n,) ndarray
        The shifted estimate. It has shape (n, k) for k columns of rewards.
    plugin : (n,) ndarray
        The unshifted one.
    beta, beta_stderr : float
        As in `Solution`.
    report : Report
    """

    def __init__(self, model: Model, fit: Fit, solution: Solution, report: Report, tuning: Tuning | None) -> None:
        self._model, self._fit, self._tuning = model, fit, tuning
        self.values, self.plugin, self.report = solution.x, solution.plugin, report
        self.beta, self.beta_stderr = solution.beta, solution.beta_stderr

    @property
    def states(self) -> np.ndarray:
        """(n,) The labels, in the order of every other array."""
        return self._model.system.states

    @property
    def visits(self) -> np.ndarray:
        """(n,) The samples out of each state."""
        return self._model.system.visits

    @property
    def actions(self) -> np.ndarray | None:
        """(a,) The labels of the log's actions, if it had any."""
        return self._model.actions

    @cached_property
    def action_values(self) -> np.ndarray | None:
        """(n, a) The value of taking each action and then following the policy; ``None`` without actions.

        A state's shift is shared by its actions, so the policy's average of a row is that state's value.
        """
        model, system = self._model, self._model.system
        if model.pairs is None or model.policy is None or model.pair_rewards is None:
            return None
        pairs, values = model.pairs, self.values
        sampled = (pairs.counts @ values * pairs.inverse_totals).reshape(model.policy.shape)
        guessed = np.where(system.absorbing, values, pairs.overall @ values)[:, None]
        table = model.pair_rewards + system.gamma * np.where(pairs.totals.reshape(sampled.shape) > 0, sampled, guessed)
        table[system.terminal] = 0
        return table + (values - (model.policy * table).sum(axis=1))[:, None]

    @cached_property
    def stderr(self) -> np.ndarray:
        """The standard error of each value, in the shape of `values`. It is computed when first asked for."""
        with running(self._fit.problem.options):
            errors = np.column_stack([column.of_states() for column in self._uncertainties])
        return self._fit.problem.restored(errors).reshape(self.values.shape)

    def value_of(self, start: Any, level: float = 0.95) -> StartValue:
        """The value of a start state or distribution, with a confidence interval.

        Parameters
        ----------
        start : label, mapping from labels to probabilities, or (n,) array of probabilities
        level : float
            The share of such intervals that should hold the true value.

        Examples
        --------
        >>> from sparseshift import estimate_values
        >>> estimate = estimate_values([[800, 200], [0, 0]], [1.0, 5.0], gamma=0.9, ends=[0, 1000], rng=0)
        >>> start = estimate.value_of({0: 0.5, 1: 0.5})
        >>> print(f"{start.value:.1f}, from {start.low:.1f} to {start.high:.1f}")
        5.9, from 5.8 to 6.0
        """
        quantile = NormalDist().inv_cdf(0.5 + real_number(level, "level", 1e-9, 1 - 1e-12) / 2)
        weights = self._distribution(start)
        with running(self._fit.problem.options):
            errors = self._fit.problem.units * [column.of_mean(weights) for column in self._uncertainties]
        value, stderr = (part.item() if self.values.ndim == 1 else part for part in (weights @ self.values, errors))
        return StartValue(value, stderr, value - quantile * stderr, value + quantile * stderr)

    @cached_property
    def _uncertainties(self) -> list[Uncertainty]:
        problem = self._fit.problem
        return [Uncertainty(problem, k, x) for k, x in enumerate((as_block(self.values) / problem.units).T)]

    def _head_start(self, model: Model) -> HeadStart:
        return head_start(self._model, self._fit, self.plugin, self._tuning, model)

    def _distribution(self, start: Any) -> np.ndarray:
        size = len(self.values)
        if isinstance(start, Mapping) or (hasattr(start, "iloc") and self._model.system.labels is not None):
            labels, chances = list(start.keys()), [chance for _, chance in start.items()]
            weights = real_array(chances, "start", nonnegative=True)
            weights = (
                np.bincount(positions_of(labels, self.states, "start state"), weights, size) if labels else weights
            )
        elif isinstance(start, tuple) or np.ndim(start) == 0:
            weights = np.bincount(positions_of([start], self.states, "start state"), [1.0], size)
        else:
            weights = real_array(start, "start", item="state", nonnegative=True)
        if weights.shape != (size,) or abs(weights.sum() - 1) > 1e-5:
            raise ValueError(
                f"start must be a state's label, or probabilities that sum to 1: a mapping from labels, or {size:,} "
                f"numbers; got shape {weights.shape} and sum {weights.sum():g}"
            )
        return weights / weights.sum()

    def to_frame(self) -> "pandas.DataFrame":
        """One row a state, with the columns ``value``, ``plugin``, ``stderr`` and ``visits``."""
        import pandas

        if self.values.ndim != 1:
            raise ValueError("to_frame needs one column of rewards; build a frame from .values and .states instead")
        columns = {"value": self.values, "plugin": self.plugin, "stderr": self.stderr, "visits": self.visits}
        return pandas.DataFrame(columns, index=pandas.Index(self.states, name="state", tupleize_cols=False))

    def __repr__(self) -> str:
        span = f"from {self.values.min():.6g} to {self.values.max():.6g}"
        return f"ValueEstimate of {len(self.values):,} states, {span}\n{self.report}"
