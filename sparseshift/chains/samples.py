"""Sampled transitions, in independent rows: one for each state, or for each pair of a state and an action."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from sparseshift.chains import constants
from sparseshift.chains.impossible import Impossible
from sparseshift.chains.lattice import Lattice
from sparseshift.chains.multinomial import sample_rows
from sparseshift.counts import LoggedRewards, TransitionCounts
from sparseshift.inputs import real_array, sparse_matrix
from sparseshift.linalg.operators import kernel_arrays, scale_rows
from sparseshift.linalg.partition import Partition
from sparseshift.runtime.caching import cached_property
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.threads import over_rows

_MOST_REPEATS = 255  # an outcome seen this often is not rare at all


class Variety(NamedTuple):
    """How each row's samples fall on its outcomes. An outcome of weight below 1 counts for as much. Each is (rows,)."""

    outcomes: np.ndarray
    rare: np.ndarray  # the outcomes, discounted for each time that they came again
    agreement: np.ndarray  # the chance that two of the row's samples have the same outcome
    lone: np.ndarray  # the share of its outcomes that it has shown only once

    @property
    def lone_noise(self) -> np.ndarray:
        """The share of a row's noise that evening out its outcomes leaves: one seen once rests on that one sample."""
        return self.lone / np.maximum(1 - self.agreement, 1e-9)


