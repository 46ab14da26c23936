"""Where episodes end: the values of a chain that pays 1 for entering a target, with one column a target."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sparseshift.chains.estimate import ValueEstimate
from sparseshift.chains.model import Model
from sparseshift.chains.questions.answer import Answer
from sparseshift.chains.questions.asking import (
    chain_of,
    noted,
    paying,
    read_chain,
    read_options,
    solved_values,
    with_gaps,
)
from sparseshift.chains.questions.targets import (
    NONE,
    Targets,
    endings,
    ends_elsewhere,
    only_looping,
    reaching,
    read_targets,
    targets_option,
)
from sparseshift.chains.questions.traps import Settled, ending_chances, settle
from sparseshift.chains.shifting import ChainShift
from sparseshift.chains.starts import StartValue
from sparseshift.counts.columns import as_objects
from sparseshift.errors import TooLargeError, name_some
from sparseshift.linalg.operators import as_block
from sparseshift.shifts.options import Options
from sparseshift.shifts.solve import running

MOST_CHANCES = 200_000_000
_SMALL = 1e-4  # a chance that is found as 1 less the others has lost too many digits below this


def estimate_absorption(
    counts: Any,
    targets: Any = None,
    *,
    ends: Any = None,
    absorbing: Any = None,
    policy: Any = None,
    positions: Any = None,
    impossible: Any = None,
    **options: Any,
) -> "Absorption":
    """Estimate the chance of each ending, or of reaching each target before the others.

    Parameters
    ----------
    counts, ends, absorbing, policy, positions, impossible, **options
        As in `estimate_values`. The shift is "adaptive" or "none".
    targets : label, list of labels, or mapping from names to lists of labels, optional
        By default the log's final states and those declared `absorbing`, and ``"ended"`` for its other endings.
        If the log has no ending at all, they are the states that only loop.

    Returns
    -------
    Absorption
        One column a target, and a last one, ``"never"``, if some episodes reach none. Each row sums to 1.

    Examples
    --------
    >>> ruin = [[9, 0, 0, 0], [40, 0, 60, 0], [0, 40, 0, 60], [0, 0, 0, 9]]
    >>> chances = estimate_absorption(ruin, rng=0)
    >>> chances.targets.tolist(), chances.plugin[1].round(3)
    ([0, 3], array([0.526, 0.474]))
    """
    chosen = read_options(options)
    with running(chosen):
        model = read_chain(counts, ends, absorbing, policy, positions, impossible)
        goals = endings(model) if targets is None else read_targets(targets, model)
        model = reaching(model, goals)
        plugin, shifted = settle_chances(model, goals, chosen)
        outcomes = _Outcomes.of(goals, model, bool(plugin.lost.any()), apart=targets is None)
        estimate = outcomes.solve(shifted, chosen)
        values = outcomes.table(shifted, estimate, shifted=chosen.shift != "none")
        if chosen.shift == "none":
            unshifted = values.copy()
        else:
            solved = estimate if shifted is plugin else outcomes.solve(plugin, replace(chosen, shift="none"))
            unshifted = outcomes.table(plugin, solved, shifted=False)
        report = with_gaps(estimate._report, model)
        if len(trapped := model.narrowed(model.states)[shifted.lost]):
            note = f'no sampled path leaves states {name_some(trapped)}, so they count as "never"'
            report = noted(report, note, trapped_states=trapped.tolist())
        return Absorption(model, chosen, values, unshifted, report, outcomes, shifted, estimate)


@dataclass(eq=False, repr=False)
class Absorption(Answer):
    """The result of `estimate_absorption`. `values`, `plugin` and `stderr` are (n, k), for the k `targets`."""

    bounds = (0.0, 1.0)
    _outcomes: "_Outcomes"
    _settled: Settled
    _estimate: ValueEstimate

    @property
    def targets(self) -> np.ndarray:
        """(k,) The names of the columns."""
        return as_objects(self._outcomes.names)

    def value_of(self, start: Any = None, level: float = 0.95) -> StartValue:
        """The k chances from a start, as in `ValueEstimate.value_of`. By default, from the log's own starts."""
        found, starts = self._estimate.value_of(start, level), self._estimate._starts(start)
        chances = self._outcomes.completed(found.value) if starts.unknown else starts.weights @ self.values
        doubt = starts.weights @ self._settled.doubt()
        return self._around(chances, np.hypot(np.broadcast_to(found.stderr, chances.shape), doubt), level)

    def columns(self) -> dict[str, np.ndarray]:
        """There is one row for each state and ``target``."""
        size, width = self.values.shape
        found = {name: x.ravel() if x.ndim == 2 else x.repeat(width) for name, x in super().columns().items()}
        return {"state": found["state"], "target": np.tile(self.targets, size)} | found

    def _errors(self) -> np.ndarray:
        errors = np.hypot(self._estimate.stderr, self._settled.doubt()[:, None])
        errors[self._outcomes.which != NONE] = 0
        return np.minimum(np.broadcast_to(errors, self.values.shape), 0.5)


