"""Where the states lie: the user's positions as cells of a lattice."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from sparseshift.counts.columns import is_table, table_columns
from sparseshift.counts.grid import MOST_CELLS, Grid
from sparseshift.counts.labels import MISSING, encode
from sparseshift.errors import TooLargeError, name_some
from sparseshift.inputs import real_array
from sparseshift.runtime.caching import cached_property
from sparseshift.runtime.jit import kernel

MOST_AXES = 12
_TABLE_PER_KEY = 8  # up to this many cells for each key, a table of the whole box is quicker than a search


class CellIndex(NamedTuple):
    """Numbers the cells that hold something, in the order of their keys. A key is a cell's place in its box."""

    keys: np.ndarray
    table: np.ndarray  # each key's number, or -1; empty if the box is mostly empty

    @classmethod
    def of(cls, keys: np.ndarray, size: int) -> "CellIndex":
        if size > _TABLE_PER_KEY * len(keys):
            return cls(np.unique(keys), np.empty(0, np.int32))
        filled, table = np.zeros(size, bool), np.full(size, -1, np.int32)
        filled[keys] = True
        distinct = np.flatnonzero(filled)
        table[distinct] = np.arange(len(distinct), dtype=np.int32)
        return cls(distinct, table)

    def numbers(self, keys: np.ndarray) -> np.ndarray:
        """Of keys that are all there."""
        return self.table[keys] if len(self.table) else np.searchsorted(self.keys, keys).astype(np.int32)


@kernel
def find_cell(keys: np.ndarray, table: np.ndarray, key: int) -> int:
    """A key's number in a `CellIndex`, or -1 for an empty cell."""
    if len(table):
        return table[np.uint64(key)]
    low, length = 0, len(keys)
    while length > 1:
        half = length >> 1
        low += half * (keys[np.uint64(low + half)] <= key)
        length -= half
    return low if keys[low] == key else -1


@dataclass(frozen=True, eq=False)
class Lattice:
    """
    Attributes
    ----------
    cells : (d, n) ndarray of int32
        Each state's place along each axis. States may share a cell.
    sides, periodic, categorical : (d,) ndarray
    scattered : bool
        Whether the positions fell on no lattice of their own, so that these cells are only a first, fine choice.
    """

    cells: np.ndarray
    sides: np.ndarray
    periodic: np.ndarray
    categorical: np.ndarray
    scattered: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.sides.tolist())

    @cached_property
    def keys(self) -> np.ndarray:
        """(n,) Each state's cell, numbered in C order."""
        keys = np.zeros(self.cells.shape[1], np.int64)
        for places, side in zip(self.cells, self.sides, strict=True):
            keys *= side
            keys += places
        return keys

    def displacements(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """(d, m) From each source to its target, the short way round a periodic axis."""
        steps, sides = self.cells[:, targets] - self.cells[:, sources].astype(np.int64), self.sides[:, None]
        return np.where(self.periodic[:, None], (steps + sides // 2) % sides - sides // 2, steps)

    def coarser(self, halvings: np.ndarray) -> Self:
        """With each axis's cells doubled in width so many times."""
        if not halvings.any():
            return self
        cells = self.cells >> halvings[:, None].astype(np.int32)
        return replace(self, cells=cells, sides=((self.sides - 1) >> halvings) + 1)


def read_positions(positions: Any, states: np.ndarray) -> Lattice | None:
    """From the argument ``positions=``, for states with these labels."""
    if positions is None or positions is False:
        return None
    if isinstance(positions, Grid):
        cells = np.ascontiguousarray(positions.cells(states).T, np.int32)
        return Lattice(cells, positions.bins, positions.periodic, positions.categorical)
    columns = _label_columns(states) if positions is True else _given_columns(positions, len(states))
    if len(columns) > MOST_AXES:
        raise TooLargeError(
            f"positions has {len(columns):,} axes, and the limit is {MOST_AXES}; keep those that matter"
        )
    places, kinds = zip(*(_places(column, axis, len(columns)) for axis, column in enumerate(columns)), strict=True)
    cells, categorical = np.array(places, np.int32), np.equal(kinds, "category")
    if categorical.all():
        raise ValueError("positions has no axis of numbers, so no state is nearer than another; leave it out")
    lattice = Lattice(
        cells, cells.max(axis=1) + np.int64(1), np.zeros(len(cells), bool), categorical, "scattered" in kinds
    )
    if lattice.size > MOST_CELLS:
        raise TooLargeError("positions has too many categories; keep the axes that matter")
    return lattice


def _label_columns(states: np.ndarray) -> list[np.ndarray]:
    labels = states.tolist() if states.dtype == object else []
    if all(isinstance(label, Real) for label in labels):
        return [states]
    width = len(labels[0]) if isinstance(labels[0], tuple) else -1
    if odd := [label for label in labels if not isinstance(label, tuple) or len(label) != width]:
        raise ValueError(
            f"positions=True needs labels that are all numbers or all tuples of one length, not {name_some(odd, 3)}; "
            "pass an array with one row a state"
        )
    return [np.array(column, object) for column in zip(*labels, strict=True)]


def _given_columns(positions: Any, size: int) -> list[np.ndarray]:
    if is_table(positions):
        shape, columns = positions.shape, [np.asarray(column) for column in table_columns(positions)]
    else:
        array = np.asarray(positions, object if isinstance(positions, list) else None)
        shape, columns = array.shape, list(array.T) if array.ndim == 2 else [array]
    if len(shape) not in (1, 2) or shape[0] != size or not columns:
        raise ValueError(
            f"positions must be a Grid, True, or an array of shape ({size}, d), one row a state in the order of "
            f".states; got shape {shape}"
        )
    return columns


def _places(column: np.ndarray, axis: int, axes: int) -> tuple[np.ndarray, str]:
    """An axis's coordinates as whole numbers from 0, and its kind."""
    if column.dtype.kind in "US" or (column.dtype == object and any(isinstance(each, str) for each in column)):
        codes = encode([column], "positions")[1][0]
        if (codes == MISSING).any():
            raise ValueError(f"positions is missing at state {np.argmax(codes == MISSING)}, column {axis}; fill it in")
        return codes, "category"
    if column.dtype.kind in "iu" and int(column.max()) - int(least := column.min()) < len(column):
        places = (column - least).astype(np.intp)
        if np.bincount(places).all():  # the usual case, which needs no sort
            return places, "lattice"
    numbers = real_array(column, f"column {axis} of positions", item="state")
    numbers -= numbers.min()
    levels = np.unique(numbers)
    levels = levels[np.append(True, np.diff(levels) > 1e-6 * levels[-1] / len(levels))]  # rounding splits no level
    if len(levels) == 1:
        return np.zeros(len(column), int), "lattice"
    finest = min(int(MOST_CELLS ** (1 / axes)) // 2, 2**30)
    steps = levels / np.diff(levels).min()
    if steps[-1] < finest and np.abs(steps - np.rint(steps)).max() < 0.05:
        return np.rint(numbers * (np.rint(steps[-1]) / levels[-1])), "lattice"
    if len(levels) <= finest and (axes == 1 or 2 * len(levels) <= len(column)):  # unevenly spaced lines
        return np.searchsorted(levels, numbers, "right") - 1, "lattice"
    return np.rint(numbers * ((finest - 1) / levels[-1])), "scattered"
