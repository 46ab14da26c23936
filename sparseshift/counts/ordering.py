"""The order of events: those of one owner together, by time, and otherwise as they came.

Owners need no order among themselves, so they go by a hash, whose leading bits deal the events evenly into buckets that
fit the cache. Its next bits leave little more than one owner's events to sort by comparison.
"""

import numpy as np
from numpy import ndarray

from sparseshift.counts.columns import LONG_COLUMN
from sparseshift.counts.kernels import frozen
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.threads import over_rows, run_all

_ODD = np.uint64(0x9E3779B97F4A7C15)  # so no two owners share a hash
_BUCKET_BITS, _PILE_BITS, _PIECES, _SHORT_RUN = 10, 12, 16, 32


def in_order(owner: ndarray, time: ndarray | None) -> tuple[ndarray, ndarray, ndarray | None]:
    """The row of each event in order, and its (uint64) owner and its (int64 or float64) time."""
    later = True if time is None else (time[1:] >= time[:-1]) | (owner[1:] != owner[:-1])
    if (owner[1:] >= owner[:-1]).all() and np.all(later):
        return np.arange(len(owner)), owner, time
    ticks = np.zeros(len(owner), np.int64) if time is None else time
    if ticks.dtype.kind == "f":  # the bits of a float rise with its size
        ticks = np.abs(ticks).view(np.int64) * np.sign(ticks).astype(np.int64)
    if len(owner) < LONG_COLUMN:
        order = np.lexsort((ticks, owner))
        return order, owner[order], None if time is None else time[order]

    records, cursors = np.empty((len(owner), 3), np.int64), np.zeros((_PIECES, 2**_BUCKET_BITS), np.int64)
    cuts, columns = np.arange(_PIECES + 1) * len(owner) // _PIECES, (frozen(owner), frozen(ticks))
    run_all(lambda k: _deal(cuts[k], cuts[k + 1], *columns, cursors[k], records[:0]), range(_PIECES))
    bounds = np.concatenate([[0], cursors.sum(axis=0).cumsum()])
    cursors[:] = bounds[:-1] + cursors.cumsum(axis=0) - cursors
    run_all(lambda k: _deal(cuts[k], cuts[k + 1], *columns, cursors[k], records), range(_PIECES))
    over_rows(_sort_buckets, len(bounds) - 1, len(owner), bounds, records)
    owner, ticks, order = records.T
    return order, owner.view(np.uint64), None if time is None else ticks if time.dtype.kind == "i" else time[order]


@kernel
def _deal(start: int, stop: int, owner: ndarray, time: ndarray, cursors: ndarray, records: ndarray) -> None:
    """Advance the cursor of each event's bucket. Unless `records` is empty, put its owner, time and row there."""
    for row in range(start, stop):
        bucket = owner[row] * _ODD >> np.uint64(64 - _BUCKET_BITS)
        place = np.uint64(cursors[bucket])
        cursors[bucket] += 1
        if len(records):
            records[place, 0], records[place, 1], records[place, 2] = owner[row], time[row], row


@kernel
def _sort_buckets(first: int, last: int, bounds: ndarray, records: ndarray) -> None:
    shift, mask = np.uint64(64 - _BUCKET_BITS - _PILE_BITS), np.uint64(2**_PILE_BITS - 1)
    for bucket in range(first, last):
        home = records[bounds[bucket] : bounds[bucket + 1]]
        spare, cursors, total = np.empty_like(home), np.zeros(2**_PILE_BITS, np.int64), 0
        for k in range(len(home)):
            cursors[np.uint64(home[k, 0]) * _ODD >> shift & mask] += 1
        for k in range(len(cursors)):
            cursors[k], total = total, total + cursors[k]
        for k in range(len(home)):
            pile = np.uint64(home[k, 0]) * _ODD >> shift & mask
            _put(spare, cursors[pile], home, k)
            cursors[pile] += 1
        start = 0
        for stop in cursors:
            if stop > start:
                _merge_sort(spare, home, start, stop)
            start = stop


@kernel
def _merge_sort(given: ndarray, result: ndarray, start: int, stop: int) -> None:
    """Sort a stretch of `given` into `result`, stably: short runs by insertion, then by merging."""
    for k in range(start, stop):
        place, lowest = k, k - (k - start) % _SHORT_RUN
        while place > lowest and _before(given, k, result, place - 1):
            _put(result, place, result, place - 1)
            place -= 1
        _put(result, place, given, k)
    run = _SHORT_RUN
    while run < stop - start:
        for k in range(start, stop):
            _put(given, k, result, k)
        for low in range(start, stop - run, 2 * run):
            left, right, high = low, low + run, min(low + 2 * run, stop)
            for k in range(low, high):
                second = left == low + run or (right < high and _before(given, right, given, left))
                _put(result, k, given, right if second else left)
                left, right = left + (not second), right + second
        run *= 2


@kernel
def _before(ours: ndarray, i: int, theirs: ndarray, j: int) -> bool:
    a, b = np.uint64(i), np.uint64(j)
    return (ours[a, 0] < theirs[b, 0]) | ((ours[a, 0] == theirs[b, 0]) & (ours[a, 1] < theirs[b, 1]))


@kernel
def _put(target: ndarray, i: int, source: ndarray, j: int) -> None:
    for part in range(3):
        target[np.uint64(i), part] = source[np.uint64(j), part]