@dataclass(frozen=True, eq=False)
class Samples:
    """Checked counts. Row ``state * actions + action`` holds the transitions out of that pair.

    Attributes
    ----------
    counts : (rows, n) csr_array
        Canonical, with positive float64 entries and int32 indices.
    ends : (rows,) ndarray
        The transitions that ended their episode.
    logged : LoggedRewards or None
        The rewards, if they came with the transitions and so are noisy too.
    terminal, absorbing : (n,) ndarray of bool
        What the user knows: the states that take no step, and those that are never left.
    partition : Partition
        Which states this process holds.
    lattice : Lattice or None
        Where the states lie, if the user gave positions.
    """

    counts: sp.csr_array
    ends: np.ndarray
    logged: LoggedRewards | None
    terminal: np.ndarray
    absorbing: np.ndarray
    partition: Partition
    actions: int = 1
    lattice: Lattice | None = None
    impossible: Impossible | None = None

    @classmethod
    def of(cls, counts: sp.csr_array, ends: np.ndarray, logged: LoggedRewards | None = None) -> Self:
        """From arrays that are already checked, on one process."""
        rows, size = counts.shape
        return cls(counts, ends, logged, np.zeros(size, bool), np.zeros(size, bool), Partition(size), rows // size)

    @classmethod
    def read(cls, counts: Any, ends: Any = None) -> Self:
        """From a matrix and its `ends`, or from `TransitionCounts`."""
        if isinstance(counts, TransitionCounts):
            if ends is not None:
                raise ValueError("a TransitionCounts has its own ends; leave ends= out, and count with terminated=")
            matrix = sparse_matrix(counts.counts, "counts", nonnegative=True, square=False)
            samples = cls.of(matrix, real_array(counts.ends, "ends", nonnegative=True), counts.rewards)
            return replace(samples, terminal=counts.terminal)
        matrix = sparse_matrix(counts, "counts", nonnegative=True)
        size = matrix.shape[0]
        ends = np.zeros(size) if ends is None else real_array(ends, "ends", item="state", nonnegative=True)
        if ends.shape != (size,):
            raise ValueError(f"ends must have shape ({size},), one count a state; got shape {ends.shape}")
        return cls.of(matrix, ends)

    @property
    def size(self) -> int:
        """The number of states."""
        return len(self.terminal)

    def of_rows(self, by_state: np.ndarray) -> np.ndarray:
        """(rows, ...) Each state's entry, once for each of its rows."""
        return by_state if self.actions == 1 else by_state.repeat(self.actions, axis=0)

    def of_states(self, by_row: np.ndarray) -> np.ndarray:
        """(n, ...) The sum over each state's rows."""
        return by_row if self.actions == 1 else by_row.reshape(self.size, self.actions, *by_row.shape[1:]).sum(axis=1)

    @cached_property
    def totals(self) -> np.ndarray:
        """(rows,) The samples of each row, endings included."""
        totals = self.row_sums(self.counts.data, self.ends)
        if not np.isfinite(totals.sum()):
            raise ValueError("counts are so large that their sum is infinite; divide them by a constant")
        return totals

    @cached_property
    def inverse_totals(self) -> np.ndarray:
        """(rows,) One over `totals`, and 0 for a row with no sample."""
        with np.errstate(divide="ignore", over="ignore"):
            inverse = 1 / self.totals
        if np.isinf(inverse.max(initial=0)):
            inverse[np.isinf(inverse)] = 0
        return inverse

    @cached_property
    def visits(self) -> np.ndarray:
        """(n,) The samples out of each state."""
        return self.of_states(self.totals)

    @cached_property
    def frequencies(self) -> np.ndarray:
        """(rows,) Each row's share of its state's samples."""
        return self.totals / self.of_rows(np.where(self.visits > 0, self.visits, 1))

    @cached_property
    def known(self) -> np.ndarray:
        """(rows,) The rows of terminal and absorbing states, which no prior may change."""
        return self.of_rows(self.terminal | self.absorbing)

    @cached_property
    def bound(self) -> np.ndarray | np.bool_:
        """(rows,) The rows for which some moves are known to be impossible; one False if none are."""
        return np.False_ if self.impossible is None else self.of_rows(self.impossible.bound(self.visits))

    @cached_property
    def unsampled(self) -> np.ndarray:
        """(rows,) The rows of which nothing is known."""
        return (self.inverse_totals == 0) & ~self.known

    @cached_property
    def mean_rewards(self) -> np.ndarray | None:
        """(rows,) Each row's mean logged reward, and 0 for a row with no sample."""
        if self.logged is None:
            return None
        sums = self.row_sums(self.counts.data * self.logged.means, self.ends * self.logged.end_means)
        return sums * self.inverse_totals

    @cached_property
    def variety(self) -> Variety:
        found, rarity = np.empty((4, len(self.ends))), _rarity(constants.STICKY)
        pointers, _, entries = kernel_arrays(self.counts)
        over_rows(_find_variety, len(self.ends), len(entries), pointers, entries, self.ends, rarity, found)
        if self.logged is not None:  # samples with different rewards are different outcomes
            scattered = self.logged.scatter > 0
            np.maximum(found[1], scattered, out=found[1])
            found[2] *= ~scattered
        return Variety(*found)

    def arrivals(self, weights: np.ndarray) -> np.ndarray:
        """(n,) The samples that enter each state, each counted with its row's weight."""
        sums = np.zeros(self.counts.shape[1])
        _add_columns(*kernel_arrays(self.counts), weights, sums)
        return self.partition.add_to_owners(sums)

    def row_sums(self, entries: np.ndarray, endings: np.ndarray) -> np.ndarray:
        """(rows,) Add up a number for each stored entry and one for each row's ending."""
        sums = np.empty(len(endings))
        over_rows(_sum_rows, len(sums), len(entries), kernel_arrays(self.counts)[0], entries, endings, sums)
        return sums

    def redraw(self, rng: np.random.Generator) -> Self:
        """As many samples again, from each row's empirical law."""
        draws = self._whole_totals(rng)
        counts, ends = sample_rows(scale_rows(self.counts, self.inverse_totals), draws, rng)
        worth = self.totals / np.maximum(draws, 1)
        counts.data *= np.repeat(worth, np.diff(counts.indptr))
        drawn = replace(self, counts=counts, ends=ends * worth)
        if self.logged is None:
            return drawn
        # The scatter within an entry is all that is left of its rewards, so its share is drawn as Gaussian.
        deviation = np.sqrt(self.logged.scatter * self.inverse_totals / np.maximum(self.totals, 1))
        drift = deviation * rng.standard_normal(len(ends))
        kept = np.searchsorted(_keys(self.counts), _keys(counts))
        means = self.logged.means[kept] + np.repeat(drift, np.diff(counts.indptr))
        return replace(drawn, logged=LoggedRewards(means, self.logged.end_means + drift, self.logged.scatter))

    def _whole_totals(self, rng: np.random.Generator) -> np.ndarray:
        """Round weighted totals up or down at random, so that the variance of a draw stays 1/total."""
        totals = np.clip(self.totals, 1, 2.0**53)
        low = np.floor(totals)
        up = rng.random(len(low)) < (totals - low) * (low + 1) / totals
        return (low + up).astype(np.int64) * (self.inverse_totals > 0)


@cache
def _rarity(sticky: float) -> np.ndarray:
    """How rare an outcome is, by the number of times that it was seen."""
    return np.r_[1, sticky ** np.arange(_MOST_REPEATS - 1.0), 0]


def _keys(matrix: sp.csr_array) -> np.ndarray:
    return np.repeat(np.arange(matrix.shape[0]) * matrix.shape[1], np.diff(matrix.indptr)) + matrix.indices


@kernel
def _sum_rows(
    start: int, stop: int, pointers: np.ndarray, entries: np.ndarray, endings: np.ndarray, sums: np.ndarray
) -> None:
    for row in range(start, stop):
        total = endings[row]
        for k in range(pointers[row], pointers[row + 1]):
            total += entries[k]
        sums[row] = total


@kernel
def _add_columns(
    pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, weights: np.ndarray, sums: np.ndarray
) -> None:
    for row in range(len(weights)):
        for k in range(pointers[row], pointers[row + 1]):
            sums[columns[k]] += weights[row] * entries[k]


@kernel
def _find_variety(
    start: int, stop: int, pointers: np.ndarray, entries: np.ndarray, ends: np.ndarray, rarity: np.ndarray,
    found: np.ndarray,
) -> None:  # fmt: skip
    for row in range(start, stop):
        outcomes = rare = lone = total = squares = 0.0
        last = np.int64(pointers[row + 1])
        for k in range(np.int64(pointers[row]), last + 1):
            count = entries[k] if k < last else ends[row]
            outcomes += min(count, 1.0)
            rare += min(count, 1.0) * rarity[np.uint64(min(count + 0.5, _MOST_REPEATS))]
            lone += count if count <= 1 else 0.0
            total, squares = total + count, squares + count * max(count - 1, 0.0)
        found[0, row], found[1, row], found[3, row] = outcomes, rare, lone / max(outcomes, 1.0)
        found[2, row] = squares / total / (total - 1) if 1 < total < 1e150 else 0.0
