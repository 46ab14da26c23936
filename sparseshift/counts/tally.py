"""Sum transitions between numbered states into a sparse matrix, and add two such sums."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from sparseshift.counts import kernels
from sparseshift.runtime.threads import ENTRIES_PER_THREAD, over_rows, run_all

# Buckets of about 2**15 keys are sorted within the cache; dealing into more than 2**11 at once would leave it.
BUCKET_SIZE_BITS, MOST_BUCKET_BITS = 16, 11
MOST_PIECES = 64
LONG_LOG = 2**20


@dataclass(frozen=True, eq=False)
class LoggedRewards:
    """What a log says about its rewards.

    Attributes
    ----------
    means : (nnz,) ndarray
        The mean reward of each stored entry of the counts, aligned with ``counts.data``.
    end_means : (rows,) ndarray
        The mean reward of each row's ending transitions; 0 where it has none.
    scatter : (rows,) ndarray
        Each row's weighted sum of squared deviations of rewards from the mean of their own entry or ending. A
        row's endings count as one here, whatever states they entered.
    ending_means : (nnz of the endings,) ndarray or None
        The mean reward of each stored entry of the counts' `endings`, aligned with ``endings.data``.
    """

    means: np.ndarray
    end_means: np.ndarray
    scatter: np.ndarray
    ending_means: np.ndarray | None = None


class Steps(NamedTuple):
    """Checked transitions of positive weight, as columns of one length. `columns` is not read where `ended` is true."""

    rows: np.ndarray
    columns: np.ndarray
    ended: np.ndarray | None = None
    weight: np.ndarray | None = None
    reward: np.ndarray | None = None

    def where(self, kept: np.ndarray) -> "Steps":
        optional = (None if column is None else column[kept] for column in (self.ended, self.weight, self.reward))
        return Steps(self.rows[kept], self.columns[kept], *optional)


class Tally(NamedTuple):
    """The fields of `TransitionCounts` that hold sums."""

    counts: csr_array
    ends: np.ndarray
    rewards: LoggedRewards | None

    def steps(self) -> Steps:
        """Each distinct transition, with its weight and its mean reward."""
        ending = np.flatnonzero(self.ends)
        rows = np.concatenate([np.repeat(np.arange(len(self.ends)), np.diff(self.counts.indptr)), ending])
        columns = np.concatenate([self.counts.indices, np.zeros_like(ending)])
        weight = np.concatenate([self.counts.data, self.ends[ending]])
        reward = None if self.rewards is None else np.concatenate([self.rewards.means, self.rewards.end_means[ending]])
        return Steps(rows, columns, np.arange(len(rows)) >= self.counts.nnz, weight, reward)


def tally(steps: Steps, shape: tuple[int, int]) -> Tally:
    """Sum the transitions that share a row and a column, or a row and an ending."""
    height, width = shape
    length, bits = len(steps.rows), max(width, 1).bit_length()
    if not length:
        none = None if steps.reward is None else LoggedRewards(np.zeros(0), np.zeros(height), np.zeros(height))
        return Tally(csr_array(shape), np.zeros(height), none)
    bucket_bits = min(max(length.bit_length() - BUCKET_SIZE_BITS, 0), MOST_BUCKET_BITS)
    low = bits + max(max(height - 1, 0).bit_length() - bucket_bits, 0)
    buckets = (height >> (low - bits)) + 1
    dealt, bounds = _dealt(steps, bits, low, buckets)
    offsets = np.zeros(buckets + 1, np.int64)
    over_rows(kernels.sort_buckets, buckets, length, bounds, bits, low, *dealt, offsets[1:])
    nnz = int(np.cumsum(offsets, out=offsets)[-1])

    indptr, indices, data = np.zeros(height + 1, np.int64), np.empty(nnz, np.int32), np.empty(nnz)
    logged, ends = steps.reward is not None, np.zeros(height)
    means, end_means, scatter = (np.zeros(size if logged else 0) for size in (nnz, height, height))
    sums = indptr[1:], indices, data, ends, means, end_means, scatter
    over_rows(kernels.sum_buckets, buckets, length, bounds, offsets, bits, low, *dealt, *sums)
    indptr = np.maximum.accumulate(indptr, dtype=np.int32 if nnz < 2**31 else np.int64)
    counts = csr_array((data, indices, indptr), shape=shape)
    counts.has_canonical_format = True
    return _finite(Tally(counts, ends, LoggedRewards(means, end_means, scatter) if logged else None))


def add(first: Tally, second: Tally) -> Tally:
    """The sum of two tallies of one shape."""
    counts, ends = first.counts + second.counts, first.ends + second.ends
    counts.has_canonical_format = True
    if first.rewards is None or second.rewards is None:
        return _finite(Tally(counts, ends, None))
    height = len(ends)
    weights, means, scatter = np.zeros(counts.nnz), np.zeros(counts.nnz), first.rewards.scatter + second.rewards.scatter
    for part, rewards in ((first.counts, first.rewards), (second.counts, second.rewards)):
        given = counts.indptr, counts.indices, part.indptr, part.indices, part.data, rewards.means
        over_rows(kernels.pool_rows, height, part.nnz, *map(kernels.frozen, given), weights, means, scatter)
    end_means, ending = first.rewards.end_means.copy(), np.flatnonzero(second.ends)
    end_means[ending], added = kernels.pool(
        first.ends[ending], end_means[ending], second.ends[ending], second.rewards.end_means[ending]
    )
    scatter[ending] += added
    return _finite(Tally(counts, ends, LoggedRewards(means, end_means, scatter)))


def moved(sums: Tally, row_map: np.ndarray, state_map: np.ndarray, shape: tuple[int, int]) -> Tally:
    """The tally with each row and each state at its new position. Rows that meet there are pooled."""
    if (row_map[1:] > row_map[:-1]).all() and (state_map[1:] > state_map[:-1]).all():
        return _spaced(sums, row_map, state_map, shape)
    steps = sums.steps()
    result = tally(steps._replace(rows=row_map[steps.rows], columns=state_map[steps.columns]), shape)
    if sums.rewards is not None and result.rewards is not None:
        result.rewards.scatter[:] += np.bincount(row_map, sums.rewards.scatter, shape[0])
    return result


def _spaced(sums: Tally, row_map: np.ndarray, state_map: np.ndarray, shape: tuple[int, int]) -> Tally:
    """`moved`, where the new positions keep their order, so that nothing needs sorting."""
    counts, ends, rewards = sums
    if shape == counts.shape:
        return sums

    def by_row(values: np.ndarray) -> np.ndarray:
        moved = np.zeros(shape[0], values.dtype)
        moved[row_map] = values
        return moved

    indptr = np.insert(np.maximum.accumulate(by_row(counts.indptr[1:])), 0, 0)
    counts = csr_array((counts.data, state_map.astype(np.int32).take(counts.indices), indptr), shape=shape)
    counts.has_canonical_format = True
    rewards = rewards and LoggedRewards(rewards.means, by_row(rewards.end_means), by_row(rewards.scatter))
    return Tally(counts, by_row(ends), rewards)


def _dealt(steps: Steps, bits: int, low: int, buckets: int) -> tuple[list[np.ndarray], np.ndarray]:
    """The keys, weights and rewards, bucket by bucket, and the bounds of the buckets."""
    length = len(steps.rows)
    # Widening long int32 columns would take a third of the time; short ones are not worth compiling a second kernel.
    narrow = steps.rows.dtype == steps.columns.dtype == np.int32 and length >= LONG_LOG
    index = np.int32 if narrow else np.int64
    rows, columns, ended, weight, reward = map(kernels.frozen, steps, (index, index, bool, float, float))
    pieces = min(max(length // ENTRIES_PER_THREAD, 1), MOST_PIECES)
    cursors = np.zeros((pieces, buckets), np.int64)

    def deal(into: list[np.ndarray]) -> None:
        def piece(k: int) -> None:
            start, stop = k * length // pieces, (k + 1) * length // pieces
            kernels.deal(start, stop, rows, columns, ended, weight, reward, bits, low, cursors[k], *into)

        run_all(piece, range(pieces))

    dealt = [np.empty(length, np.uint32 if low <= 32 else np.int64), np.empty_like(weight), np.empty_like(reward)]
    deal([column[:0] for column in dealt])
    bounds = np.concatenate([[0], cursors.sum(axis=0).cumsum()])
    cursors[:] = bounds[:-1] + cursors.cumsum(axis=0) - cursors
    deal(dealt)
    return dealt, bounds


def _finite(sums: Tally) -> Tally:
    if not np.isfinite(max(sums.counts.data.max(initial=0.0), sums.ends.max(initial=0.0))):
        raise ValueError("the sum of the weights overflows; scale them down")
    if sums.rewards is not None and not np.isfinite(sums.rewards.scatter).all():
        raise ValueError("the variance of the rewards overflows; scale them down to 1e140 or less")
    return sums
