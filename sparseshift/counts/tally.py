"""Sum transitions between numbered states into a sparse matrix.

Each transition becomes one integer key, row * 2**bits + column, whose sorted order is that of a CSR matrix. NumPy sorts
plain integers with vector instructions, which beats scattering them by row, and there is nothing to compile.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

ENDED = -1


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
        Each row's weighted sum of squared deviations of rewards from the mean of their own entry or ending.
    """

    means: np.ndarray
    end_means: np.ndarray
    scatter: np.ndarray


class Tally(NamedTuple):
    counts: csr_array
    ends: np.ndarray
    rewards: LoggedRewards | None


def tally(
    rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int], weight: np.ndarray | None, reward: np.ndarray | None
) -> Tally:
    """Sum transitions of positive weight. The column ``ENDED`` marks one that ended its episode."""
    height, width = shape
    bits = max(width - 1, 1).bit_length()
    first_ending = height << bits
    keys = (rows.astype(np.int64) << bits) | columns.astype(np.int64)
    ended = np.flatnonzero(columns == ENDED)
    keys[ended] = first_ending + rows[ended].astype(np.int64)
    keys, group = np.unique(keys, return_inverse=True)
    totals = np.bincount(group, weight, len(keys)).astype(float)
    nnz = int(np.searchsorted(keys, first_ending))
    row_of = np.concatenate([keys[:nnz] >> bits, keys[nnz:] - first_ending])
    index = np.int32 if nnz < 2**31 else np.int64
    indptr = np.searchsorted(row_of[:nnz], np.arange(height + 1)).astype(index)
    counts = csr_array((totals[:nnz], (keys[:nnz] & ((1 << bits) - 1)).astype(index), indptr), shape=shape)
    ends = np.bincount(row_of[nnz:], totals[nnz:], height).astype(float)
    if reward is None:
        return Tally(counts, ends, None)
    w = 1.0 if weight is None else weight
    means = np.zeros(len(keys))
    means[group] = reward
    means += np.bincount(group, w * (reward - means[group]), len(keys)) / totals
    scatter = np.bincount(row_of[group], w * (reward - means[group]) ** 2, height).astype(float)
    end_means = np.bincount(row_of[nnz:], means[nnz:], height).astype(float)
    return Tally(counts, ends, LoggedRewards(means[:nnz], end_means, scatter))
