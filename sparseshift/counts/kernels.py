"""The compiled loops of counting: a radix sort of transitions, and sums of equal ones.

A transition is one integer key, ``row << bits | column``, whose sorted order is that of a CSR matrix. An ending has the
column ``2**bits - 1``. One pass deals the keys into buckets of whole rows, and each is then sorted within the cache.
Every step is stable, so sums do not depend on the number of threads. An optional column that is absent is empty.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from sparseshift.runtime.jit import kernel

DIGIT_BITS = 11


def pool(weight: Any, mean: Any, more: Any, value: Any) -> tuple[Any, Any]:
    """The mean after `more` samples of `value`, and the scatter that they add. Exact for equal values."""
    step = (value - mean) * (more / (weight + more))
    return mean + step, weight * step * (value - mean)


pooled = kernel(pool)


@kernel
def deal(
    start: int, stop: int, rows: ndarray, columns: ndarray, ended: ndarray, bits: int, low: int, cursors: ndarray,
    keys: ndarray, origins: ndarray,
) -> None:  # fmt: skip
    """Advance the cursor of each transition's bucket, ``key >> low``. Unless `keys` is empty, store its key there."""
    ending = (1 << bits) - 1
    for t in range(np.uint64(start), np.uint64(stop)):
        bucket = np.uint64(rows[t] >> (low - bits))
        place = np.uint64(cursors[bucket])
        cursors[bucket] += 1
        if len(keys):
            keys[place] = rows[t] << bits | (ending if len(ended) and ended[t] else columns[t])
            if len(origins):
                origins[place] = t


@kernel
def sort_buckets(
    first: int, last: int, bounds: ndarray, bits: int, low: int, keys: ndarray, origins: ndarray, entries: ndarray
) -> None:
    """Sort each bucket by its `low` bits, and count its distinct keys that are not endings."""
    longest = 0
    for bucket in range(first, last):
        longest = max(longest, bounds[bucket + 1] - bounds[bucket])
    spare_keys, spare_origins = np.empty(longest, np.int64), np.empty(min(longest, len(origins)), np.int64)
    passes = -(-low // DIGIT_BITS)
    digit = -(-low // passes)
    cursors, mask, ending = np.empty(1 << digit, np.int64), (1 << digit) - 1, (1 << bits) - 1
    for bucket in range(first, last):
        start, stop = bounds[bucket], bounds[bucket + 1]
        home_keys, home_origins, size = keys[start:stop], origins[start:stop], stop - start
        source, target, source_origins, target_origins = home_keys, spare_keys[:size], home_origins, spare_origins
        descents = 0
        for k in range(size - 1):
            descents += source[k] > source[k + 1]
        for step in range(passes if descents else 0):
            shift, total = step * digit, 0
            cursors[:] = 0
            for k in range(size):
                cursors[np.uint64(source[k] >> shift & mask)] += 1
            for d in range(mask + 1):
                cursors[d], total = total, total + cursors[d]
            for k in range(size):
                pile = np.uint64(source[k] >> shift & mask)
                place = np.uint64(cursors[pile])
                cursors[pile] += 1
                target[place] = source[k]
                if len(origins):
                    target_origins[place] = source_origins[k]
            source, target, source_origins, target_origins = target, source, target_origins, source_origins
        distinct, previous = 0, -1
        for k in range(size):
            key = home_keys[k] = source[k]
            distinct += (key != previous) & (key & ending != ending)
            previous = key
        for k in range(len(home_origins)):
            home_origins[k] = source_origins[k]
        entries[bucket] = distinct


@kernel
def sum_buckets(
    first: int, last: int, bounds: ndarray, offsets: ndarray, bits: int, keys: ndarray, origins: ndarray,
    weight: ndarray, reward: ndarray, lengths: ndarray, indices: ndarray, data: ndarray, ends: ndarray, means: ndarray,
    end_means: ndarray, scatter: ndarray,
) -> None:  # fmt: skip
    """Write each run of equal keys as one entry, or as its row's ending."""
    ending = (1 << bits) - 1
    k, stop, entry = bounds[first], bounds[last], offsets[first]
    while k < stop:
        key, total, mean, spread = keys[k], 0.0, 0.0, 0.0
        while k < stop and keys[k] == key:
            more = weight[origins[k]] if len(weight) else 1.0
            if len(reward):
                mean, added = pooled(total, mean, more, reward[origins[k]])
                spread += added
            total += more
            k += 1
        row, column = key >> bits, key & ending
        if len(reward):
            scatter[row] += spread
            if column == ending:
                end_means[row] = mean
            else:
                means[entry] = mean
        if column == ending:
            ends[row] = total
        else:
            indices[entry], data[entry] = column, total
            lengths[row] += 1
            entry += 1


@kernel
def pool_rows(
    start: int, stop: int, indptr: ndarray, indices: ndarray, part_indptr: ndarray, part_indices: ndarray,
    part_data: ndarray, part_means: ndarray, weights: ndarray, means: ndarray, scatter: ndarray,
) -> None:  # fmt: skip
    """Pool the rewards of a matrix into those of one whose pattern contains it."""
    for row in range(start, stop):
        entry = indptr[row]
        for k in range(part_indptr[row], part_indptr[row + 1]):
            while indices[entry] != part_indices[k]:
                entry += 1
            means[entry], added = pooled(weights[entry], means[entry], part_data[k], part_means[k])
            weights[entry] += part_data[k]
            scatter[row] += added
