"""Sampled transitions, in independent rows: one for each state, or for each pair of a state and an action."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from sparseshift.counts import LoggedRewards, TransitionCounts
from sparseshift.inputs import real_array, sparse_matrix
from sparseshift.linalg.operators import kernel_arrays, scale_rows
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.threads import over_rows
from sparseshift.systems.markov.multinomial import sample_rows

_SUM_TOLERANCE = 1e-5  # wide enough for probabilities in single precision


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
    """

    counts: sp.csr_array
    ends: np.ndarray
    logged: LoggedRewards | None = None

    @classmethod
    def read(cls, counts: Any, ends: Any = None) -> Self:
        """From a matrix and its `ends`, or from `TransitionCounts`."""
        if isinstance(counts, TransitionCounts):
            if ends is not None:
                raise ValueError("a TransitionCounts has its own ends; leave ends= out, and count with terminated=")
            matrix = sparse_matrix(counts.counts, "counts", nonnegative=True, square=False)
            return cls(matrix, real_array(counts.ends, "ends", nonnegative=True), counts.rewards)
        matrix = sparse_matrix(counts, "counts", nonnegative=True)
        size = matrix.shape[0]
        ends = np.zeros(size) if ends is None else real_array(ends, "ends", item="state", nonnegative=True)
        if ends.shape != (size,):
            raise ValueError(f"ends must have shape ({size},), one count a state; got shape {ends.shape}")
        return cls(matrix, ends)

    @property
    def actions(self) -> int:
        return self.counts.shape[0] // self.counts.shape[1]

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
        if np.isinf(inverse.max()):
            inverse[np.isinf(inverse)] = 0
        return inverse

    @cached_property
    def overall(self) -> np.ndarray:
        """(n,) The law of the next state over all samples. What it lacks of 1 is the chance of an ending."""
        return np.full(len(self.ends), 1 / self.totals.sum()) @ self.counts

    @cached_property
    def mean_rewards(self) -> np.ndarray:
        """(rows,) Each row's mean logged reward. A row with no sample takes the mean of all."""
        assert self.logged is not None
        sums = self.row_sums(self.counts.data * self.logged.means, self.ends * self.logged.end_means)
        return np.where(self.inverse_totals > 0, sums * self.inverse_totals, sums.sum() / self.totals.sum())

    def row_sums(self, entries: np.ndarray, endings: np.ndarray) -> np.ndarray:
        """(rows,) Add up a number for each stored entry and one for each row's ending."""
        sums = np.empty(len(endings))
        over_rows(_sum_rows, len(sums), len(entries), kernel_arrays(self.counts)[0], entries, endings, sums)
        return sums

    def look_like_probabilities(self) -> bool:
        """Whether no row adds up to more than 1, some add up to 1, and some entry is a fraction."""
        return bool(abs(self.totals.max() - 1) < _SUM_TOLERANCE and (self.counts.data % 1).any())

    def rows_short_of_one(self) -> np.ndarray:
        return np.flatnonzero((self.totals > 0) & (self.totals < 1 - _SUM_TOLERANCE))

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
