"""One multigrid cycle, as a list of tasks that any number of threads work through together.

A visit to a level restricts its right-hand side r, solves on the next level, prolongs that solution to e, and improves
e with the level's `Splitting`, in whose terms (Â = K - L - U - E, rows divided by their pivots)

    x = (I - L)⁻¹(r + (1 - K + U + E)e),    g = x - Ue,    z = (I - U)⁻¹g,    Âz = g + (K - 1 - L - E)z.

Constant pieces make a coarse correction too short, so a coarse level is visited twice, with both steps stretched. The
stretch is set beforehand: the cycle is then linear, needs no inner product, and serves the transpose equally well.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sparseshift.linalg.solvers.krylov.bicgstab import LINE, SWEEPS, TILE, T, W
from sparseshift.linalg.solvers.krylov.splitting import DIAGONAL, LOWER, UPPER, WIDTH, Splitting
from sparseshift.linalg.solvers.multigrid.coarsening import Coarsening
from sparseshift.runtime.atomics import (
    FLUSH_DENORMALS,
    atomic_increment,
    atomic_read,
    atomic_swap,
    change_float_mode,
    yield_core,
)
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.simd import load, spread, store, zeros
from sparseshift.runtime.threads import current_workers, run_all

# Further rows of a level's work array: its right-hand side, a scratch vector, and the first visit's solution.
R, Q, Z, VECTORS = range(2, 6)
LOAD, RESTRICT, DENSE, PROLONG, PREPARE, FORWARD, BACKWARD, BACKWARD_AND_KEEP, RESIDUAL, UNLOAD = range(10)
# Columns of a task. It may begin once AFTER tasks are finished.
ACTION, LEVEL, FIRST, LAST, POSITION, AFTER = range(6)
CLAIMED, FINISHED = 0, LINE


class Level(NamedTuple):
    splitting: Splitting
    coarsening: Coarsening  # to the next level
    twice: bool  # whether a visit to the level above visits this one twice
    stretch: float  # of each of those steps


class Cycle:
    """All levels' arrays laid end to end. It approximates the inverse of the matrix that the levels split."""

    def __init__(self, levels: Sequence[Level], coarsest: np.ndarray, transpose: bool) -> None:
        """`transpose` says that the splittings and `coarsest` are those of the lumped matrices' transposes."""
        splittings = [level.splitting for level in levels]
        self._dtype, self._blocks = splittings[0].weights.dtype, splittings[0].blocks
        largest = np.abs(coarsest).max(axis=1)
        pivots = [each.inverse_pivots for each in splittings] + [1 / np.where(largest > 0, largest, 1)]
        offsets = np.cumsum([0] + [each.stride for each in splittings] + [len(coarsest) + WIDTH])
        maps, factors = np.zeros((3, offsets[-1]), np.uint32), np.zeros((2, offsets[-1]), self._dtype)
        for at, level in enumerate(levels):
            stretch = levels[at + 1].stretch if at + 1 < len(levels) else 1.0
            fine, coarse, lumping = offsets[at], offsets[at + 1], level.coarsening
            _link_levels(*lumping, pivots[at], pivots[at + 1], transpose, stretch, fine, coarse, maps, factors)
        layouts = [(each.links, each.weights, each.bands) for each in splittings]
        streams = [np.concatenate(arrays, axis=None) for arrays in zip(*layouts, strict=True)]
        inverse = np.ascontiguousarray(_inverse(pivots[-1][:, None] * coarsest), self._dtype)
        stretches = np.array([level.stretch for level in levels], self._dtype)
        self._length, self._tasks = offsets[-1], _schedule(levels, len(coarsest))
        self._arrays = (offsets, *streams, maps, factors, inverse, pivots[0], stretches)

    def start(self, lanes: int) -> Callable[[np.ndarray, np.ndarray], None]:
        """A function that writes the cycle's answer for one block into another. Each solve takes its own."""
        work, run = np.zeros(VECTORS * self._length * lanes, self._dtype), _RUNNERS[lanes]

        def apply(b: np.ndarray, out: np.ndarray) -> None:
            state = (self._tasks, np.zeros(2 * LINE, np.int64), *self._arrays, work, b.ravel(), out.ravel())
            run_all(lambda _: run(*state), range(min(current_workers(), self._blocks)))

        return apply


