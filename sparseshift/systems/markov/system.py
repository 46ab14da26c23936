"""The Markov system itself."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from sparseshift.counts import LoggedRewards, TransitionCounts
from sparseshift.errors import name_some
from sparseshift.inputs import real_array, real_number, sparse_matrix
from sparseshift.linalg.operators import Operator, RankOneUpdate, SparseOperator, scale_rows
from sparseshift.systems.base import NoisySystem
from sparseshift.systems.markov.moments import RowMoments
from sparseshift.systems.markov.multinomial import ROUNDING
from sparseshift.systems.markov.samples import Samples
from sparseshift.systems.markov.smoothing import Rows, SmoothedChains

_GIVE_SAMPLE_SIZES = (
    "Multiply each row by its number of samples, or use MarkovSystem.from_probabilities(P, visits, gamma=gamma)"
)


class MarkovSystem(NoisySystem):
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

    Attributes
    ----------
    samples : Samples
    shares : (rows,) ndarray or None
        With a policy, the probability of each row's action in its state.
    terminal, absorbing : (n,) ndarray of bool
        The states where episodes end, and those declared to be true traps.

    Examples
    --------
    >>> MarkovSystem([[3, 1], [0, 2]], gamma=0.5, ends=[0, 2]).matrix.toarray()
    array([[ 0.625, -0.125],
           [ 0.   ,  0.75 ]])
    """

    offers_rivals = True

    def __init__(self, counts: Any, *, gamma: float, ends: Any = None) -> None:
        labelled = counts if isinstance(counts, TransitionCounts) else None
        samples = Samples.read(counts if labelled is None else labelled.without_actions(), ends)
        self._set_up(replace(samples, logged=None), gamma, labelled)

    @classmethod
    def from_probabilities(cls, P: Any, visits: Any, *, gamma: float) -> Self:
        """From transition probabilities and the number of samples behind each row, or behind all.

        What a row of `P` lacks of 1 is its chance of ending the episode.

        >>> MarkovSystem.from_probabilities([[0.5, 0.25], [0, 1]], 8, gamma=0.9).ends
        array([2., 0.])
        """
        P, visits = (
            sparse_matrix(P, "P", nonnegative=True),
            real_array(visits, "visits", item="state", nonnegative=True),
        )
        if visits.shape not in ((), P.shape[:1]):
            raise ValueError(f"visits must be one number or have shape {P.shape[:1]}; got shape {visits.shape}")
        visits, missing = np.broadcast_to(visits, P.shape[0]), 1 - P @ np.ones(P.shape[0])
        if missing.min() < -1e-6:
            raise ValueError(
                f"row {missing.argmin()} of P sums to {1 - missing.min():g}; probabilities add up to 1 at most"
            )
        counts = scale_rows(P, visits)
        counts.eliminate_zeros()
        system = cls.__new__(cls)
        system._set_up(Samples(counts, visits * missing * (missing > ROUNDING)), gamma, sized=True)
        return system

    @classmethod
    def from_samples(
        cls,
        samples: Samples,
        gamma: float,
        labelled: TransitionCounts | None,
        shares: np.ndarray | None,
        absorbing: np.ndarray | None,
    ) -> Self:
        """The general form, which `estimate_values` builds. With logged rewards, their means are `rhs`."""
        system = cls.__new__(cls)
        system._set_up(samples, gamma, labelled, shares, absorbing)
        return system

    def _set_up(
        self,
        samples: Samples,
        gamma: float,
        labelled: TransitionCounts | None = None,
        shares: np.ndarray | None = None,
        absorbing: np.ndarray | None = None,
        sized: bool = False,
    ) -> None:
        size = samples.counts.shape[1]
        self.samples, self.shares, self.gamma = samples, shares, real_number(gamma, "gamma", 0, 1)
        self.labels = None if labelled is None else labelled.states
        self.terminal = np.zeros(size, bool) if labelled is None else labelled.terminal
        self.absorbing = np.zeros(size, bool) if absorbing is None else absorbing & ~self.terminal
        if not samples.inverse_totals.any():
            raise ValueError("counts hold no transition at all; at least one state needs a sample")
        self._unsized = not sized and samples.look_like_probabilities()
        if self._unsized and len(short := samples.rows_short_of_one()):
            raise ValueError(
                f"counts look like probabilities, but rows {name_some(short)} sum to less than 1, and would be "
                f"scaled up to it. {_GIVE_SAMPLE_SIZES}, where the missing mass ends the episode."
            )
        if self.gamma == 1:
            self._require_endings()

    @property
    def counts(self) -> sp.csr_array:
        """(rows, n) The transitions that did not end their episode."""
        return self.samples.counts

    @property
    def ends(self) -> np.ndarray:
        """(rows,) The transitions that did."""
        return self.samples.ends

    @property
    def size(self) -> int:
        return self.counts.shape[1]

    @cached_property
    def states(self) -> np.ndarray:
        """(n,) The labels."""
        return np.arange(self.size) if self.labels is None else self.labels

    @cached_property
    def visits(self) -> np.ndarray:
        """(n,) The samples out of each state."""
        return self.samples.totals.reshape(self.size, -1).sum(axis=1)

    @cached_property
    def unsampled(self) -> np.ndarray:
        """(n,) The probability of a step from each state that no sample describes."""
        return self.mix(self.samples.inverse_totals == 0) * ~(self.terminal | self.absorbing)

    @cached_property
    def transitions(self) -> sp.csr_array:
        """(n, n) P̂, without the `unsampled` steps. Where gamma is 1, an absorbing state that never moves ends."""
        P = scale_rows(self.counts, self.samples.inverse_totals)
        if self.shares is not None:
            pointers = np.arange(0, len(self.shares) + 1, self.samples.actions, dtype=np.int32)
            rows = np.arange(len(self.shares), dtype=np.int32)
            P = sp.csr_array((self.shares, rows, pointers), shape=P.shape[::-1]) @ P
            P.sort_indices()
        if self.absorbing.any():
            P = P + sp.diags_array(self.absorbing * self.mix(self.samples.inverse_totals == 0), format="csr")
            if self.gamma == 1:
                P = scale_rows(P, 1.0 - (self.absorbing & (P.diagonal() > 1 - ROUNDING)))
            P.eliminate_zeros()
        return P

    @cached_property
    def operator(self) -> Operator:  # type: ignore[override]
        if self.shares is None and not self.absorbing.any():
            sampled = SparseOperator(self.counts, -self.gamma * self.samples.inverse_totals, 1.0)
            if self.samples.inverse_totals.all():
                return sampled
        else:
            sampled = SparseOperator(self.transitions, np.full(self.size, -self.gamma), 1.0)
        if not self.unsampled.any():
            return sampled
        return RankOneUpdate(sampled, -self.gamma * self.unsampled, self.samples.overall)

    @cached_property
    def rhs(self) -> np.ndarray | None:  # type: ignore[override]
        if self.samples.logged is None:
            return None
        # Nothing is earned in a terminal state, nor in a declared trap that the log never shows.
        return (self.mix(self.samples.mean_rewards) * ~(self.terminal | self.absorbing & (self.visits == 0)))[:, None]

    @cached_property
    def moments(self) -> RowMoments:
        return RowMoments(self.samples, self.shares, self.gamma)

    @cached_property
    def rows(self) -> Rows:
        stops = self.terminal
        if self.gamma == 1 and self.absorbing.any():
            stops = stops | (self.absorbing & (np.diff(self.transitions.indptr) == 0) & (self.mix(self.ends) == 0))
        return Rows(self.samples, self.shares, self.gamma, self.absorbing, stops)

    def offer(self, b: np.ndarray | None, plugin: np.ndarray, suspects: np.ndarray | None = None) -> SmoothedChains:
        return SmoothedChains(self.rows, self.labels, b, plugin, suspects)

    def mix(self, by_row: np.ndarray) -> np.ndarray:
        """(n,) Average a number for each row over the actions that the policy takes."""
        return by_row * 1.0 if self.shares is None else (self.shares * by_row).reshape(self.size, -1).sum(axis=1)

    def redraw(self, rng: Any = None) -> Self:
        self.require_noise()
        return self._changed(samples=self.samples.redraw(np.random.default_rng(rng)))

    def require_noise(self) -> None:
        if self._unsized:
            raise ValueError(
                "counts look like probabilities: their rows are fractions that sum to 1, which would mean one sample "
                f'a state and a far too large shift. {_GIVE_SAMPLE_SIZES}. For exact probabilities pass shift="none".'
            )

    def with_rhs_divided(self, unit: float) -> Self:
        logged = self.samples.logged
        if logged is None:
            return self
        scaled = LoggedRewards(logged.means / unit, logged.end_means / unit, logged.scatter / unit / unit)
        return self._changed(samples=replace(self.samples, logged=scaled))

    def _require_endings(self) -> None:
        """Search backward from the states where an episode can end."""
        from scipy.sparse.csgraph import breadth_first_order

        P = self.transitions
        stops = self.terminal | (self.absorbing & (np.diff(P.indptr) == 0))
        ending = stops | (self.mix(self.ends) > 0)
        if self.ends.any() or self.samples.overall[stops].any():
            ending |= self.unsampled > 0
        arrivals, sources = P.T.tocsr(), np.flatnonzero(ending).astype(np.int32)
        pointers = np.append(arrivals.indptr, arrivals.nnz + len(sources))
        columns = np.append(arrivals.indices, sources)
        graph = sp.csr_array((np.ones(len(columns)), columns, pointers), shape=(self.size + 1, self.size + 1))
        trapped = np.ones(self.size + 1, bool)
        trapped[breadth_first_order(graph, self.size, return_predecessors=False)] = False
        if trapped.any():
            raise ValueError(
                f"gamma = 1 needs every state to reach an ending, but states {name_some(self.states[trapped[:-1]])} "
                "are trapped: no sampled path from them ends. Use gamma < 1, record endings with ends= or "
                "terminated=, or name zero-reward final states in absorbing=."
            )
