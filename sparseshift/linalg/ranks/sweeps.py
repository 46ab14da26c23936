"""PETSc's Krylov iteration, with the package's own sweeps as each rank's preconditioner.

As in `Krylov`, D⁻¹A = K - L - U + E, and PETSc iterates on (I - L)⁻¹ D⁻¹A (I - U)⁻¹. Its product with p is t + w, for
t = (I - U)⁻¹p and w = (I - L)⁻¹(p + (K - 2 + E)t), which is one pass over the matrix.

All ranks sweep the first half of their rows, exchange a halo, and sweep the second. So an entry that joins one rank's
first half to another's second, as at every cut through a grid, belongs to L or U, and costs no iterations. E holds the
entries between like halves of two ranks, and the rank-one updates.
"""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparseshift.linalg.operators import SparseOperator
from sparseshift.linalg.parts import gather, scatter
from sparseshift.linalg.petsc import Ksp, shell
from sparseshift.linalg.ranks.operators import SplitOperator
from sparseshift.linalg.solvers.krylov.bicgstab import TILE, T, W, _sweep_one
from sparseshift.linalg.solvers.krylov.splitting import LOWER, UPPER, split
from sparseshift.linalg.solvers.method import Correction, Method
from sparseshift.linalg.solvers.structure import layout
from sparseshift.runtime.atomics import FLUSH_DENORMALS, change_float_mode
from sparseshift.runtime.jit import kernel

_THIN_BORDER = 0.05  # as a share of a rank's entries


class Sweeps(Method):
    """The sweeps run in `dtype`, and PETSc's vectors in double precision. Past its `budget` of iterations it stalls."""

    columns_at_once = 1

    def __init__(
        self, operator: SplitOperator, dtype: type, defaults: dict[str, Any], patience: int, budget: float = math.inf
    ) -> None:
        self._budget = budget
        self._operator, self._dtype, self._settings = operator, dtype, ({"pc_type": "none"} | defaults, patience)
        self._products = {False: Product(operator, dtype)}
        self._solvers: dict[bool, Ksp] = {}

    def solve(self, b: np.ndarray, *, transpose: bool, rtol: np.ndarray) -> Correction:
        ownership = self._operator.ownership
        ranks, sizes = ownership.ranks, (ownership.owned, ownership.total)
        if transpose not in self._products:  # the same pivots make the preconditioner's own transpose
            self._products[True] = Product(
                self._operator.T,
                self._dtype,
                self._products[False].pivots,
            )
        product = self._products[transpose]
        # Bring the entries near one, the middle of single precision's range.
        unit = ranks.reduce(max(b.max(initial=0.0), -b.min(initial=0.0)), "MAX")
        given = product.start(b, 1 / unit)
        ranks.meet("iterating")
        if transpose not in self._solvers:
            matrix = shell(ranks.petsc, ranks.comm, sizes, product)
            self._solvers[transpose] = Ksp(ranks.petsc, matrix, matrix, *self._settings)
        x, iterations, stalled = self._solvers[transpose].solve(given, self._goal(float(rtol[0])))
        product.finish(x, unit)
        self._budget -= iterations
        return Correction(x[:, None], iterations, stalled or self._budget < 0)

    def rest(self) -> None:
        """Free PETSc's work vectors, which take as much room as the sweeps themselves. Collective."""
        while self._solvers:
            self._solvers.popitem()[1].free()

    def _goal(self, rtol: float) -> float:
        wanted = math.log(min(max(rtol, 1e-30), 0.1) * 0.4)
        reach = math.log(2e-5 if self._dtype is np.float32 else 1e-13)
        return math.exp(wanted / math.ceil(wanted / reach))


