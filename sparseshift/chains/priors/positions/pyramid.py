"""Ever coarser lattices over the states, to smooth at any bandwidth in linear time and memory.

Each level halves every axis, one axis at a time, and holds only the cells that have a state in them. So holes and
thinly filled boxes of many dimensions cost nothing.
"""

from typing import NamedTuple

import numpy as np

from sparseshift.chains.lattice import CellIndex, Lattice, find_cell
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.threads import over_rows


class _Halving(NamedTuple):
    """Linear interpolation along one axis: a cell's value is near + lean × (far - near), of two coarser cells."""

    near: np.ndarray
    far: np.ndarray
    lean: np.ndarray  # 1/4 toward the neighbour on its own side, or else -1/4 away from the other
    size: int  # of the coarser lattice


class Pyramid:
    """Level 0 is the states, and level l has cells 2^l wide. Fields are float32, one row a cell."""

    def __init__(self, lattice: Lattice) -> None:
        self.states = len(lattice.keys)
        self._halvings: list[_Halving] = []
        self._ends = [0]  # the halvings done at each level
        keys, sides = lattice.keys, lattice.sides.copy()
        while len(axes := np.flatnonzero((sides > 1) & ~lattice.categorical)):
            for axis in axes.tolist():
                halving, keys = _halved(keys, sides, axis, lattice.periodic[axis])
                sides[axis] = (sides[axis] + 1) // 2
                self._halvings.append(halving)
            self._ends.append(len(self._halvings))
        self._scratch: dict[tuple[int, int], np.ndarray] = {}

    @property
    def levels(self) -> int:
        return len(self._ends) - 1

    def gather(self, field: np.ndarray, level: int, start: int = 0) -> np.ndarray:
        """Share each row of a field at level `start` among the cells of `level` around it. Totals are kept."""
        flat, steps = field.reshape(len(field), -1), range(self._ends[start], self._ends[level])
        for step in steps:
            sums = self._buffer(step, flat.shape[1])
            sums.fill(0)
            _gather(*self._halvings[step][:3], flat, sums)
            flat = sums
        return flat.reshape(-1, *field.shape[1:]).copy()

    def spread(self, field: np.ndarray, level: int, onto: np.ndarray, stop: int = 0, add: bool = True) -> None:
        """Interpolate a field of `level`, and `add` it or copy it `onto` one of level `stop`."""
        flat = field.reshape(len(field), -1)
        for step in reversed(range(self._ends[stop], self._ends[level])):
            last = step == self._ends[stop]
            finer = onto.reshape(len(onto), -1) if last else self._buffer(step - 1, flat.shape[1])
            over_rows(_spread, len(finer), finer.size, *self._halvings[step][:3], flat, add and last, finer)
            flat = finer

    def nearest(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The (n, k) `values`, but where their `weights` are 0, the mean over the smallest cell around that has any."""
        means, masses = [values], [weights]
        for near, *_, size in self._halvings:
            if masses[-1].all():
                break
            total, mass = (
                np.column_stack([np.bincount(near, column, size) for column in each.T])
                for each in (means[-1] * masses[-1], masses[-1])
            )
            means.append(total / np.where(mass > 0, mass, 1))
            masses.append(mass)
        overall = (means[-1] * masses[-1]).sum(axis=0) / np.maximum(masses[-1].sum(axis=0), 1e-300)
        filled = np.where(masses[-1] > 0, means[-1], overall)
        for step in reversed(range(len(means) - 1)):
            filled = np.where(masses[step] > 0, means[step], filled[self._halvings[step].near])
        return filled

    def release(self) -> None:
        """Free the scratch arrays, which are kept between calls because fresh memory is slow to touch."""
        self._scratch.clear()

    def _buffer(self, step: int, width: int) -> np.ndarray:
        if (step, width) not in self._scratch:
            self._scratch[step, width] = np.empty((self._halvings[step].size, width), np.float32)
        return self._scratch[step, width]


def _halved(keys: np.ndarray, sides: np.ndarray, axis: int, periodic: bool) -> tuple[_Halving, np.ndarray]:
    size, side, stride = len(keys), int(sides[axis]), int(sides[axis + 1 :].prod())
    parents, places = np.empty(size, np.int64), np.empty(size, np.int32)
    over_rows(_find_parents, size, 4 * size, keys, side, stride, parents, places)
    index = CellIndex.of(parents, int(sides.prod()) // side * ((side + 1) // 2))
    halving = _Halving(
        np.empty(size, np.uint32), np.empty(size, np.uint32), np.empty(size, np.float32), len(index.keys)
    )
    over_rows(_link, size, 4 * size, parents, places, (side + 1) // 2, stride, bool(periodic), *index, *halving[:3])
    return halving, index.keys


@kernel
def _find_parents(
    start: int, stop: int, keys: np.ndarray, side: int, stride: int, parents: np.ndarray, places: np.ndarray
) -> None:
    for cell in range(start, stop):
        line = np.int64(np.uint64(keys[cell]) // np.uint64(stride))
        before = np.int64(np.uint64(line) // np.uint64(side))
        places[cell] = place = line - before * side
        parents[cell] = keys[cell] + (before * ((side + 1) // 2) + (place >> 1) - line) * stride


@kernel
def _link(
    start: int, stop: int, parents: np.ndarray, places: np.ndarray, side: int, stride: int, periodic: bool,
    keys: np.ndarray, table: np.ndarray, near: np.ndarray, far: np.ndarray, lean: np.ndarray,
) -> None:  # fmt: skip
    for cell in range(start, stop):
        near[cell] = far[cell] = find_cell(keys, table, parents[cell])
        place, toward = places[cell] >> 1, 2 * (places[cell] & 1) - 1
        lean[cell] = 0
        for sign in (1, -1):
            beside = place + sign * toward
            if periodic:
                beside += side * (np.int64(beside < 0) - np.int64(beside >= side))
            other = find_cell(keys, table, parents[cell] + (beside - place) * stride) if 0 <= beside < side else -1
            if other >= 0:
                far[cell], lean[cell] = other, 0.25 * sign
                break


@kernel
def _gather(near: np.ndarray, far: np.ndarray, lean: np.ndarray, field: np.ndarray, sums: np.ndarray) -> None:
    for cell in range(len(field)):
        share = max(lean[cell], np.float32(0))  # negative weights could leave a cell with negative samples
        for column in range(field.shape[1]):
            sums[near[cell], column] += (np.float32(1) - share) * field[cell, column]
        for column in range(field.shape[1]):
            sums[far[cell], column] += share * field[cell, column]


@kernel
def _spread(
    start: int, stop: int, near: np.ndarray, far: np.ndarray, lean: np.ndarray, field: np.ndarray, add: bool,
    finer: np.ndarray,
) -> None:  # fmt: skip
    for cell in range(np.uint64(start), np.uint64(stop)):
        own, other, share = near[cell], far[cell], lean[cell]
        for column in range(field.shape[1]):
            value = field[own, column] + share * (field[other, column] - field[own, column])
            finer[cell, column] = finer[cell, column] + value if add else value
