"""A log's rows of counts, and the chains that they make once pseudo-counts are added.

A *row* is a state, or a state and an action. A state's *neighbours* are the states seen one step after or before it,
and the end of the episode if that was seen from it.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparseshift.counts import LoggedRewards
from sparseshift.operators import Operator, RankOneUpdate, SparseOperator, as_block, kernel_arrays, scale_rows
from sparseshift.runtime.threads import over_rows
from sparseshift.systems.smoothing import kernels


class Prior(NamedTuple):
    """Pseudo-counts for each row, or one for all, by where they lead."""

    near: np.ndarray | float = 0.0  # any of the state's neighbours
    own: np.ndarray | float = 0.0  # any outcome that the row has shown
    far: np.ndarray | float = 0.0  # the log's overall next-state distribution
    stay: np.ndarray | float = 0.0  # the state itself

    def plus(self, other: "Prior") -> "Prior":
        return Prior(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    @property
    def total(self) -> np.ndarray | float:
        return self.near + self.own + self.far + self.stay


class Spread(NamedTuple):
    """Covariances of one sample's return, reward + γ x₀(next state), within each row."""

    values: np.ndarray  # (k, rows): with γ xₖ(next state)
    rewards: np.ndarray  # (rows,): with the reward
    near: np.ndarray  # (k, n): as `values`, if every neighbour were equally likely


