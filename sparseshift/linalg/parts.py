"""Sums over the parts of a partition of the rows, and their way back to the rows."""

from typing import NamedTuple

import numpy as np

from sparseshift.runtime.jit import kernel
from sparseshift.runtime.simd import load, spread, store, zeros
from sparseshift.runtime.threads import over_rows

_TILE = 512  # these rows stay in cache from one group of columns to the next


class Runs(NamedTuple):
    """Rows ``starts[i]`` to ``starts[i + 1]`` belong to part ``labels[i]``. A long run is summed at vector speed."""

    starts: np.ndarray
    labels: np.ndarray
    parts: int

    @classmethod
    def of(cls, parts: np.ndarray | None, size: int) -> "Runs":
        """From each row's part. ``None`` puts all rows in one."""
        if parts is None:
            return cls(np.array([0, size], np.int64), np.zeros(1, np.int64), 1)
        changes = np.ones(size + 1, bool)
        np.not_equal(parts[1:], parts[:-1], out=changes[1:-1])
        starts = changes.nonzero()[0]
        labels = parts[starts[:-1]].astype(np.int64, copy=False)
        if len(parts) != size or labels.min(initial=0) < 0:
            raise ValueError(f"parts must give each of the {size} rows a number from 0")
        return cls(starts, labels, int(labels.max(initial=0)) + 1)

    def sums(self, weights: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The weighted sum of each part's rows of the block `x`, shape (parts, k)."""
        totals = np.zeros((self.parts, x.shape[1]))
        gather(0, len(x), self.starts, self.labels, weights, x.ravel(), x.shape[1], np.empty(4), totals.ravel())
        return totals

    def add(self, weights: np.ndarray, amounts: np.ndarray, x: np.ndarray) -> None:
        """Add to each row of the block `x` its weight times its part's row of `amounts`."""
        over_rows(scatter, len(x), x.size // 4, *self[:2], weights, amounts.ravel(), x.shape[1], x.ravel())


@kernel
def _run_of(row: int, starts: np.ndarray) -> int:
    low, high = 0, len(starts) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if starts[middle] <= row else (low, middle)
    return low


@kernel
def gather(
    first: int, stop: int, starts: np.ndarray, labels: np.ndarray, weights: np.ndarray, x: np.ndarray, width: int,
    scratch: np.ndarray, totals: np.ndarray,
) -> None:  # fmt: skip
    """Add some weighted rows of a flattened block to their parts' totals. `scratch` holds four numbers like `x`'s."""
    run = _run_of(first, starts)
    while first < stop:
        last, at = min(starts[run + 1], stop, first + _TILE), labels[run] * width
        for column in range(0, width - 3, 4):
            pack = zeros(x, 4)
            for row in range(first, last):
                pack = pack + spread(weights, row, 4, 4) * load(x, row * width + column, 4)
            store(scratch, 0, pack)
            for lane in range(4):
                totals[np.uint64(at + column + lane)] += scratch[lane]
        for column in range(width - width % 4, width):
            total = 0.0
            if width == 1:  # the compiler vectorises only a stride that it knows
                for i in range(np.uint64(first), np.uint64(last)):
                    total += weights[i] * x[i]
            else:
                for i in range(np.uint64(first), np.uint64(last)):
                    total += weights[i] * x[i * np.uint64(width) + np.uint64(column)]
            totals[np.uint64(at + column)] += total
        first, run = last, run + (last == starts[run + 1])


@kernel
def scatter(
    first: int, stop: int, starts: np.ndarray, labels: np.ndarray, weights: np.ndarray, amounts: np.ndarray,
    width: int, x: np.ndarray,
) -> None:  # fmt: skip
    """Add to some rows of a flattened block their weights times their parts' amounts."""
    run = _run_of(first, starts)
    while first < stop:
        last, at = min(starts[run + 1], stop, first + _TILE), labels[run] * width
        for column in range(0, width - 3, 4):
            pack = load(amounts, at + column, 4)
            for row in range(first, last):
                place = row * width + column
                store(x, place, load(x, place, 4) + spread(weights, row, 4, 4) * pack)
        for column in range(width - width % 4, width):
            amount = amounts[np.uint64(at + column)]
            if width == 1:
                for i in range(np.uint64(first), np.uint64(last)):
                    x[i] += weights[i] * amount
            else:
                for i in range(np.uint64(first), np.uint64(last)):
                    x[i * np.uint64(width) + np.uint64(column)] += weights[i] * amount
        first, run = last, run + (last == starts[run + 1])