class Product:
    """The preconditioned matrix. Calling it is collective, and allocates nothing of the size of the matrix."""

    def __init__(self, operator: SplitOperator, dtype: type, pivots: np.ndarray | None = None) -> None:
        self._updates, self._size = operator.updates, operator.size
        block, (rows, ghosts, entries) = _cut(operator.sparse)
        relaxation = 0.8 * max(0.0, 1 - 1.5 * layout(block).scatter) if pivots is None else 0.0
        given = None if pivots is None else np.pad(pivots.astype(np.float64), (0, block.size - self._size))
        parts, width = split(block, relaxation, dtype, True, given), block.size
        del block, given
        self.pivots: np.ndarray = parts.inverse_pivots[: self._size].astype(dtype, copy=False)
        self._streams, self._starts = (parts.links, parts.weights, parts.bands), parts.starts[:, 0].tolist()
        self._work: np.ndarray = np.zeros((2, parts.stride), dtype)
        ghost_rows = self._size, width, self._starts[UPPER], W, *self._streams, self._work, False
        self._starts[UPPER] = _sweep_one(False, *ghost_rows)  # the backward stream starts with them
        self._sides: list[np.ndarray] = [
            np.array([each.left * self.pivots, each.right], dtype) for each in operator.updates
        ]
        self._middle = self._size // (2 * TILE) * TILE
        self._link_ranks(operator, rows, ghosts, entries * operator.sparse.scale[rows] * self.pivots[rows])

    def _link_ranks(self, operator: SplitOperator, rows: np.ndarray, ghosts: np.ndarray, entries: np.ndarray) -> None:
        """Sort the entries at ghosts into L, U and E, and point each to its place among the copies."""
        late = operator.halo.fetch(np.repeat([False, True], [self._middle, self._size - self._middle]))
        in_upper, in_lower = late[ghosts] & (rows < self._middle), ~late[ghosts] & (rows >= self._middle)
        places, self._halos, ends = np.empty(len(rows), np.uint32), [], [0]
        for needing in (late[ghosts], ~late[ghosts] & ~in_lower, in_lower):  # t of either half, and w of the first
            used = np.bincount(ghosts[needing], minlength=len(late)) > 0
            places[needing] = ends[-1] + (np.cumsum(used) - 1)[ghosts[needing]]
            ends.append(ends[-1] + int(np.count_nonzero(used)))
            self._halos.append(operator.ownership.halo(operator.ghosts[used]))
        self._copies = np.zeros(ends[-1], self._work.dtype)
        self._received = np.split(self._copies, ends[1:-1])
        entries = np.where(in_upper | in_lower, -entries, entries).astype(self._work.dtype)
        self._upper, self._lower = ((rows[side], places[side], entries[side]) for side in (in_upper, ~in_upper))

    def start(self, b: np.ndarray, factor: float) -> np.ndarray:
        """The right-hand side of the iteration, (I - L)⁻¹D⁻¹b, times a factor."""
        given = b.ravel() * self.pivots
        given *= factor
        self._work[T] = self._copies[:] = 0
        self._sweep_forward(_frozen(given), False, given)
        return given

    def finish(self, y: np.ndarray, factor: float) -> None:
        """Turn the solution of the iteration into (I - U)⁻¹y times a factor, in place."""
        self._sweep_backward(_frozen(y))
        np.multiply(self._work[T, : self._size], np.float64(factor), out=y)

    def __call__(self, p: np.ndarray, out: np.ndarray) -> None:
        work, size = self._work, self._size
        self._sweep_backward(p)
        self._halos[1].fill(work[T], self._received[1])
        if self._updates:
            work[W] = 0
        for update, (left, right) in zip(self._updates, self._sides, strict=True):
            sums = np.zeros(update.runs.parts)
            gather(0, size, *update.runs[:2], right, work[T], 1, np.empty(4, work.dtype), sums)
            scatter(0, size, *update.runs[:2], left, update.total(sums).astype(work.dtype), 1, work[W])
        self._sweep_forward(p, bool(self._updates), out)

    def _sweep_backward(self, p: np.ndarray) -> None:
        arrays = p, *self._streams, *self._upper, self._copies, self._work
        position = _backward(self._middle, self._size, self._starts[UPPER], *arrays)
        self._halos[0].fill(self._work[T], self._received[0])
        _backward(0, self._middle, position, *arrays)

    def _sweep_forward(self, p: np.ndarray, updated: bool, out: np.ndarray) -> None:
        arrays = p, *self._streams, *self._lower, self._copies, self._work, updated, out
        position = _forward(0, self._middle, self._starts[LOWER], *arrays)
        self._halos[2].fill(self._work[W], self._received[2])
        _forward(self._middle, self._size, position, *arrays)


