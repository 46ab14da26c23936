"""The compiled loops of counting: a hash table of labels, a radix sort of transitions, and sums of equal ones.

A transition is one integer, ``row << bits | column``, whose sorted order is that of a CSR matrix. An ending has the
column ``2**bits - 1``. One pass deals these into buckets of whole rows and keeps their `low` bits as keys; each bucket
is then sorted within the cache. Every step is stable, so sums do not depend on the number of threads. An optional
column that is absent is empty.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from sparseshift.runtime.jit import kernel

DIGIT_BITS = 11


def frozen(column: ndarray | None, dtype: type | None = None) -> ndarray:
    """A contiguous read-only view, so that a kernel is compiled once whatever the caller's arrays are like."""
    view = np.ascontiguousarray(() if column is None else column, dtype).view()
    view.flags.writeable = False
    return view


@kernel
def number_records(records: ndarray, slots: ndarray, known: ndarray, found: int, codes: ndarray) -> tuple[int, int]:
    """Look up each record among the `found` first of `known`, and append it if it is new, until `known` is full.

    `slots` is their hash table, of a power of two in length. Returns how many records are done, and the new `found`.
    """
    width, mask = records.shape[1], np.uint64(len(slots) - 1)
    for t in range(len(records)):
        mixed = np.uint64(0)
        for k in range(width):
            mixed = (mixed ^ records[t, k]) * np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(32)
        slot = (mixed * np.uint64(0xD6E8FEB86659FD93)) >> np.uint64(32) & mask
        while slots[slot] >= 0:
            difference = np.uint64(0)
            for k in range(width):
                difference |= known[np.uint64(slots[slot]), k] ^ records[t, k]
            if not difference:
                break
            slot = (slot + np.uint64(1)) & mask
        if slots[slot] < 0:
            if found == len(known):
                return t, found
            for k in range(width):
                known[found, k] = records[t, k]
            slots[slot], found = found, found + 1
        codes[t] = slots[slot]
    return len(records), found


def pool(weight: Any, mean: Any, more: Any, value: Any) -> tuple[Any, Any]:
    """The mean after `more` samples of `value`, and the scatter that they add. Exact for equal values."""
    step = (value - mean) * (more / (weight + more))
    return mean + step, weight * step * (value - mean)


pooled = kernel(pool)


@kernel
def deal(
    start: int, stop: int, rows: ndarray, columns: ndarray, ended: ndarray, weight: ndarray, reward: ndarray,
    bits: int, low: int, cursors: ndarray, keys: ndarray, dealt_weight: ndarray, dealt_reward: ndarray,
) -> None:  # fmt: skip
    """Advance the cursor of each transition's bucket. Unless `keys` is empty, put it there."""
    ending, kept = (1 << bits) - 1, (1 << low) - 1
    for t in range(np.uint64(start), np.uint64(stop)):  # unsigned indices spare the test for negative ones
        bucket = np.uint64(np.int64(rows[t]) >> (low - bits))
        place = np.uint64(cursors[bucket])
        cursors[bucket] += 1
        if len(keys):
            keys[place] = (np.int64(rows[t]) << bits & kept) | (ending if len(ended) and ended[t] else columns[t])
            if len(weight):
                dealt_weight[place] = weight[t]
            if len(reward):
                dealt_reward[place] = reward[t]


@kernel
def sort_buckets(
    first: int, last: int, bounds: ndarray, bits: int, low: int, keys: ndarray, weight: ndarray, reward: ndarray,
    entries: ndarray,
) -> None:  # fmt: skip
    """Sort each bucket by its `low` bits, and count its distinct keys that are not endings."""
    longest = 0
    for bucket in range(first, last):
        longest = max(longest, bounds[bucket + 1] - bounds[bucket])
    spare_keys = np.empty(longest, keys.dtype)
    spare_weight, spare_reward = np.empty(min(longest, len(weight))), np.empty(min(longest, len(reward)))
    passes = -(-low // DIGIT_BITS)
    digit = -(-low // passes)
    cursors, mask, ending = np.empty(1 << digit, np.int64), (1 << digit) - 1, (1 << bits) - 1
    for bucket in range(first, last):
        start, stop = bounds[bucket], bounds[bucket + 1]
        home = source = keys[start:stop], weight[start:stop], reward[start:stop]
        target, size = (spare_keys, spare_weight, spare_reward), stop - start
        for step in range(passes if size > 1 else 0):
            unsorted, shift, total = source[0], step * digit, 0
            cursors[:] = 0
            for k in range(size):
                cursors[np.uint64(unsorted[k] >> shift & mask)] += 1
            for d in range(mask + 1):
                cursors[d], total = total, total + cursors[d]
            for k in range(size):
                pile = np.uint64(unsorted[k] >> shift & mask)
                place = np.uint64(cursors[pile])
                cursors[pile] += 1
                target[0][place] = unsorted[k]
                if len(weight):
                    target[1][place] = source[1][k]
                if len(reward):
                    target[2][place] = source[2][k]
            source, target = target, source
        distinct, previous = 0, -1
        for k in range(size):
            key = home[0][k] = source[0][k]
            distinct += (key != previous) & (key & ending != ending)
            previous = key
        for k in range(len(home[1])):
            home[1][k] = source[1][k]
        for k in range(len(home[2])):
            home[2][k] = source[2][k]
        entries[bucket] = distinct


@kernel
def sum_buckets(
    first: int, last: int, bounds: ndarray, offsets: ndarray, bits: int, low: int, keys: ndarray, weight: ndarray,
    reward: ndarray, row_stops: ndarray, indices: ndarray, data: ndarray, ends: ndarray, means: ndarray,
    end_means: ndarray, scatter: ndarray,
) -> None:  # fmt: skip
    """Write each run of equal keys as one entry, or as its row's ending. Only rows with entries get their stop."""
    ending = (1 << bits) - 1
    for bucket in range(first, last):
        entry, previous, total, mean = offsets[bucket] - 1, -1, 0.0, 0.0
        # Where a run stops cannot be predicted, so it is cheaper to write the sums so far for every key.
        for k in range(np.uint64(bounds[bucket]), np.uint64(bounds[bucket + 1])):
            key = keys[k]
            row, column, same = np.uint64(bucket << (low - bits) | key >> bits), key & ending, key == previous
            more, previous = weight[k] if len(weight) else 1.0, key
            total *= same
            if len(reward):
                mean, added = pooled(total, mean, more, reward[k]) if same else (reward[k], 0.0)
                scatter[row] += added
            total += more
            if column == ending:
                ends[row] = total
                if len(reward):
                    end_means[row] = mean
            else:
                entry += 1 - same
                place = np.uint64(entry)
                indices[place], data[place], row_stops[row] = column, total, entry + 1
                if len(reward):
                    means[place] = mean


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
            mean, added = pooled(weights[entry], means[entry], part_data[k], part_means[k])
            means[entry] = mean if weights[entry] else part_means[k]
            weights[entry] += part_data[k]
            scatter[row] += added
