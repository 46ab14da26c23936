"""The result of policy improvement."""

from typing import TYPE_CHECKING, Any

import numpy as np

from sparseshift.chains.arguments import proportions
from sparseshift.chains.control.honest import HonestValues
from sparseshift.chains.control.iteration import PolicyIteration
from sparseshift.chains.control.learning import Learned, learn
from sparseshift.chains.control.observed import Observed, observe
from sparseshift.chains.control.problem import DecisionProblem
from sparseshift.chains.starts import StartValue
from sparseshift.runtime.caching import cached_property
from sparseshift.shifts import Report
from sparseshift.shifts.options import Options
from sparseshift.shifts.solve import running

if TYPE_CHECKING:
    import pandas


class PolicyEstimate:
    """A policy, with the values that it was chosen by. With a horizon, all but `schedule` are for the first step.

    Attributes
    ----------
    states, actions : (n,) and (a,) ndarray
        The labels, in the order of every other array.
    values : (n,) ndarray
        Each state's largest action value. From a log they tend to flatter the policy; `value_of` does not.
    report : Report
        Its residual is the Bellman residual, over the largest reward that the policy collects.
    """

    def __init__(
        self, problem: DecisionProblem, observed: Observed, learned: Learned, options: Options, report: Report
    ) -> None:
        self._problem, self._observed, self._learned, self._options = problem, observed, learned, options
        self.states, self.actions = problem.states, problem.actions
        self.values, self.report = learned.plan.values, report
        self._honest = HonestValues(problem, learned, options)

    @cached_property
    def policy(self) -> np.ndarray:
        """(n, a) The probability of each action: 1 for the best, and shared in states without a sample."""
        return self._observed.policy(self._learned.plan.choice)

    @property
    def best_actions(self) -> np.ndarray:
        """(n,) The label of each state's action."""
        return self.actions[self._learned.plan.choice]

    @cached_property
    def schedule(self) -> np.ndarray | None:
        """(horizon, n) The label of each state's action after 0, 1, ... steps; ``None`` without a horizon."""
        return None if self._learned.schedule is None else self.actions[self._learned.schedule]

    @cached_property
    def action_values(self) -> np.ndarray:
        """(n, a) The value of taking each action and then following the policy; -inf if it could not be chosen."""
        with running(self._options):
            return self._learned.plan.process.action_values(self._learned.later)

    @cached_property
    def plugin_policy(self) -> np.ndarray:
        """(n, a) The best policy if the observed frequencies were exact. It is computed when first asked for."""
        return self._unshifted[0].policy(self._unshifted[1].plan.choice)

    @property
    def plugin(self) -> np.ndarray:
        """(n,) The values that `plugin_policy` would then have."""
        return self._unshifted[1].plan.values

    @property
    def visits(self) -> np.ndarray:
        """(n,) The samples out of each state."""
        return self._observed.process.by_state(self._problem.samples.totals)

    @property
    def samples(self) -> np.ndarray:
        """(n, a) The samples of each action in each state."""
        return self._problem.samples.totals.reshape(self._problem.shape).copy()

    @property
    def advantages(self) -> np.ndarray:
        """(n,) How much more each state's action is worth than the logger's mix of the actions that it could take."""
        table = self.action_values
        open_to = np.isfinite(table)
        mix = proportions(self.samples * open_to)
        return (mix * np.where(open_to, table.max(axis=1, keepdims=True) - table, 0)).sum(axis=1)

    def value_of(self, start: Any = None, level: float = 0.95) -> StartValue:
        """What the policy is really worth from a start state or distribution, with a confidence interval.

        From a log it is cross-fitted, so the first call learns ten more policies. From probabilities it is exact.

        Parameters
        ----------
        start : label, list of labels, mapping from labels to weights, or (n,) array of weights
            By default, the log's own starts.
        level : float
            The share of such intervals that should hold the true value.
        """
        with running(self._options):
            return StartValue.around(*self._honest.figure(start, over_logger=False), level)

    def gain(self, start: Any = None, level: float = 0.95) -> StartValue:
        """How much more than the logging policy it is worth. The arguments are those of `value_of`."""
        with running(self._options):
            return StartValue.around(*self._honest.figure(start, over_logger=True), level)

    def to_frame(self) -> "pandas.DataFrame":
        """One row a state: its ``action``, ``value``, ``advantage``, ``visits``, and that action's ``samples``."""
        import pandas

        samples = self._problem.samples.totals[self._observed.process.first_pairs + self._learned.plan.choice]
        columns = {"action": self.best_actions, "value": self.values, "advantage": self.advantages}
        columns |= {"visits": self.visits, "samples": samples}
        return pandas.DataFrame(columns, index=pandas.Index(self.states, name="state", tupleize_cols=False))

    @cached_property
    def _unshifted(self) -> tuple[Observed, Learned]:
        problem, options = self._problem, self._options
        if options.shift == "none":
            return self._observed, self._learned
        with running(options):
            solver = PolicyIteration(options.solver)
            observed = self._observed if problem.informed is problem else observe(problem, strict=False)
            return observed, learn(problem, observed.process, False, solver, options.rtol, self.values)

    def __repr__(self) -> str:
        size, span = f"{len(self.states):,} states and {len(self.actions):,} actions", self.values
        return f"PolicyEstimate of {size}, values from {span.min():.6g} to {span.max():.6g}\n{self.report}"
