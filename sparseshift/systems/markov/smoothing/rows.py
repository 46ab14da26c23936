"""A log's rows of counts, and the chains that they make once pseudo-counts are added.

A *row* is a state, or a state and an action. A state's *neighbours* are the states seen one step after or before it,
and the end of the episode if that was seen from it.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparseshift.errors import TooLargeError
from sparseshift.linalg.operators import Operator, RankOneUpdate, SparseOperator, kernel_arrays, scale_rows
from sparseshift.runtime.threads import over_rows
from sparseshift.systems.markov.samples import Samples
from sparseshift.systems.markov.smoothing import kernels

Amount = np.ndarray | float

_MOST_VOTES = 4  # or a few busy rows would speak for all


class Prior(NamedTuple):
    """Pseudo-counts for each row, or one for all, by where they lead."""

    near: Amount = 0.0  # any of the state's neighbours
    own: Amount = 0.0  # any outcome that the row has shown
    far: Amount = 0.0  # the log's overall next-state distribution
    stay: Amount = 0.0  # the state itself

    def plus(self, other: "Prior") -> "Prior":
        return Prior(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def times(self, factor: Amount) -> "Prior":
        return Prior(*(amount * factor for amount in self))

    @property
    def total(self) -> Amount:
        return self.near + self.own + self.far + self.stay


class Spread(NamedTuple):
    """Covariances of one sample's return, reward + γ x(next state), within each row."""

    values: np.ndarray  # (rows,): with γ y(next state)
    rewards: Amount  # (rows,): with the reward
    near: np.ndarray  # (n,): as `values`, if every neighbour were equally likely; 0 unless asked for