def _frozen(x: np.ndarray) -> np.ndarray:
    """PETSc's inputs are read-only, and a kernel would compile again for a writable one."""
    view = x.view()
    view.flags.writeable = False
    return view


def _cut(sparse: SparseOperator) -> tuple[SparseOperator, tuple[np.ndarray, ...]]:
    """A square matrix that begins with the diagonal block, and the rows, ghosts and entries of the rest."""
    body, size = sparse.body, sparse.size
    crossing = np.flatnonzero(body.indices >= size).astype(np.int32) if body.shape[1] > size else np.zeros(0, np.int32)
    rows = np.searchsorted(body.indptr, crossing, side="right") - 1
    border = rows.astype(np.uint32), body.indices[crossing] - size, body.data[crossing]
    if len(crossing) > _THIN_BORDER * body.nnz:
        body = body[:, :size]
    # A thin border is cheaper to sweep than to copy out: each ghost gets a row of the identity, and the value 0.
    width, scale = max(body.shape[1], 1), sparse.scale
    if width > size:
        pointers, scale = np.pad(body.indptr, (0, width - size), mode="edge"), np.pad(scale, (0, width - size))
        body = sp.csr_array((body.data, body.indices, pointers), shape=(width, width))
    return SparseOperator(body, scale, sparse.identity), border


@kernel
def _backward(
    begin: int, end: int, position: Any, p: np.ndarray, links: np.ndarray, weights: np.ndarray, bands: np.ndarray,
    rows: np.ndarray, places: np.ndarray, entries: np.ndarray, copies: np.ndarray, work: np.ndarray,
) -> np.int64:  # fmt: skip
    """Put some rows of (I - U)⁻¹p in T, and return the stream's next position."""
    mode, k = change_float_mode(-1, FLUSH_DENORMALS), len(rows) - 1
    for first in range((end - 1) // TILE * TILE, begin - 1, -TILE):
        last = min(first + TILE, end)
        for row in range(np.uint64(first), np.uint64(last)):
            work[T, row] = p[row]
        while k >= 0 and rows[np.uint64(k)] >= first:
            work[T, rows[np.uint64(k)]] += entries[np.uint64(k)] * copies[places[np.uint64(k)]]
            k -= 1
        position = _sweep_one(False, first, last, position, W, links, weights, bands, work, last < len(p))
    change_float_mode(0, mode)
    return position


@kernel
def _forward(
    begin: int, end: int, position: Any, p: np.ndarray, links: np.ndarray, weights: np.ndarray, bands: np.ndarray,
    rows: np.ndarray, places: np.ndarray, entries: np.ndarray, copies: np.ndarray, work: np.ndarray, updated: bool,
    out: np.ndarray,
) -> np.int64:  # fmt: skip
    """Complete some rows of the product that `_backward` began. If `updated`, W holds the updates' share of Et."""
    mode, k = change_float_mode(-1, FLUSH_DENORMALS), np.uint64(np.searchsorted(rows, begin))
    for first in range(begin, end, TILE):
        last = min(first + TILE, end)
        for row in range(np.uint64(first), np.uint64(last)):
            work[W, row] = p[row] + work[W, row] if updated else p[row]
        while k < len(rows) and rows[k] < last:
            work[W, rows[k]] += entries[k] * copies[places[k]]
            k += np.uint64(1)
        position = _sweep_one(True, first, last, position, W, links, weights, bands, work, first > 0)
        for row in range(np.uint64(first), np.uint64(last)):
            out[row] = work[W, row] + work[T, row]
    change_float_mode(0, mode)
    return position
