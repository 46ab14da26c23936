"""Evaluating policies by products alone, which is the fastest way where a chain mixes fast.

There value iteration has one slow mode, the constant, and that is solved for at each step. The rest needs few digits,
since the next greedy step measures what is left, so it runs in single precision.
"""

import numpy as np

from sparseshift.chains.control.process import Process
from sparseshift.linalg.operators import kernel_arrays
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.simd import load, store, zeros
from sparseshift.runtime.threads import over_rows

_SLOW = 0.9  # a product that leaves more of the residual than this shows slow mixing
_BLEND_REACH = 0.05  # of the residual; past this, what is left out of a blended row decides


class Relaxation:
    """Holds γP under the last choice. Each state has room for its longest row, so only changed rows are copied."""

    def __init__(self, process: Process) -> None:
        (size, actions), self.products = process.shape, 0
        self._bounds = np.zeros(size + 1, np.uint32)
        _measure_rooms(kernel_arrays(process.counts)[0], actions, self._bounds)
        self._columns, self._chances = np.empty(self._bounds[-1], np.uint32), np.empty(self._bounds[-1], np.float32)
        self._choice, self._leak = np.full(size, -1, np.int32), np.empty(size)

    def correction(self, process: Process, choice: np.ndarray, residual: np.ndarray, share: float) -> np.ndarray | None:
        """About (I - γP)⁻¹ residual, leaving this `share` of the residual. None if the chain mixes slowly.

        `process` is the first one or a blend of it. Of a blended row only the own part is followed: the rest is spread
        so wide that it is nearly constant too.
        """
        pairs, leak, slots = process.first_pairs + choice, self._leak, (self._bounds, self._columns, self._chances)
        rows, changed = kernel_arrays(process.counts), np.flatnonzero(choice != self._choice)
        work = len(changed) * len(self._columns) // len(choice)
        over_rows(_fill, len(changed), work, changed, pairs, *rows, process.scale, process.gamma, *slots, leak)
        self._choice, lost, own = choice, None, None
        if len(process.lost):
            lost, average = (process.gamma * process.lost[pairs]).astype(np.float32), process.average.astype(np.float32)
            leak = leak - process.gamma * process.lost[pairs] * process.average.sum()
        if process.blend is not None:
            own, share = process.blend.own[pairs].astype(np.float32), max(share, _BLEND_REACH)

        constant = residual.sum() / (total := leak.sum())
        rest = residual - constant * leak
        unit = abs(rest).max() or 1.0
        step, leak = (rest / unit).astype(np.float32), leak.astype(np.float32)
        correction, product, size = step.copy(), np.empty_like(step), np.linalg.norm(step)
        goal = share * size
        while size > goal:
            over_rows(_multiply, len(step), len(self._columns) // 2, *slots, step, product)
            self.products += 1
            if lost is not None:
                product += lost * (average @ step)
            if own is not None:
                product *= own
            level = float(product.sum()) / total
            np.subtract(product, np.float32(level) * leak, out=step)
            correction += step
            constant, size, before = constant + level * unit, np.linalg.norm(step), size
            if not size < _SLOW * before:
                return None
        return unit * correction.astype(np.float64) + constant


@kernel
def _measure_rooms(pointers: np.ndarray, actions: int, bounds: np.ndarray) -> None:
    for state in range(len(bounds) - 1):
        longest = np.uint64(0)
        for pair in range(np.uint64(state * actions), np.uint64((state + 1) * actions)):
            longest = max(longest, pointers[pair + np.uint64(1)] - pointers[pair])
        bounds[state + 1] = bounds[state] + longest


@kernel
def _fill(
    start: int, stop: int, states: np.ndarray, pairs: np.ndarray, pointers: np.ndarray, columns: np.ndarray,
    entries: np.ndarray, scale: np.ndarray, gamma: float, bounds: np.ndarray, targets: np.ndarray,
    chances: np.ndarray, leak: np.ndarray,
) -> None:  # fmt: skip
    for state in states[start:stop]:
        pair, slot, mass = pairs[state], np.uint64(bounds[state]), 0.0
        factor = gamma * scale[pair]
        for k in range(pointers[pair], pointers[pair + 1]):
            store(targets, slot, load(columns, k, 1))
            chances[slot] = factor * entries[k]
            slot, mass = slot + np.uint64(1), mass + entries[k]
        for spare in range(slot, np.uint64(bounds[state + 1])):
            targets[spare], chances[spare] = state, 0
        leak[state] = 1 - factor * mass


@kernel
def _multiply(
    start: int, stop: int, bounds: np.ndarray, columns: np.ndarray, chances: np.ndarray, x: np.ndarray, out: np.ndarray
) -> None:
    for row in range(np.uint64(start), np.uint64(stop)):
        total = zeros(x, 1)
        for k in range(bounds[row], bounds[row + np.uint64(1)]):
            total = total + load(chances, k, 1) * load(x, columns[k], 1)
        store(out, row, total)
