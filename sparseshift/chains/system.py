"""A sampled chain as a noisy linear system, I - γP̂, for the shifts of the papers and for `solve` (§9.2)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from sparseshift.chains.moments import RowMoments
from sparseshift.chains.priors import PRIORS, Prior
from sparseshift.chains.question import Question
from sparseshift.chains.sample_sizes import describe_shares, missing_mass, require_sample_sizes, require_whole_rows
from sparseshift.chains.samples import Samples
from sparseshift.chains.shifting import ChainShift, ResidualShift
from sparseshift.chains.structure import never_ending
from sparseshift.counts import LoggedRewards, TransitionCounts
from sparseshift.errors import IN_FLAGS, option
from sparseshift.inputs import real_array, real_number, sparse_matrix
from sparseshift.linalg.operators import Operator, scale_rows
from sparseshift.linalg.solvers import Inverse, Solver
from sparseshift.runtime.caching import cached_property
from sparseshift.shifts.adaptive import SmoothableSystem
from sparseshift.shifts.problem import Fit, Problem


class MarkovSystem(SmoothableSystem):
    """I - γP̂, where row v of P̂ is the empirical law of the transitions sampled out of state v (§9.2).

    A state with no sample continues by the law of the next state over all samples. To end there instead would pull
    every value toward zero.

    Parameters
    ----------
    counts : (n, n) sparse or dense array, or TransitionCounts
        How often each transition was seen. Weights are frequencies, and need not be whole.
    gamma : float
        The discount, from 0 to 1. At 1, every state must be able to reach an ending.
    ends : (n,) array, optional
        How many transitions out of each state ended the episode.

    Examples
    --------
    >>> MarkovSystem([[3, 1], [0, 2]], gamma=0.5, ends=[0, 2]).matrix.toarray()
    array([[ 0.625, -0.125],
           [ 0.   ,  0.75 ]])
    """

    priors: Sequence[Prior] = PRIORS
    earlier_steps: dict[str, float] | None = None

    def __init__(self, counts: Any, *, gamma: float, ends: Any = None) -> None:
        labelled = counts if isinstance(counts, TransitionCounts) else None
        samples = replace(Samples.read(counts if labelled is None else labelled.without_actions(), ends), logged=None)
        self._set_up(
            Question(samples, real_number(gamma, "gamma", 0, 1)), None if labelled is None else labelled.states
        )

    @classmethod
    def from_probabilities(cls, P: Any, visits: Any, *, gamma: float) -> Self:
        """From transition probabilities and the number of samples behind each row, or behind all.

        What a row of `P` lacks of 1 is its chance of ending the episode. If some row exceeds 1 by rounding, as in a
        published table, then every row within that rounding of 1 is scaled to it.

        >>> MarkovSystem.from_probabilities([[0.5, 0.25], [0, 1]], 8, gamma=0.9).ends
        array([2., 0.])
        """
        P = sparse_matrix(P, "P", nonnegative=True)
        visits = real_array(visits, "visits", item="state", nonnegative=True)
        if visits.shape not in ((), P.shape[:1]):
            raise ValueError(f"visits must be one number or have shape {P.shape[:1]}; got shape {visits.shape}")
        sums, missing = missing_mass(P)
        counts = scale_rows(P, visits / sums)
        counts.eliminate_zeros()
        question = Question(Samples.of(counts, visits * missing), real_number(gamma, "gamma", 0, 1))
        return cls.asking(question, None, sized=True)

    @classmethod
    def asking(cls, question: Question, labels: np.ndarray | None, sized: bool = False) -> Self:
        """The general form, which `estimate_values` builds. `sized` vouches that the counts are not shares."""
        system = cls.__new__(cls)
        system._set_up(question, labels, sized)
        return system

    def _set_up(self, question: Question, labels: np.ndarray | None, sized: bool = False) -> None:
        self.question, self.labels, samples = question, labels, question.samples
        if not samples.partition.any(samples.inverse_totals):
            raise ValueError("counts hold no transition at all; at least one state needs a sample")
        self.shares_found = "" if sized else describe_shares(samples)
        if self.shares_found:
            require_whole_rows(samples, self.states)
        self.keeps_digits = question.gamma == 1
        if question.gamma == 1 and not question.settled and samples.partition.any(trapped := never_ending(question)):
            names = samples.partition.name_some(self.states[trapped])
            endings = option("terminated") if IN_FLAGS.get() else "ends= or terminated="
            raise ValueError(
                f"gamma = 1 needs every state to reach an ending, but states {names} "
                f"are trapped: no sampled path from them ends. Use gamma < 1, record endings with {endings}, or name "
                f"zero-reward final states in {option('absorbing')}."
            )

    @property
    def samples(self) -> Samples:
        return self.question.samples

    @property
    def gamma(self) -> float:
        return self.question.gamma

    @property
    def counts(self) -> sp.csr_array:
        """(rows, n) The transitions that did not end their episode."""
        return self.samples.counts

    @property
    def ends(self) -> np.ndarray:
        """(rows,) The transitions that did."""
        return self.samples.ends

    @property
    def visits(self) -> np.ndarray:
        """(n,) The samples out of each state."""
        return self.samples.visits

    @property
    def size(self) -> int:
        return self.samples.size

    @cached_property
    def states(self) -> np.ndarray:
        """(n,) The labels."""
        return self.samples.partition.first + np.arange(self.size) if self.labels is None else self.labels

    @cached_property
    def operator(self) -> Operator:  # type: ignore[override]
        return self.question.operator(self.question.observed)

    @cached_property
    def rhs(self) -> np.ndarray | None:  # type: ignore[override]
        return None if self.samples.logged is None else self.question.right_hand_side(self.question.observed)

    @cached_property
    def moments(self) -> RowMoments:
        return RowMoments(self.samples, self.question.shares, self.gamma)

    def inverse(self, solver: str | Solver) -> Inverse:
        return self.samples.partition.inverse(self.operator, solver)

    def smoothed(self, problem: Problem) -> Fit:
        if problem.options.norm == "residual":
            return ResidualShift(problem, self.question, self.labels)
        return ChainShift(problem, self.question, self.labels, self.priors, self.earlier_steps)

    def redraw(self, rng: Any = None) -> Self:
        self.require_noise()
        return self._with_samples(self.samples.redraw(np.random.default_rng(rng)))

    def require_noise(self) -> None:
        require_sample_sizes(self.shares_found)

    def with_rhs_divided(self, unit: float) -> Self:
        if (logged := self.samples.logged) is None:
            return self
        scaled = LoggedRewards(logged.means / unit, logged.end_means / unit, logged.scatter / unit / unit)
        return self._with_samples(replace(self.samples, logged=scaled))

    def _with_samples(self, samples: Samples) -> Self:
        return self._changed(question=replace(self.question, samples=samples))
