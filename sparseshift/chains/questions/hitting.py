"""How long it takes: the values of a chain that pays 1 for each step, and ends at its targets."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparseshift.chains.estimate import ValueEstimate
from sparseshift.chains.questions.answer import Answer
from sparseshift.chains.questions.asking import (
    noted,
    paying,
    read_chain,
    read_options,
    solved_values,
    with_gaps,
    within_rounding,
)
from sparseshift.chains.questions.targets import (
    NONE,
    Targets,
    endings,
    ends_elsewhere,
    reaching,
    read_targets,
    stopping,
    targets_option,
)
from sparseshift.chains.questions.traps import Settled, settle
from sparseshift.chains.starts import StartValue
from sparseshift.errors import name_some
from sparseshift.shifts.options import Options
from sparseshift.shifts.solve import running


def estimate_hitting_times(
    counts: Any,
    targets: Any = None,
    *,
    ends: Any = None,
    absorbing: Any = None,
    policy: Any = None,
    positions: Any = None,
    impossible: Any = None,
    **options: Any,
) -> "HittingTimes":
    """Estimate the expected number of steps from each state until it first reaches a target.

    Parameters
    ----------
    counts, ends, absorbing, policy, positions, impossible, **options
        As in `estimate_values`. The shift is "adaptive" or "none".
    targets : label or list of labels, optional
        By default, any ending or state that is declared `absorbing`. If the log has neither, any state that only loops.

    Returns
    -------
    HittingTimes
        The time is infinite from the states that may never get there, which `.never` and the report name.

    Examples
    --------
    >>> times = estimate_hitting_times([[75, 25, 0], [0, 50, 50], [99, 0, 1]], 2, rng=0)
    >>> times.plugin
    array([6., 2., 0.])
    """
    chosen = read_options(options)
    with running(chosen):
        model = read_chain(counts, ends, absorbing, policy, positions, impossible)
        goals = endings(model) if targets is None else read_targets(targets, model)
        if targets is None:  # an ending is as good as the state that it enters
            model, astray = stopping(model, model.narrowed(goals.which) != NONE), None
        else:
            model = reaching(model, goals)
            astray = ends_elsewhere(model, goals) | model.question.stops & (model.narrowed(goals.which) == NONE)
        plugin, shifted = settle(model, chosen.shift != "none", astray, spreads=True)
        estimate = _solve(shifted, chosen)
        solved = estimate if shifted is plugin else _solve(plugin, replace(chosen, shift="none"))
        values, unshifted = _times(estimate.values, shifted, goals), _times(solved.plugin, plugin, goals)
        report = with_gaps(estimate._report, model)
        if (rtol := estimate._fit.problem.options.rtol) > chosen.rtol:
            report = noted(report, f"the times are so long that rounding leaves them a relative error up to {rtol:g}")
        if len(never := model.states[np.isinf(values)]):
            note = f"states {name_some(never)} may never get there, so their times are infinite"
            if astray is not None and astray.any():
                note += f"; episodes also end elsewhere, and without {targets_option()} any ending counts"
            report = noted(report, note, never=never.tolist())
        return HittingTimes(model, chosen, values, unshifted, report, goals, estimate)


@dataclass(eq=False, repr=False)
class HittingTimes(Answer):
    """The result of `estimate_hitting_times`. An infinite time has an infinite standard error."""

    _targets: Targets
    _estimate: ValueEstimate

    @property
    def never(self) -> np.ndarray:
        """The labels of the states that may never get there."""
        return self.states[np.isinf(self.values)]

    def value_of(self, start: Any = None, level: float = 0.95) -> StartValue:
        """The time from a start, as in `ValueEstimate.value_of`. By default, from the log's own starts."""
        found = self._estimate.value_of(start, level)
        lost = self._estimate._starts(start).weights[np.isinf(self.values)].any()
        return self._around(np.inf if lost else found.value.item(), found.stderr.item(), level)

    def _errors(self) -> np.ndarray:
        return self._estimate.stderr[:, 0] * (self._targets.which == NONE)


def _solve(settled: Settled, options: Options) -> ValueEstimate:
    model = paying(settled.model, 1.0 * ~settled.model.question.stops[:, None], elsewhere=1.0)

    def solve(rtol: float) -> ValueEstimate:
        return solved_values(model, replace(options, rtol=rtol), settled.opened)

    return within_rounding(solve, options.rtol, lambda found: found.plugin + found.values)


def _times(solved: np.ndarray, settled: Settled, targets: Targets) -> np.ndarray:
    """A state that the log never names could lead anywhere, so also to one that is lost."""
    times = np.where(settled.model.widened(settled.lost, settled.lost.any()), np.inf, solved[:, 0])
    times[targets.which != NONE] = 0
    return times