class Rows:
    """The samples behind I - γP̂.

    Parameters
    ----------
    shares : (rows,) ndarray or None
        The policy's chance of taking each row.
    absorbing, stops : (n,) ndarray of bool
        The states where a step with no sample stays put, and those from which nothing follows.
    """

    def __init__(
        self, samples: Samples, shares: np.ndarray | None, gamma: float, absorbing: np.ndarray, stops: np.ndarray
    ) -> None:
        self.samples, self.gamma, self.absorbing, self.stops = samples, float(gamma), absorbing, stops
        self.counts, self.ends, self.visits = samples.counts, samples.ends, samples.totals
        self.size, self.actions, self.sampled = len(stops), samples.actions, samples.inverse_totals > 0
        self.shares: Amount = 1.0 if shares is None else shares

    def of_states(self, values: np.ndarray) -> np.ndarray:
        """Sum a value of each row over each state's rows."""
        return values if self.actions == 1 else values.reshape(self.size, -1).sum(axis=1)

    def of_rows(self, values: np.ndarray) -> np.ndarray:
        """Hand a value of each state to its rows."""
        return values if self.actions == 1 else np.repeat(values, self.actions)

    def merged(self, weights: np.ndarray) -> sp.csr_array:
        """(n, n) The weighted sum of each state's rows."""
        rows = scale_rows(self.counts, weights)
        pointers = rows.indptr[:: self.actions]
        states = sp.csr_array((rows.data, rows.indices, pointers), shape=(self.size, self.size), copy=True)
        states.sum_duplicates()
        return states

    @property
    def votes(self) -> np.ndarray:
        """(rows,) Each row's part in `overall`."""
        votes = np.minimum(self.visits, _MOST_VOTES)
        return votes / votes.sum()

    @cached_property
    def overall(self) -> np.ndarray:
        """(n,) Where a typical row leads. What it lacks of 1 is the chance of an ending."""
        return (self.votes * self.samples.inverse_totals) @ self.counts

    @cached_property
    def successors(self) -> sp.csr_array:
        """(n, n) The samples from one state to another, whatever the action."""
        return self.counts if self.actions == 1 else self.merged(np.ones(len(self.visits)))

    @cached_property
    def links(self) -> sp.csr_array:
        """(n, n) 1 where a single sample joins two states, in either direction, and more where several do."""
        seen = self.successors
        marks = sp.csr_array(((seen.data > 1).view(np.int8) + np.int8(1), seen.indices, seen.indptr), shape=seen.shape)
        return marks + marks.T.tocsr()

    @cached_property
    def loops(self) -> np.ndarray:
        """(n,) bool: whether some sample stayed."""
        return self.successors.diagonal() > 0

    @cached_property
    def stuck(self) -> np.ndarray:
        """(n,) bool: whether a state has been seen to stay, and to do nothing else under the policy's actions."""
        moving = (self.outcomes > 1) | (self.ends > 0)
        lone = np.flatnonzero(self.sampled & ~moving)
        moving[lone] = self.counts.indices[self.counts.indptr[lone]] != lone // self.actions
        taken = self.sampled & (self.shares > 0)
        return (self.of_states(taken) > 0) & (self.of_states(taken & moving) == 0)

    @cached_property
    def outcomes(self) -> np.ndarray:
        """(rows,) How many different outcomes each row has shown, or 1."""
        return np.maximum(np.diff(self.counts.indptr) + (self.ends > 0), 1, dtype=np.int32)

    @cached_property
    def neighbours(self) -> np.ndarray:
        """(n,) How many neighbours each state has, or 1."""
        return np.maximum(np.diff(self.links.indptr) + (self.of_states(self.ends) > 0), 1, dtype=np.int32)

    @cached_property
    def singletons(self) -> np.ndarray:
        """(rows,) How many outcomes each row has shown just once."""
        singletons = ((self.ends > 0) & (self.ends <= 1)).astype(np.int32)
        over_rows(
            kernels.add_singletons, len(singletons), self.counts.nnz, *kernel_arrays(self.counts)[::2], singletons
        )
        return singletons

    @cached_property
    def imbalance(self) -> float:
        """0 if each state is left as often as it is entered, as in long trajectories; 1 if the two are unrelated."""
        left, entered = self.of_states(self.visits), np.ones(len(self.visits)) @ self.counts
        scores = np.square(entered - left) / np.maximum(entered + left, 1)
        return min(4 * float(np.minimum(scores, 1)[left > 0].mean()), 1.0)

    def chain(self, shares: Amount, prior: Prior) -> Operator:
        """I - γP for the rows with these pseudo-counts. A row with no sample must get none."""
        weights = self.visits + prior.total + ~self.sampled
        np.divide(shares * self.sampled, weights, out=weights)
        near = self.of_states(weights * prior.near) / self.neighbours
        stay, far = (self.of_states(weights * amount) for amount in (prior.stay, prior.far))
        if not self.sampled.all():
            blank = self.of_states(shares * ~self.sampled)
            stay, far = stay + blank * self.absorbing, far + blank * ~(self.absorbing | self.stops)
        amounts = (weights, weights * prior.own / self.outcomes, near, stay)
        del prior

        widths = np.where(near > 0, np.diff(self.links.indptr), np.diff(self.successors.indptr))
        if widths.sum(dtype=np.int64) + self.size >= 2**31:
            raise TooLargeError('the smoothed chain would have 2³¹ entries or more; use shift="scalar" or "none"')
        pointers = np.zeros(self.size + 1, np.int32)
        np.cumsum(widths + ((stay > 0) & ~self.loops), out=pointers[1:])
        columns, entries = np.empty(pointers[-1], np.int32), np.empty(pointers[-1])
        patterns = (*kernel_arrays(self.links)[:2], *kernel_arrays(self.successors)[:2])
        out = (pointers.view(np.uint32), columns.view(np.uint32), entries)
        over_rows(kernels.blend, self.size, len(entries), *kernel_arrays(self.counts), *patterns, *amounts, *out)

        body = sp.csr_array((entries, columns, pointers), shape=(self.size, self.size))
        operator = SparseOperator(body, -self.gamma * ~self.stops, 1.0)
        return RankOneUpdate(operator, -self.gamma * far, self.overall) if far.any() else operator

    def restarted(self, chain: Operator, chance: np.ndarray) -> Operator:
        """The `chain`, but each step jumps to the overall distribution with this `chance`. It shares the entries."""
        body, left = (chain.base, chain.left) if isinstance(chain, RankOneUpdate) else (chain, 0.0)
        assert isinstance(body, SparseOperator)
        kept = SparseOperator(body.body, body.scale * (1 - chance), 1.0)
        return RankOneUpdate(kept, left * (1 - chance) - self.gamma * chance, self.overall)

    def spread(self, x: np.ndarray, y: np.ndarray, prior: Prior, logged: bool, with_near: bool = False) -> Spread:
        """The covariances for values `x` and `y`, with `prior`'s `near` and `far`, which are each 0 or (rows,)."""
        return next(self.spreads(x, [y], prior, logged, with_near))

    def spreads(
        self, x: np.ndarray, others: Iterable[np.ndarray], prior: Prior, logged: bool, with_near: bool
    ) -> Iterator[Spread]:
        """`spread` for one y after another."""
        rows, mean, jumps = len(self.visits), self.overall @ x, np.any(prior.far)
        pseudo = [np.asarray(amount) if np.ndim(amount) else np.zeros(rows) for amount in (prior.near, prior.far)]
        shared = (*self._samples(logged), *kernel_arrays(self.links)[:2], self.neighbours, with_near, *pseudo)
        ending = max(1 - self.overall.sum(), 0)
        for y in others:
            other = self.overall @ y
            both = (self.overall * (x - mean)) @ (y - other) + ending * mean * other if jumps else 0.0
            values, rewards, near = np.zeros(rows), np.zeros(rows if logged else 0), np.zeros(self.size)
            arguments = (*shared, np.array([mean, other, both]), self.gamma, x, y, values, rewards, near)
            over_rows(kernels.covariances, self.size, self.counts.nnz + rows, *arguments)
            if logged and self.samples.logged:
                rewards += self.samples.logged.scatter / (self.visits + prior.total + ~self.sampled)
            yield Spread(values, rewards if logged else 0.0, near)

    def _samples(self, logged: bool) -> tuple[np.ndarray, ...]:
        """The counts and ends, then the rewards of each, and each row's mean reward (empty unless `logged`)."""
        known = self.samples.logged
        rewards = (known.means, known.end_means, self.samples.mean_rewards) if logged and known else (np.empty(0),) * 3
        return (*kernel_arrays(self.counts), self.ends, *rewards)
