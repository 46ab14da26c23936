"""Runs the BiCGSTAB kernel on blocks of right-hand sides."""

import copy
import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from sparseshift.linalg.operators import RankOneUpdate, SparseOperator, column_norms, unwrap
from sparseshift.linalg.solvers.krylov import bicgstab as cg
from sparseshift.linalg.solvers.krylov.splitting import WIDTH, Splitting, split
from sparseshift.linalg.solvers.method import Correction, Method
from sparseshift.linalg.solvers.structure import layout
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.progress import stage
from sparseshift.runtime.threads import current_workers, over_rows, run_all

# The kernel returns to Python after about this much work, so that Ctrl-C and progress are seen.
_ENTRIES_PER_CALL = 100_000_000
_LEAST_LEAK_FOR_SINGLE = 1.5e-4  # below it, rounding to single precision costs more iterations than it saves time
MOST_ELEMENTS = 16_000_000  # in a work vector; past that, more lanes take much memory and save little time
_CACHED_SIZE = 200_000
_LEAST_NEAR = 0.1  # with a smaller share of entries near the diagonal, the processor cannot foresee what a sweep reads


class _Updates(NamedTuple):
    """Rank-one updates as the kernel takes them. Their parts are numbered one update after another."""

    runs: np.ndarray  # (updates, 2, most runs + 1): the runs' starts and labels
    sides: np.ndarray  # (updates, 2, n): D⁻¹ left, and right
    parts: int


