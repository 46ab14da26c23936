"""Least-squares temporal differences (LSTD), from one log or from its batches."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sparseshift.features.equations import Equations
from sparseshift.features.estimate import Fit, LinearEstimate
from sparseshift.features.strength import PROBES, Search
from sparseshift.features.sums import GroupSums, Sums
from sparseshift.features.transitions import Transitions, joined, read_transitions
from sparseshift.inputs import real_number
from sparseshift.linalg.solvers import SOLVER_NAMES, Solver
from sparseshift.runtime.progress import showing_progress
from sparseshift.runtime.threads import using_workers
from sparseshift.shifts import Report

_KEPT_ENTRIES = 2**24  # numbers held as rows, at least, before they are folded into sums
_LARGEST = 1e100  # of a feature or a reward, whose squares must stay in range


def estimate_linear_values(
    features: Any,
    next_features: Any,
    reward: Any,
    *,
    gamma: float,
    terminated: Any = None,
    episode: Any = None,
    **options: Any,
) -> LinearEstimate:
    """Fit a value function that is linear in the features, by LSTD with a shift that needs no tuning.

    Parameters
    ----------
    features, next_features : (transitions, k) arrays or sparse matrices
        Of the state before and after each transition. They may be redundant.
    reward : (transitions,) array_like
    gamma : float
        The discount, from 0 to 1.
    terminated : (transitions,) array_like of bool, optional
        Whether the transition ended its episode, so that its next features are ignored. A time limit is no ending.
    episode : (transitions,) array_like of labels, optional
        Which rows belong together. Without it, a row belongs with the one before if it starts where that one ended.
    shift : {"adaptive", "none"}
        "none" is plain LSTD.
    solver, rtol, rng, workers, progress
        As in `solve`, except that `rtol` is 1e-6 and `rng` is 0 by default.

    Examples
    --------
    Each step pays 1, and one step in ten ends the episode:

    >>> ones, ends = np.ones((1000, 1)), np.arange(1000) % 10 == 9
    >>> estimate = estimate_linear_values(ones, ones, np.ones(1000), gamma=1, terminated=ends)
    >>> round(estimate.predict([1.0]), 6)
    10.0
    """
    settings = _Options(**options)
    with using_workers(settings.workers), showing_progress(settings.progress):
        gamma = real_number(gamma, "gamma", 0, 1)
        log = read_transitions(features, next_features, reward, terminated, episode, gamma).prepared()
        return _estimate(log.sums(), log, gamma, settings)


class LinearSums:
    """LSTD over a log that comes in batches. Its memory does not grow with the log, and ``a + b`` merges two.

    Examples
    --------
    >>> sums = LinearSums(gamma=0.5)
    >>> for reward in ([1.0, 3.0], [2.0, 2.0]):
    ...     sums.add([[1.0], [1.0]], [[1.0], [1.0]], reward)
    >>> sums.transitions, round(sums.estimate().predict([1.0]), 6)
    (4, 4.0)
    """

    def __init__(self, *, gamma: float) -> None:
        self.gamma = real_number(gamma, "gamma", 0, 1)
        self.transitions = 0
        self._form: tuple[int, bool] | None = None  # the number of features, and whether episodes are named
        self._batches: list[Transitions] = []
        self._entries = 0
        self._folded: tuple[Sums, GroupSums] | None = None

    def add(
        self, features: Any, next_features: Any, reward: Any, *, terminated: Any = None, episode: Any = None
    ) -> None:
        """Take in a batch, given as to `estimate_linear_values`. An episode may span batches."""
        if np.shape(features)[:1] == np.shape(next_features)[:1] == np.shape(reward) == (0,):
            return
        with using_workers(None):
            batch = read_transitions(features, next_features, reward, terminated, episode, self.gamma)
            self._require_form((batch.features.shape[1], episode is not None))
            self._batches.append(batch)
            self._entries += batch.entries
            self.transitions += len(batch.reward)
            # Folding costs as much as the sums are large, so the rows wait until they outweigh them.
            if self._entries > max(_KEPT_ENTRIES, self._folded[0].gram.size if self._folded else 0):
                self._fold()

    def estimate(self, **options: Any) -> LinearEstimate:
        """The estimate from every batch so far, with the options of `estimate_linear_values`. More may follow."""
        settings = _Options(**options)
        with using_workers(settings.workers), showing_progress(settings.progress):
            if self._folded is not None:
                return _estimate(*(self._fold() if self._batches else self._folded), self.gamma, settings)
            if not self._batches:
                raise ValueError("there is nothing to estimate from; add a batch first")
            log = joined(self._batches).prepared()
            return _estimate(log.sums(), log, self.gamma, settings)

    def __add__(self, other: "LinearSums") -> "LinearSums":
        if not isinstance(other, LinearSums):
            return NotImplemented
        if other.gamma != self.gamma:
            raise ValueError(f"cannot merge sums with gamma={self.gamma} and gamma={other.gamma}")
        total = LinearSums(gamma=self.gamma)
        for part in (self, other):
            if part._form is not None:
                total._require_form(part._form)
            if part._folded is not None:
                total._absorb(*part._folded)
            total._batches += part._batches
            total._entries += part._entries
            total.transitions += part.transitions
        if total._entries > _KEPT_ENTRIES:
            total._fold()
        return total

    def __repr__(self) -> str:
        return f"<LinearSums: {self.transitions:,} transitions, gamma {self.gamma}>"

    def _require_form(self, form: tuple[int, bool]) -> None:
        width, named = self._form = self._form or form
        if form[0] != width:
            raise ValueError(f"features must have {width:,} columns, as in the batches before; got {form[0]:,}")
        if form[1] != named:
            raise ValueError("episode must be given with every batch, or with none")

    def _fold(self) -> tuple[Sums, GroupSums]:
        log = joined(self._batches).prepared(self._folded[0].transitions if self._folded else 0)
        folded = self._absorb(log.sums(), log.group_sums())
        self._batches, self._entries = [], 0
        return folded

    def _absorb(self, sums: Sums, groups: GroupSums) -> tuple[Sums, GroupSums]:
        self._folded = (self._folded[0] + sums, self._folded[1] + groups) if self._folded else (sums, groups)
        return self._folded


@dataclass(frozen=True, kw_only=True)
class _Options:
    shift: str = "adaptive"
    solver: str | Solver = "auto"
    rtol: float = 1e-6
    rng: Any = 0
    workers: int | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        if self.shift not in ("adaptive", "none"):
            raise ValueError(f'shift must be "adaptive" or "none"; got {self.shift!r}')
        if not isinstance(self.solver, Solver) and self.solver not in SOLVER_NAMES:
            raise ValueError(f"solver must be one of {', '.join(SOLVER_NAMES)}, or a Solver; got {self.solver!r}")
        real_number(self.rtol, "rtol", 1e-300, 0.5)


def _estimate(sums: Sums, log: Transitions | GroupSums, gamma: float, options: _Options) -> LinearEstimate:
    _require_solvable(sums, gamma)
    equations, shifted = Equations(sums, options.solver), options.shift != "none"
    if shifted and equations.rhs.any():
        trials = Search(equations, log, np.random.default_rng(options.rng)).run()
        strength, guess, weaker = trials[0].strength, trials[0].block[:, :1], trials[1:3]
        inverse = equations.inverse(strength)
    else:
        strength, guess, weaker, inverse = 0.0, None, [], equations.plugin_inverse()
    solution, residual = inverse.solve_and_measure(equations.rhs, rtol=options.rtol, guess=guess)
    weights = equations.weights(solution[:, 0], shifted=shifted)
    cautious = equations.weights(weaker[-1].block[:, 0]) if weaker else weights

    unseen, work = len(weights) - equations.size, inverse.log
    report = Report(
        shift=options.shift,
        norm="l2",
        prior="smooth weights" if equations.smooths else "small weights",
        estimator="bootstrap" if shifted else "",
        samples=PROBES * shifted,
        solver=work.solver,
        setups=work.setups,
        solves=work.solves,
        iterations=work.iterations,
        switches=work.switches,
        residual=residual,
        notes=[f"{unseen:,} of {len(weights):,} features never occur in the log"] if unseen else [],
        details={"strength": strength, "transitions": sums.transitions, "unseen_features": unseen},
    )
    return LinearEstimate(
        weights, report, Fit(equations, log, shifted, inverse, cautious, options.rtol, options.workers)
    )


def _require_solvable(sums: Sums, gamma: float) -> None:
    if gamma == 1 and not sums.endings:
        raise ValueError("with gamma=1 the values exist only if episodes end; pass terminated=, or a gamma below 1")
    if not sums.peaks.max() < _LARGEST or not np.abs(sums.rewards).max() < _LARGEST:
        raise ValueError(f"features and reward must sum to less than {_LARGEST:g} in size; rescale them")
    if not sums.gram.diagonal().any():
        raise ValueError("features is zero in every row, so no value can be fitted")
