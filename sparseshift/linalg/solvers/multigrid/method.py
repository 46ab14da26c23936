"""BiCGSTAB in double precision, preconditioned by a multigrid cycle."""

import copy
from collections.abc import Callable

import numpy as np

from sparseshift.linalg.operators import Operator, RankOneUpdate, SparseOperator, column_norms
from sparseshift.linalg.solvers.krylov.bicgstab import TILE
from sparseshift.linalg.solvers.krylov.method import MOST_ELEMENTS, random_shadow
from sparseshift.linalg.solvers.krylov.splitting import split
from sparseshift.linalg.solvers.method import Correction, Method
from sparseshift.linalg.solvers.multigrid.coarsening import Coarsening
from sparseshift.linalg.solvers.multigrid.cycle import LANES, Cycle, Level
from sparseshift.linalg.solvers.structure import drift, is_dominant
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.memory import require_memory
from sparseshift.runtime.progress import stage
from sparseshift.runtime.simd import load, spread, store, zeros
from sparseshift.runtime.threads import over_rows

_COARSEST = 200
_RELAXATION = 0.3  # more would amplify rough errors, which no coarse level mends
# Steps that suit diffusion overshoot where the chain drifts, so the stretch halves at this share of one-way flow.
_MOST_STRETCH, _HALVING_DRIFT = 0.6, 0.22
_COST_RATIO = 0.85  # a level is visited twice if it then costs at most this share of the one above
_PATIENCE, _CAUTIOUS_PATIENCE = 20, 100  # iterations for a tenfold drop of the residual
_DEEPEST_DROP = 1e-11  # in one round; past it the updated residual drifts from the true one
_BYTES_PER_ENTRY = 50


class Multigrid(Method):
    """`coarsenings` is filled in, unless it already holds those of a similar matrix.

    A `cautious` cycle works in double precision and stretches no step.
    """

    def __init__(self, operator: SparseOperator, coarsenings: list[Coarsening], *, cautious: bool = False) -> None:
        needed = _BYTES_PER_ENTRY * (operator.body.nnz + 2 * operator.size)
        require_memory(needed, f"multigrid on {operator.size:,} unknowns", 'use solver="auto" or "krylov"')
        self._operator: Operator = operator
        self._cautious, self._dtype = cautious, np.float64 if cautious else np.float32
        self.columns_at_once = LANES[-1] if LANES[-1] * operator.size <= MOST_ELEMENTS else 1
        # Smooth errors are constant where the rows sum to about zero. If the columns do, coarsen the transpose.
        self._flipped = not is_dominant(operator) and is_dominant(operator.T)
        self._matrices, found = [operator.T if self._flipped else operator], list(coarsenings)
        while len(self._matrices) == 1 or self._matrices[-1].size > _COARSEST:
            if len(found) < len(self._matrices):
                found.append(Coarsening.of(self._matrices[-1]))
            self._matrices.append(found[len(self._matrices) - 1].lump(self._matrices[-1]))
        self._coarsenings = coarsenings[:] = found
        self._cycles: dict[bool, Cycle] = {}

    def updated(self, operator: RankOneUpdate) -> "Multigrid":
        """The cycle stays that of the base, which costs a few iterations for each part."""
        other = copy.copy(self)
        other._operator = operator
        return other

    def _cycle(self, transpose: bool) -> Cycle:
        if transpose not in self._cycles:
            levels, visits, allowed = [], 1, 0.0
            for matrix, coarsening in zip(self._matrices[:-1], self._coarsenings, strict=True):
                parts, cost = split(matrix, _RELAXATION, self._dtype, False), matrix.body.nnz + 2 * matrix.size
                if transpose:
                    parts = split(matrix.T, 0.0, self._dtype, False, parts.inverse_pivots)
                twice = 2 * visits * cost <= allowed
                visits, allowed = visits * (1 + twice), _COST_RATIO * (allowed or cost)
                stretch = 1.0
                if twice and not self._cautious:
                    stretch += _MOST_STRETCH / (1 + (drift(matrix) / _HALVING_DRIFT) ** 2)
                levels.append(Level(parts, coarsening, twice, stretch))
            coarsest = self._matrices[-1].toarray()
            self._cycles[transpose] = Cycle(levels, coarsest.T if transpose else coarsest, transpose)
        return self._cycles[transpose]

    def solve(self, b: np.ndarray, *, transpose: bool, rtol: np.ndarray) -> Correction:
        size, width = b.shape
        if width == 2:  # two empty lanes would cost more than a second pass
            return self.solve_in_groups(b, transpose, rtol, 1)
        lanes, unit = next(lanes for lanes in LANES if lanes >= width), column_norms(b)
        residual, goal = np.zeros((size, lanes)), np.ones(lanes)
        np.divide(b, unit, out=residual[:, :width])
        goal[:width] = np.maximum(0.9 * rtol, _DEEPEST_DROP) ** 2
        operator = self._operator.T if transpose else self._operator
        cycle = self._cycle(transpose != self._flipped).start(lanes)
        found = _bicgstab(operator, cycle, residual, goal, _CAUTIOUS_PATIENCE if self._cautious else _PATIENCE)
        return found._replace(x=found.x[:, :width] * unit)


