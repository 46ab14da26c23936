"""The result of value estimation."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from sparseshift.chains.action_values import action_values
from sparseshift.chains.episodes import EpisodeBars
from sparseshift.chains.error_bars import ErrorBars
from sparseshift.chains.fitted import FittedChain
from sparseshift.chains.model import Model
from sparseshift.chains.outside import Outside
from sparseshift.chains.priors.positions.error_bars import BorrowedBars
from sparseshift.chains.shifting import ChainShift, anchor_problem
from sparseshift.chains.starts import Starts, StartValue, read_starts
from sparseshift.chains.system import MarkovSystem
from sparseshift.chains.warm_start import Tuning
from sparseshift.errors import UnsampledWarning, name_some
from sparseshift.linalg.operators import as_block
from sparseshift.runtime.caching import cached_property
from sparseshift.shifts import Report, Solution
from sparseshift.shifts.problem import Fit, NoShift
from sparseshift.shifts.scalar import ScalarShift
from sparseshift.shifts.solve import running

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
    """

    def __init__(self, model: Model, fit: Fit, solution: Solution, tuning: Tuning | None = None) -> None:
        self._model, self._fit, self._report, self._tuning = model, fit, solution.report, tuning
        self.values, self.plugin, self.beta, self.beta_stderr = (
            solution.x,
            solution.plugin,
            solution.beta,
            solution.beta_stderr,
        )
        if model.used is not None:
            self.plugin = Outside.of(model, typical=False).extended(solution.plugin)
            scaled = isinstance(fit, ScalarShift)
            self.values = (1 - self.beta) * self.plugin if scaled else self._outside.extended(solution.x)

    @property
    def states(self) -> np.ndarray:
        """(n,) The labels, in the order of every other array."""
        return self._model.states

    @property
    def visits(self) -> np.ndarray:
        """(n,) The samples out of each state."""
        return self._model.visits

    @property
    def actions(self) -> np.ndarray | None:
        """(a,) The labels of the log's actions, if it had any."""
        return None if self._model.pairs is None else self._model.pairs.actions

    @cached_property
    def transitions(self) -> Any:
        """(n, n) The chain whose values these are: ``values = rewards + gamma * transitions @ values``.

        What a row lacks of 1 is its chance of ending. It is a CSR array, or a ``LinearOperator`` where writing out the
        pooled steps would take over 4 million entries. It is ``None`` under the shifts that give no chain.
        """
        return None if self._chain is None else self._outside.transitions(self._model.question.transitions(self._chain))

    @cached_property
    def rewards(self) -> np.ndarray | None:
        """That chain's mean reward for leaving each state, in the shape of `values`; ``None`` if there is no chain."""
        if self._chain is None:
            return None
        model = self._model
        if self._chain.rewards is None:
            return model.rewards
        logged = model.question.right_hand_side(self._chain)[:, 0] * self._fit.problem.units
        return model.widened(logged, self._outside.rewards)

    @cached_property
    def action_values(self) -> np.ndarray | None:
        """(n, a) The value of taking each action and then following the policy; ``None`` without actions.

        The policy's average of a row is that state's value. An action that was never logged in a state is worth that
        state's average sample, but less than its best logged action.
        """
        return None if self._model.pairs is None else action_values(self._model, self._model.pairs, self.values)

    @cached_property
    def stderr(self) -> np.ndarray:
        """The standard error of each value, in the shape of `values`. It is computed when first asked for."""
        problem = self._fit.problem
        with running(problem.options):
            errors = problem.restored(np.sqrt(self._bars.of_states()))
            # Episodes show the noise of the samples, not what is left of it once neighbours have pooled them.
            if self._episodes is not None and not isinstance(self._bars, BorrowedBars):
                errors = np.maximum(errors, np.sqrt(self._episodes.of_states()))
            if self._model.used is not None:
                outside = self._variance(Starts(np.zeros(len(self.values)), {None: 1.0}))
                errors = self._model.widened(errors, np.sqrt(outside) * problem.units)
        return errors.reshape(self.values.shape)

    @cached_property
    def report(self) -> Report:
        """What the call did and found. It prints as a summary."""
        report, starts = self._report, self._model.question.starts
        if starts is None or self._model.log is None or self._model.log.episodes is None or not self._is_sized:
            return report
        with running(self._fit.problem.options):
            ratio = None if self._episodes is None else self._episodes.hidden_spread(starts)
        if ratio is None:
            return report
        note = (
            f"the states hide something: episodes differ {ratio:.1f} times as much as the chain allows. The intervals "
            "allow for that, but the values assume that the next step depends on the state alone."
        )
        return replace(report, notes=[note, *report.notes], details=report.details | {"episode_spread": ratio})

    def value_of(self, start: Any = None, level: float = 0.95) -> StartValue:
        """The value of a start state or distribution, with a confidence interval.

        Parameters
        ----------
        start : label, list of labels, mapping from labels to weights, or (n,) array of weights
            Weights are probabilities or counts. By default, the log's own starts, whose noise is then in the interval.
        level : float
            The share of such intervals that should hold the true value.

        Warns
        -----
        UnsampledWarning
            If the log never names a start state. It then continues like the average sample.

        Examples
        --------
        >>> from sparseshift import estimate_values
        >>> estimate = estimate_values([[800, 200], [0, 0]], [1.0, 5.0], gamma=0.9, ends=[0, 1000], rng=0)
        >>> start = estimate.value_of({0: 0.5, 1: 0.5})
        >>> print(f"{start.value:.1f}, from {start.low:.1f} to {start.high:.1f}")
        5.9, from 5.8 to 6.0
        """
        starts, values = self._starts(start), as_block(self.values)
        value = self._model.partition.sum(starts.weights @ values)
        if starts.unknown:
            names = name_some(list(starts.unknown))
            message = f"the log never names start states {names}; they continue like the average sample"
            warnings.warn(message, UnsampledWarning, stacklevel=2)
            value = value + sum(starts.unknown.values()) * self._outside.unnamed(self._model.narrowed(values))
        with running(self._fit.problem.options):
            errors = np.sqrt(self._variance(starts, own=start is None)) * self._fit.problem.units
        if self.values.ndim == 1:
            return StartValue.around(value.item(), errors.item(), level)
        return StartValue.around(value, errors, level)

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

    def _starts(self, start: Any) -> Starts:
        log = self._model.log
        if start is not None:
            return read_starts(start, self.states, log is not None)
        if log is None or log.starts is None or not (episodes := self._model.partition.sum(log.starts.sum())):
            raise ValueError(
                "these counts do not say where episodes began; pass a start, or use count_episodes or count_events"
            )
        return Starts(log.starts / episodes, {})

    def _variance(self, starts: Starts, own: bool = False) -> np.ndarray:
        """(k,) In the problem's units. With `own`, the starts are the log's, and are a sample themselves."""
        bars, units = self._bars, self._fit.problem.units
        weights, apart = self._outside.folded(starts)
        occupancy = bars.occupancy(weights)
        variance = bars.of_mean(weights, occupancy) + apart * bars.doubts.anywhere
        if own and (began := self._model.question.starts) is not None:
            total = self._model.partition.sum
            variance += total(weights @ np.square(bars.values - total(weights @ bars.values))) / max(
                total(began.sum()) - 1, 1
            )
        if self._episodes is not None:
            variance = np.maximum(variance, self._episodes.of_mean(occupancy, own) / units / units)
        return variance

    @property
    def _chain(self) -> FittedChain | None:
        if isinstance(self._fit, ChainShift):
            return self._fit.chain
        return self._system.question.observed if isinstance(self._fit, NoShift) else None

    @property
    def _system(self) -> MarkovSystem:
        """The system in the problem's units."""
        return cast(MarkovSystem, self._fit.problem.system)

    @property
    def _is_sized(self) -> bool:
        return not self._system.shares_found

    @cached_property
    def _outside(self) -> Outside:
        return Outside.of(self._model, typical=isinstance(self._fit, ChainShift))

    @cached_property
    def _bars(self) -> ErrorBars:
        fit, problem = self._fit, self._fit.problem
        problem.system.require_noise()
        if isinstance(fit, ChainShift) and problem.prior == "rhs":
            start = fit.start
        else:
            start = anchor_problem(problem, self._system.question, own=True)
        values = self._model.narrowed(as_block(self.values)) / problem.units
        if isinstance(fit, ChainShift) and fit.borrowing is not None:
            return BorrowedBars.of(start, fit.borrowing, values, problem)
        return ErrorBars(start, values, problem)

    @cached_property
    def _episodes(self) -> EpisodeBars | None:
        return EpisodeBars.of(self._model, self._bars, as_block(self.values))