def _inverse(matrix: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.inv(matrix)
    except np.linalg.LinAlgError:  # lumping can make a matrix singular; whether the fine one is, its residual tells
        return np.linalg.pinv(matrix)


def _schedule(levels: Sequence[Level], coarsest: int) -> np.ndarray:
    """The tasks of a cycle. Until the end, AFTER marks those that must wait for all before them."""
    streams = np.cumsum([0] + [len(level.splitting.links) for level in levels]).tolist()

    def chunks(action: int, at: int) -> np.ndarray:
        parts = levels[at].splitting
        size = levels[at].coarsening.size if action == RESTRICT else len(parts.inverse_pivots)
        numbers = np.arange(parts.starts.shape[1])
        stages = numbers % parts.stages * {FORWARD: 1, BACKWARD: -1, BACKWARD_AND_KEEP: -1}.get(action, 0)
        numbers = numbers[np.argsort(stages, kind="stable")]
        tasks = np.empty((len(numbers), AFTER + 1), np.int64)
        tasks[:, ACTION], tasks[:, LEVEL] = action, at
        step = size // len(numbers) + 1 if action == RESTRICT else 1 << parts.shift
        tasks[:, FIRST], tasks[:, LAST] = numbers * step, np.minimum((numbers + 1) * step, size)
        tasks[:, POSITION] = streams[at] + parts.starts[LOWER if action in (FORWARD, RESIDUAL) else UPPER, numbers]
        tasks[0, AFTER], tasks[1:, AFTER] = 1, np.diff(stages[numbers]) != 0
        return tasks

    solve = np.array([[DENSE, len(levels), 0, coarsest, 0, 1]])
    for at in reversed(range(len(levels))):
        visit = [chunks(RESTRICT, at), solve, *(chunks(action, at) for action in (PROLONG, PREPARE, FORWARD))]
        first = [*visit, chunks(BACKWARD_AND_KEEP, at), chunks(RESIDUAL, at)] if levels[at].twice else []
        solve = np.concatenate([*first, *visit, chunks(BACKWARD, at)])
    tasks = np.concatenate([chunks(LOAD, 0), solve, chunks(UNLOAD, 0)])
    tasks[:, AFTER] = np.maximum.accumulate(tasks[:, AFTER] * np.arange(len(tasks)))
    return tasks


@kernel
def _link_levels(
    aggregates: np.ndarray, members: np.ndarray, starts: np.ndarray, visits: np.ndarray, inverse_pivots: np.ndarray,
    coarse_inverse_pivots: np.ndarray, transpose: bool, stretch: float, fine: int, coarse: int, maps: np.ndarray,
    factors: np.ndarray,
) -> None:  # fmt: skip
    """Maps: rows' aggregates, the members, their starts. Factors: of each row to prolong, and member to restrict."""
    for aggregate in range(len(starts) - 1):
        maps[2, np.uint64(coarse + aggregate + 1)] = starts[aggregate + 1]
        for member in range(starts[aggregate], starts[aggregate + 1]):
            row = members[member]
            at, place = np.uint64(fine + row), np.uint64(fine + member)
            maps[0, at], factors[0, at] = aggregate, -stretch * (visits[row] if transpose else 1.0)
            ratio = coarse_inverse_pivots[aggregate] / inverse_pivots[row]
            maps[1, place], factors[1, place] = row, ratio * (1.0 if transpose else visits[row])


def _runner(lanes: int) -> Callable[..., None]:
    sweep = SWEEPS[lanes]

    @kernel
    def multiply(
        lower: bool, first: int, last: int, position: int, links: np.ndarray, weights: np.ndarray, bands: np.ndarray,
        stretch: np.ndarray, work: np.ndarray,
    ) -> None:  # fmt: skip
        """With T = -e, put r - e + Ue in Q. Or, with T = z = -W and Q = g, take the stretched Âz from r."""
        stride, n, k = bands.shape[1], work.shape[1], np.uint64(position)
        row, step, base, band = (first, 1, W * n, LOWER * stride) if lower else (last - 1, -1, T * n, UPPER * stride)
        previous, factor = zeros(work, lanes), spread(stretch, 0, lanes, lanes)
        for _ in range(last - first):
            total = spread(bands, band + row, lanes, lanes) * previous
            while True:
                link = np.int64(links[k])
                total = total + spread(weights, k, lanes, lanes) * load(work, base + (link >> 1) * lanes, lanes)
                k += np.uint64(1)
                if link & 1:
                    break
            at = row * lanes
            previous, r = load(work, base + at, lanes), load(work, R * n + at, lanes)
            if lower:
                centre = spread(bands, DIAGONAL * stride + row, lanes, lanes) * previous + previous
                store(work, R * n + at, r - factor * (load(work, Q * n + at, lanes) - centre + total))
            else:
                store(work, Q * n + at, r + (previous - total))
            row += step

    @kernel
    def smooth(
        action: int, top: int, bottom: int, position: np.int64, links: np.ndarray, weights: np.ndarray,
        bands: np.ndarray, work: np.ndarray,
    ) -> None:  # fmt: skip
        n, forward, rows = work.shape[1], action == FORWARD, TILE // lanes
        tiles = (bottom - top + rows - 1) // rows
        for tile in range(tiles):
            first = top + rows * (tile if forward else tiles - 1 - tile)
            last = min(first + rows, bottom)
            for i in range(first * lanes, 0 if forward else last * lanes, WIDTH):
                given = load(work, R * n + i, WIDTH) - load(work, Q * n + i, WIDTH) + load(work, T * n + i, WIDTH)
                g = load(work, W * n + i, WIDTH) + given
                store(work, T * n + i, g)
                if action == BACKWARD_AND_KEEP:
                    store(work, Q * n + i, g)
            position = sweep(forward, first, last, position, np.int64(Q), links, weights, bands, work, tile > 0)
            for i in range(first * lanes, last * lanes if action == BACKWARD_AND_KEEP else 0, WIDTH):
                z = load(work, T * n + i, WIDTH)
                store(work, Z * n + i, z)
                store(work, W * n + i, zeros(work, WIDTH) - z)

    @kernel
    def transfer(
        action: int, first: int, last: int, level: int, offsets: np.ndarray, maps: np.ndarray, factors: np.ndarray,
        inverse: np.ndarray, work: np.ndarray,
    ) -> None:  # fmt: skip
        here, length = offsets[level], maps.shape[1]
        fine, n = VECTORS * lanes * here, (offsets[level + 1] - here) * lanes
        if action == DENSE:
            for row in range(np.uint64(last)):
                for lane in range(lanes):
                    given, product = np.uint64(fine + R * n + lane), inverse[0, 0] - inverse[0, 0]
                    for column in range(np.uint64(last)):
                        product += inverse[row, column] * work[given + column * np.uint64(lanes)]
                    work[np.uint64(fine + T * n + lane) + row * np.uint64(lanes)] = product
            return
        there = offsets[level + 1]
        coarse, m = VECTORS * lanes * there, (offsets[level + 2] - there) * lanes
        if action == RESTRICT:
            k = here + maps[2, np.uint64(there + first)] if first < last else 0
            for row in range(first, last):
                total, end = zeros(work, lanes), here + maps[2, np.uint64(there + row + 1)]
                while k < end:
                    r = load(work, fine + R * n + maps[1, np.uint64(k)] * lanes, lanes)
                    total, k = total + spread(factors, length + k, lanes, lanes) * r, k + 1
                store(work, coarse + R * m + row * lanes, total)
        else:
            for row in range(first, last):
                at = coarse + maps[0, np.uint64(here + row)] * lanes
                e = load(work, T * m + at, lanes) + load(work, Z * m + at, lanes)
                store(work, fine + T * n + row * lanes, spread(factors, here + row, lanes, lanes) * e)

    @kernel
    def run(
        tasks: np.ndarray, board: np.ndarray, offsets: np.ndarray, links: np.ndarray, weights: np.ndarray,
        bands: np.ndarray, maps: np.ndarray, factors: np.ndarray, inverse: np.ndarray, inverse_pivots: np.ndarray,
        stretch: np.ndarray, work: np.ndarray, b: np.ndarray, out: np.ndarray,
    ) -> None:  # fmt: skip
        """A task is claimed only once it can begin, so a thread that the system puts aside while idle delays nobody."""
        mode, idle = change_float_mode(-1, FLUSH_DENORMALS), 0
        while True:
            task = atomic_read(board, CLAIMED)
            if task == len(tasks):
                break
            if atomic_read(board, FINISHED) < tasks[task, AFTER] or not atomic_swap(board, CLAIMED, task, task + 1):
                idle += 1
                if idle > 2000:
                    yield_core()
                continue
            action, level, first, last = tasks[task, ACTION], tasks[task, LEVEL], tasks[task, FIRST], tasks[task, LAST]
            begin, end, idle = offsets[level], offsets[level + 1], 0
            if action == LOAD:
                for i in range(np.uint64(first * lanes), np.uint64(last * lanes)):
                    work[np.uint64(R * end * lanes) + i] = b[i] * inverse_pivots[i // np.uint64(lanes)]
            elif action == UNLOAD:
                for i in range(np.uint64(first * lanes), np.uint64(last * lanes)):
                    out[i] = work[np.uint64(T * end * lanes) + i]
            elif action <= PROLONG:
                transfer(action, first, last, level, offsets, maps, factors, inverse, work)
            else:
                vectors = work[VECTORS * lanes * begin : VECTORS * lanes * end].reshape(VECTORS, (end - begin) * lanes)
                own, position = bands[3 * begin : 3 * end].reshape(3, end - begin), tasks[task, POSITION]
                if action == PREPARE or action == RESIDUAL:  # noqa: SIM109
                    multiply(action == RESIDUAL, first, last, position, links, weights, own, stretch[level:], vectors)
                else:
                    smooth(action, first, last, position, links, weights, own, vectors)
            atomic_increment(board, FINISHED)
        change_float_mode(0, mode)

    return run


LANES = (1, 4)
_RUNNERS = {lanes: _runner(lanes) for lanes in LANES}