def settle_chances(model: Model, goals: Targets, options: Options) -> tuple[Settled, Settled]:
    """As `settle`. A question of chance presumes two outcomes, so states that only loop may have to be the second."""
    one_outcome = len(goals.names) == 1 and not ends_elsewhere(model, goals).any()
    return settle(model, options.shift != "none", only_looping(model.question) if one_outcome else None)


@dataclass(frozen=True, eq=False)
class _Outcomes:
    """The columns. The last is solved for as the sum of the others, since it also takes the endings in no state.

    Attributes
    ----------
    which : (all states,) ndarray
        The column of each target.
    never : int
        That of the states which are lost.
    """

    names: list[Any]
    which: np.ndarray
    never: int

    @classmethod
    def of(cls, goals: Targets, model: Model, trapped: bool, apart: bool) -> Self:
        """Endings outside the targets count as "never", unless they are kept `apart`."""
        ended = ends_elsewhere(model, goals).any()
        extra = ["never"] * int(trapped or (ended and not apart)) + ["ended"] * int(ended and apart)
        names = goals.names + [f"({name})" if name in goals.names else name for name in extra]
        if len(model.states) * len(names) > MOST_CHANCES:
            raise TooLargeError(
                f"{len(names):,} targets by {len(model.states):,} states are past the limit of {MOST_CHANCES:,} "
                f"chances; name fewer in {targets_option()}, or group them"
            )
        return cls(names, goals.which, len(goals.names))

    def solve(self, settled: Settled, options: Options) -> ValueEstimate:
        paid = 1.0 * (self._column_of(settled)[:, None] == np.arange(max(len(self.names) - 1, 1)))
        if len(self.names) > 2:
            paid = np.column_stack([paid, paid.sum(axis=1)])
        return solved_values(paying(settled.model, paid), options, settled.opened)

    def completed(self, solved: np.ndarray) -> np.ndarray:
        """(..., k) chances, from the columns that were solved for."""
        chances = np.ones((*solved.shape[:-1], len(self.names)))
        if len(self.names) > 1:
            chances[..., :-1], chances[..., -1] = solved[..., : len(self.names) - 1], 1 - solved[..., -1]
        return np.clip(chances, 0, 1, out=chances)

    def table(self, settled: Settled, estimate: ValueEstimate, shifted: bool) -> np.ndarray:
        """(all states, k)."""
        model, fit, last = settled.model, estimate._fit, len(self.names) - 1
        chances, question = self.completed(estimate.values if shifted else estimate.plugin), model.question
        rest = model.narrowed(chances[:, last])
        if ((rest < _SMALL) & ~question.stops).any():
            steps = question.transitions(chain_of(fit) if shifted else question.observed)
            column = self._column_of(settled)
            b, guess = as_block(ending_chances(steps) * ((column == NONE) | (column == last))), as_block(rest)
            exact = (
                fit.apply(b, guess=guess)
                if shifted and isinstance(fit, ChainShift)
                else fit.problem.solve(b, guess=guess)[0]
            )
            chances[:, last] = model.widened(exact[:, 0], chances[:, last])
        reached = np.flatnonzero(self.which != NONE)
        chances[reached] = self.which[reached, None] == np.arange(last + 1)
        chances /= (chances @ np.ones(last + 1))[:, None]
        return chances

    def _column_of(self, settled: Settled) -> np.ndarray:
        return np.where(settled.lost, self.never, settled.model.narrowed(self.which))
