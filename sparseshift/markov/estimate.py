"""The result of value estimation."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sparseshift.markov.model import Model
from sparseshift.shifts import Report, Solution
from sparseshift.shifts.problem import Fit

if TYPE_CHECKING:
    import pandas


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

    def __init__(self, model: Model, fit: Fit, solution: Solution, report: Report) -> None:
        self._model, self._fit = model, fit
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