class Rows:
    """The samples behind I - γP̂.

    Parameters
    ----------
    counts : (rows, n) csr_array
    ends, shares : (rows,) ndarray
        The samples that ended the episode, and the policy's chance of taking the row.
    overall : (n,) ndarray
        Where a row with no sample leads. What it lacks of 1 ends the episode.
    """

    def __init__(
        self,
        counts: sp.csr_array,
        ends: np.ndarray,
        shares: np.ndarray,
        overall: np.ndarray,
        gamma: float,
        rewards: LoggedRewards | None = None,
    ) -> None:
        if not shares.all():  # what the policy never does says nothing about its chain
            taken = np.repeat(shares > 0, np.diff(counts.indptr))
            pointers = np.r_[0, np.cumsum(np.diff(counts.indptr) * (shares > 0))].astype(np.int32)
            counts = sp.csr_array((counts.data[taken], counts.indices[taken], pointers), shape=counts.shape)
            ends, rewards = ends * (shares > 0), rewards and replace(rewards, means=rewards.means[taken])
        self.counts, self.ends, self.shares, self.overall = counts, ends, shares, overall
        self.gamma, self.rewards, self.size = float(gamma), rewards, counts.shape[1]
        self.actions = counts.shape[0] // self.size
        self.visits = self.sum_entries(counts.data) + ends
        self.sampled = self.visits > 0
        self.outcomes = np.maximum(np.diff(counts.indptr) + (ends > 0), 1.0)

    def of_states(self, values: np.ndarray) -> np.ndarray:
        """Sum a value of each row over each state's rows."""
        return values if self.actions == 1 else values.reshape(self.size, -1).sum(axis=1)

    def of_rows(self, values: np.ndarray) -> np.ndarray:
        """Hand a value of each state to its rows."""
        return values if self.actions == 1 else np.repeat(values, self.actions)

    def sum_entries(self, values: np.ndarray) -> np.ndarray:
        """Sum a value of each stored count over each row."""
        matrix = sp.csr_array((values, self.counts.indices, self.counts.indptr), shape=self.counts.shape)
        return matrix @ np.ones(self.size)

    def merged(self, weights: np.ndarray | None = None) -> sp.csr_array:
        """(n, n) The weighted sum of each state's rows."""
        rows = self.counts if weights is None else scale_rows(self.counts, weights)
        if self.actions == 1:
            return rows
        pointers = rows.indptr[:: self.actions]
        states = sp.csr_array((rows.data, rows.indices, pointers), shape=(self.size, self.size), copy=True)
        states.sum_duplicates()
        return states

    @cached_property
    def successors(self) -> sp.csr_array:
        return self.merged()

    @cached_property
    def links(self) -> sp.csr_array:
        """(n, n) The samples between two states, in either direction. A loop counts twice."""
        return self.successors + self.successors.T.tocsr()

    @cached_property
    def loops(self) -> np.ndarray:
        """(n,) The samples that stayed."""
        return self.successors.diagonal()

    @cached_property
    def neighbours(self) -> np.ndarray:
        """(n,) How many neighbours each state has."""
        return np.maximum(np.diff(self.links.indptr) + (self.of_states(self.ends) > 0), 1.0)

    @cached_property
    def repeats(self) -> np.ndarray:
        """(rows,) What divides a row's variance to give that of its mean, without bias."""
        return np.maximum(self.visits - 1, 1.0)

    @cached_property
    def mean_rewards(self) -> np.ndarray:
        """(rows,) Each row's mean logged reward: 0 where it has no sample, or the rewards are known."""
        if self.rewards is None:
            return np.zeros(len(self.visits))
        totals = self.sum_entries(self.counts.data * self.rewards.means) + self.ends * self.rewards.end_means
        return totals / np.where(self.sampled, self.visits, 1)

    def chain(self, prior: Prior) -> Operator:
        """I - γP for the rows with these pseudo-counts. A row with no sample must get none."""
        weights = self.shares / np.where(self.sampled, self.visits + prior.total, np.inf)
        near = self.of_states(weights * prior.near) / self.neighbours
        stay = self.of_states(weights * prior.stay)
        far = self.of_states(weights * prior.far + self.shares * ~self.sampled)

        widths = np.where(near > 0, np.diff(self.links.indptr), np.diff(self.successors.indptr))
        pointers = np.zeros(self.size + 1, np.int32)
        np.cumsum(widths + ((stay > 0) & (self.loops == 0)), out=pointers[1:])
        columns, entries = np.empty(pointers[-1], np.int32), np.empty(pointers[-1])
        patterns = (*kernel_arrays(self.links)[:2], *kernel_arrays(self.successors)[:2])
        amounts = (weights, weights * prior.own / self.outcomes, near, stay)
        out = (pointers.view(np.uint32), columns.view(np.uint32), entries)
        over_rows(kernels.blend, self.size, len(entries), *kernel_arrays(self.counts), *patterns, *amounts, *out)

        body = sp.csr_array((entries, columns, pointers), shape=(self.size, self.size))
        operator = SparseOperator(body, np.full(self.size, -self.gamma), 1.0)
        return RankOneUpdate(operator, -self.gamma * far, self.overall) if far.any() else operator

    def spread(self, x: np.ndarray, prior: Prior) -> Spread:
        """The covariances for an (n, k) block of values, with the `near` and `far` pseudo-counts of `prior`."""
        x, rows = as_block(self.gamma * x), len(self.visits)
        mean = self.overall @ x
        far = np.stack([mean, (self.overall * (x[:, 0] - mean[0])) @ x])
        pseudo = (np.zeros(rows) + prior.near, np.zeros(rows) + prior.far, far)
        values, near = np.zeros((x.shape[1] + 1, rows)), np.zeros((x.shape[1], self.size))
        arguments = (*self._samples, *kernel_arrays(self.links)[:2], self.neighbours, *pseudo, x, values, near)
        over_rows(kernels.covariances, self.size, self.links.nnz + rows, *arguments)
        if self.rewards is not None:
            values[-1] += self.rewards.scatter / np.where(self.sampled, self.visits + prior.total, np.inf)
        return Spread(values[:-1], values[-1], near)

    def feedback(self, x: np.ndarray, probes: np.ndarray, responses: np.ndarray) -> np.ndarray:
        """(n,) The second-order term E[ZGZ]x, given ``responses = G.T @ probes`` and E[probes @ probes.T] = I.

        A sample that leads back to its own state is counted again on each return, which biases the solution.
        """
        out = np.zeros(len(self.visits))
        arguments = (*self._samples, self.gamma * x, as_block(probes), as_block(responses), out)
        over_rows(kernels.feedback, len(out), self.counts.nnz * probes.shape[1], *arguments)
        return self.of_states(self.gamma * self.shares**2 / self.repeats * out)

    @cached_property
    def _samples(self) -> tuple[np.ndarray, ...]:
        """The counts and ends, then how far their rewards lie from the row's mean (empty if rewards are known)."""
        if self.rewards is None:
            return (*kernel_arrays(self.counts), self.ends, np.empty(0), np.empty(0))
        moves = self.rewards.means - np.repeat(self.mean_rewards, np.diff(self.counts.indptr))
        return (*kernel_arrays(self.counts), self.ends, moves, self.rewards.end_means - self.mean_rewards)