def _bicgstab(
    operator: Operator, precondition: Callable[[np.ndarray, np.ndarray], None], r: np.ndarray, goal: np.ndarray,
    patience: int,
) -> Correction:  # fmt: skip
    """Bring each column of the residual `r` to its goal for the squared norm."""
    size, lanes = r.shape
    x, z, p, shadow = np.zeros_like(r), np.empty_like(r), r.copy(), random_shadow()
    measure, advance, turn = _VECTOR_KERNELS[lanes]

    def summed(function: Callable[..., None], *arguments: np.ndarray) -> np.ndarray:
        def piece(start: int, stop: int) -> np.ndarray:
            function(start, stop, *arguments, shadow, sums := np.zeros((3, lanes)))
            return sums

        return np.sum(over_rows(piece, size, r.size // 2), axis=0)

    rho, mark, _ = summed(measure, r, r)
    active, marked_at, iteration, stalled = mark > goal, np.zeros(lanes), 0, False

    def step(length: np.ndarray, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        active[~np.isfinite(length) | (length == 0)] = False  # a breakdown: the caller starts another round
        rho, norm, _ = summed(advance, np.where(active, length, 0.0), z, image, x, r)
        active[~(norm > goal)] = False
        return rho, norm

    with stage("multigrid") as count:
        while active.any():
            iteration += 1
            count(1)
            precondition(p, z)
            v = operator @ z
            alpha = rho / summed(measure, v, r)[0]
            step(alpha, v)
            if not active.any():
                break
            precondition(r, z)
            t = operator @ z
            _, square, overlap = summed(measure, t, r)
            omega, previous = overlap / square, rho
            rho, norm = step(omega, t)
            mark, marked_at = np.where(norm < 0.01 * mark, (norm, np.full(lanes, iteration)), (mark, marked_at))
            stuck = active & (iteration - marked_at > patience)
            stalled, active = stalled or bool(stuck.any()), active & ~stuck
            factors = np.where(active, (rho / previous * alpha / omega, omega), 0.0)
            over_rows(turn, size, r.size // 2, factors, r, v, p)
    return Correction(x, iteration, stalled)


def _vector_kernels(lanes: int) -> tuple[Callable[..., None], ...]:
    @kernel
    def measure(start: int, stop: int, v: np.ndarray, r: np.ndarray, shadow: np.ndarray, sums: np.ndarray) -> None:
        """The inner products of `v` with the shadow residual, itself and `r`."""
        with_shadow = square = overlap = zeros(v, lanes)
        for row in range(start, stop):
            value = load(v, row * lanes, lanes)
            with_shadow = with_shadow + spread(shadow, row & (TILE - 1), lanes, lanes) * value
            square, overlap = square + value * value, overlap + value * load(r, row * lanes, lanes)
        store(sums, 0, with_shadow)
        store(sums, lanes, square)
        store(sums, 2 * lanes, overlap)

    @kernel
    def advance(
        start: int, stop: int, lengths: np.ndarray, z: np.ndarray, image: np.ndarray, x: np.ndarray, r: np.ndarray,
        shadow: np.ndarray, sums: np.ndarray,
    ) -> None:  # fmt: skip
        """Step along `z`, and measure the new residual against the shadow and itself."""
        length = load(lengths, 0, lanes)
        with_shadow = square = zeros(r, lanes)
        for row in range(start, stop):
            at = row * lanes
            value = load(r, at, lanes) - length * load(image, at, lanes)
            store(x, at, load(x, at, lanes) + length * load(z, at, lanes))
            store(r, at, value)
            with_shadow = with_shadow + spread(shadow, row & (TILE - 1), lanes, lanes) * value
            square = square + value * value
        store(sums, 0, with_shadow)
        store(sums, lanes, square)

    @kernel
    def turn(start: int, stop: int, factors: np.ndarray, r: np.ndarray, v: np.ndarray, p: np.ndarray) -> None:
        beta, omega = load(factors, 0, lanes), load(factors, lanes, lanes)
        for at in range(start * lanes, stop * lanes, lanes):
            store(p, at, load(r, at, lanes) + beta * (load(p, at, lanes) - omega * load(v, at, lanes)))

    return measure, advance, turn


_VECTOR_KERNELS = {lanes: _vector_kernels(lanes) for lanes in LANES}