class Krylov(Method):
    """Set-up is one pass over the matrix. Single precision halves the traffic; refinement restores the digits."""

    def __init__(
        self, operator: SparseOperator, *, patience: int, definite: bool, double: bool = False, serial: bool = False,
        pivots: np.ndarray | None = None,
    ) -> None:  # fmt: skip
        """`patience` is the iterations allowed for each tenfold drop of the residual. `pivots` replace ours."""
        shape = layout(operator)
        dtype = np.float64 if double or shape.leak < _LEAST_LEAK_FOR_SINGLE else np.float32
        self._operator, self._patience, self._dtype, self._serial = operator, patience, dtype, serial
        self.columns_at_once = max(lanes for lanes in cg.LANES if lanes == 1 or lanes * operator.size <= MOST_ELEMENTS)
        # Moving fill onto the pivots mends smooth errors, which exist only where the numbering is local. Without
        # symmetry, moving nearly all of it is unstable.
        relaxation = (max(0.8, 1 - 0.4 / shape.depth) if definite else 0.8) * max(0.0, 1 - 1.5 * shape.scatter)
        self._relaxation, self._pivots = relaxation, pivots
        self._reach = operator.size / shape.depth if shape.narrow < _LEAST_NEAR else 0  # of unforeseeable reads
        self._splittings: dict[bool, Splitting] = {}
        self._updates: list[RankOneUpdate] = []
        self._packed: dict[bool, _Updates] = {}

    def updated(self, operator: RankOneUpdate) -> "Krylov":
        other = copy.copy(self)
        other._updates, other._packed, other._splittings = unwrap(operator)[1], {}, {}
        if layout(operator).leak < _LEAST_LEAK_FOR_SINGLE:
            other._dtype = np.float64
        return other

    def _splitting(self, transpose: bool) -> Splitting:
        if transpose not in self._splittings:
            if transpose:  # the same pivots make the preconditioner's own transpose
                parts = split(self._operator.T, 0.0, self._dtype, self._serial, self._splitting(False).inverse_pivots)
            elif self._pivots is not None:
                parts = split(self._operator, 0.0, self._dtype, self._serial, 1 / self._pivots)
            else:
                parts = split(self._operator, self._relaxation, self._dtype, self._serial)
            self._splittings[transpose] = parts
        return self._splittings[transpose]

    def _pack_updates(self, transpose: bool) -> _Updates:
        if transpose not in self._packed:
            size, count, parts = self._operator.size, len(self._updates), 0
            runs = np.full((count, 2, max((len(each.runs.starts) for each in self._updates), default=0)), size)
            sides = np.empty((count, 2, size), self._dtype)
            for update, (starts, labels), (left, right) in zip(self._updates, runs, sides, strict=True):
                starts[: len(update.runs.starts)] = update.runs.starts
                labels[: len(update.runs.labels)] = update.runs.labels + parts
                first, right[:] = (update.right, update.left) if transpose else (update.left, update.right)
                np.multiply(first, self._splitting(transpose).inverse_pivots, out=left, casting="same_kind")
                parts += update.runs.parts
            self._packed[transpose] = _Updates(runs, sides, parts)
        return self._packed[transpose]

    def solve(self, b: np.ndarray, *, transpose: bool, rtol: np.ndarray) -> Correction:
        parts, (size, width) = self._splitting(transpose), b.shape
        if width == 2 and size > _CACHED_SIZE:  # two empty lanes would cost more than a second pass
            return self.solve_in_groups(b, transpose, rtol, 1)
        lanes = next(lanes for lanes in cg.LANES if lanes >= width)
        work = np.zeros((cg.VECTORS, parts.stride * lanes), self._dtype)
        # Bring the entries near one, the middle of single precision's range.
        unit = column_norms(b) * (abs(parts.inverse_pivots[0]) / math.sqrt(size))
        load, unload = _MOVERS[lanes]
        over_rows(load, size, b.size // 4, b, parts.inverse_pivots, 1 / unit, work[cg.R])

        scalars = np.zeros((cg.SCALARS, WIDTH))
        scalars[cg.GOAL, :width] = [self._goal(each) ** 2 for each in rtol.tolist()]
        board = np.zeros(cg.CLAIMS + cg.LINE * parts.blocks, np.int64)
        board[cg.PATIENCE], board[cg.FETCH] = self._patience, self._reach * lanes > _CACHED_SIZE
        shadow = np.concatenate([random_shadow(), np.zeros(parts.blocks * cg.SUMS * WIDTH)], dtype=self._dtype)
        sums, steps = np.zeros((parts.blocks, cg.SUMS * WIDTH)), np.zeros((cg.OMEGA + 1) * WIDTH, self._dtype)
        state: tuple[Any, ...] = (*parts[:4], size, parts.shift, parts.stages, lanes, work, shadow, board)
        state += (sums, scalars, steps)
        runs, sides, count = self._pack_updates(transpose)
        # The padding keeps two threads' sums off one cache line.
        state += (runs, sides, np.zeros((parts.blocks, count * lanes + cg.LINE)), np.zeros(count * lanes, self._dtype))
        threads = min(current_workers(), parts.blocks)
        with stage("iterating") as advance:
            while board[cg.PHASE] != cg.DONE:
                before = int(board[cg.ITERATION])
                board[cg.PAUSE_AT] = before + 1 + _ENTRIES_PER_CALL // (self._operator.body.nnz + 2 * b.size)
                board[cg.PAUSED] = 0
                run_all(lambda thread: cg.iterate(thread * parts.blocks // threads, *state), range(threads))
                advance(int(board[cg.ITERATION]) - before)
        x = np.empty_like(b)
        over_rows(unload, size, b.size // 4, work[cg.T], unit, x)
        return Correction(x, int(board[cg.ITERATION]), stalled=bool(board[cg.GAVE_UP]))

    def _goal(self, rtol: float) -> float:
        """The reduction to ask of this round: an equal share of what is left, within the precision's reach."""
        # The kernel sees the preconditioned residual, so aim a little lower.
        wanted = math.log(min(max(rtol, 1e-30), 1) * 0.4)
        reach = math.log(2e-5 if self._dtype is np.float32 else 1e-13)
        return math.exp(wanted / math.ceil(wanted / reach))


@cache
def random_shadow() -> np.ndarray:
    """A random shadow residual. The usual one, b itself, breaks down on a corridor with one reward.

    Its mean is not zero, so that it sees the smooth errors, which are the slow ones.
    """
    return 1 + np.random.default_rng(0).standard_normal(cg.TILE)


def _movers(lanes: int) -> tuple[Callable[..., None], Callable[..., None]]:
    """Between a block and a work vector. A loop of known length over the lanes is unrolled."""

    @kernel
    def load(start: int, stop: int, b: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
        for row in range(np.uint64(start), np.uint64(stop)):
            for lane in range(lanes):
                if lanes == 1 or lane < len(columns):
                    out[row * np.uint64(lanes) + np.uint64(lane)] = b[row, lane] * rows[row] * columns[lane]

    @kernel
    def unload(start: int, stop: int, solution: np.ndarray, columns: np.ndarray, x: np.ndarray) -> None:
        for row in range(np.uint64(start), np.uint64(stop)):
            for lane in range(lanes):
                if lanes == 1 or lane < len(columns):
                    x[row, lane] = solution[row * np.uint64(lanes) + np.uint64(lane)] * columns[lane]

    return load, unload


_MOVERS = {lanes: _movers(lanes) for lanes in cg.LANES}
