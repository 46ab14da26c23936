"""Continuous observations to the numbered cells of a regular grid."""

import math
from typing import Any

import numpy as np

from sparseshift.errors import TooLargeError, name_some
from sparseshift.inputs import real_array
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.threads import over_rows

MOST_CELLS = 2**62
MOST_BINS = 2**31 - 1
MOST_LISTED_CELLS = 2**28
# A Gymnasium space marks an unbounded axis by infinity, or by the largest float32.
_UNBOUNDED = float(np.finfo(np.float32).max)


class Grid:
    """Equal bins along each axis of a box. Calling it turns observations into states; `positions=` accepts it.

    A bin holds its lower edge. An observation outside the box falls in the nearest bin, or wraps round a periodic axis.
    Cells are numbered as the entries of a C-ordered array of shape `bins`.

    Parameters
    ----------
    low, high : float or (d,) array_like
        The corners of the box.
    bins : int or (d,) array_like of int
    periodic : bool or (d,) array_like of bool
        The axes, such as angles, along which `high` is the same place as `low`.
    categorical : bool or (d,) array_like of bool
        The axes, such as a gear or a mode, whose bins are kinds of state and no nearer to one than to another.

    Examples
    --------
    >>> grid = Grid(low=[0, -1], high=[1, 1], bins=[10, 4])
    >>> grid([[0.05, -0.9], [0.97, 0.2], [3.0, 0.2]]).tolist(), grid.size
    ([0, 38, 38], 40)
    >>> grid.positions[38].round(2).tolist()
    [0.95, 0.25]
    """

    def __init__(self, low: Any, high: Any, bins: Any, periodic: Any = False, *, categorical: Any = False) -> None:
        given = {"low": low, "high": high, "bins": bins, "periodic": periodic, "categorical": categorical}
        shapes = {name: np.shape(value) for name, value in given.items()}
        axes = set(shapes.values()) - {()} or {(1,)}
        shape = axes.pop()
        if axes or len(shape) != 1 or shape == (0,):
            raise ValueError(f"each argument of Grid must be one value, or one for each axis; got the shapes {shapes}")
        self.low, self.high = (_bounds(np.broadcast_to(given[name], shape), name) for name in ("low", "high"))
        self.bins = _bins(np.broadcast_to(bins, shape))
        self.periodic = _flags(np.broadcast_to(periodic, shape), "periodic")
        self.categorical = _flags(np.broadcast_to(categorical, shape), "categorical")
        for axis in np.flatnonzero(self.high <= self.low):
            raise ValueError(f"high must be above low, but axis {axis} runs from {self.low[axis]} to {self.high[axis]}")
        if self.size > MOST_CELLS:
            raise TooLargeError(f"bins gives {self.size:,} cells, and the limit is {MOST_CELLS:,}; use fewer bins")

    @property
    def size(self) -> int:
        """The number of cells."""
        return math.prod(self.bins.tolist())

    @property
    def positions(self) -> np.ndarray:
        """(size, d) The centre of every cell."""
        if self.size > MOST_LISTED_CELLS:
            raise TooLargeError(
                f"the grid has {self.size:,} cells, and positions lists at most {MOST_LISTED_CELLS:,}; "
                "use centres(states), or pass the grid itself as positions="
            )
        return self.centres(np.arange(self.size))

    def cells(self, states: Any) -> np.ndarray:
        """(..., d) The bin of each state along each axis."""
        numbers = np.asarray(states)
        wrong = numbers[(numbers < 0) | (numbers >= self.size)] if numbers.dtype.kind in "iu" else numbers.ravel()
        if wrong.size:
            raise ValueError(
                f"the states of this grid are the integers 0 to {self.size - 1:,}, not {name_some(wrong, 3)}; "
                "get them by calling the same grid on the observations"
            )
        return np.stack(np.unravel_index(numbers.astype(np.int64, copy=False), self.bins), axis=-1)

    def centres(self, states: Any) -> np.ndarray:
        """(..., d) The centre of each state's cell."""
        return self.low + (self.cells(states) + 0.5) * ((self.high - self.low) / self.bins)

    def __call__(self, observations: Any) -> Any:
        """The state of each observation: an int for one of shape (d,), and an int64 array for shape (..., d).

        On a grid of one axis, a flat array is a list of observations.
        """
        points, axes = observations, len(self.bins)
        if type(points) is not np.ndarray or points.dtype != np.float64 or not np.isfinite(points).all():
            points = real_array(observations, "observations")
        if points.shape == (0,) or (axes == 1 and (points.ndim < 2 or points.shape[-1] != 1)):
            points = points.reshape(*points.shape, axes)
        if points.shape[-1:] != (axes,):
            raise ValueError(f"observations must have shape ({axes},) or (n, {axes}) on this grid; got {points.shape}")
        flat = np.ascontiguousarray(points).reshape(-1, axes)
        states = np.empty(len(flat), np.int64)
        over_rows(_bin_rows, len(flat), flat.size, flat, self.low, self.high, self.bins, self.periodic, states)
        return int(states[0]) if points.ndim == 1 else states.reshape(points.shape[:-1])

    def __repr__(self) -> str:
        shown = ["low", "high", "bins", *(name for name in ("periodic", "categorical") if getattr(self, name).any())]
        return f"Grid({', '.join(f'{name}={getattr(self, name).tolist()}' for name in shown)})"


def _bounds(given: np.ndarray, name: str) -> np.ndarray:
    if given.dtype.kind == "f":
        for axis in np.flatnonzero(np.abs(given) >= _UNBOUNDED):
            raise ValueError(
                f"{name} leaves axis {axis} unbounded; give a bound that holds most observations, "
                "and the rest will fall in the outermost bin"
            )
    return real_array(given, name, item="axis")


def _bins(given: np.ndarray) -> np.ndarray:
    bins = real_array(given, "bins", item="axis")
    if ((bins < 1) | (bins > MOST_BINS) | (bins % 1 != 0)).any():
        raise ValueError(f"bins must be whole numbers from 1 to {MOST_BINS:,}; got {given.tolist()}")
    return bins.astype(np.int64)


def _flags(given: np.ndarray, name: str) -> np.ndarray:
    if given.dtype != bool:  # [0] could as well mean the first axis
        raise TypeError(f"{name} must be True or False, or one of them for each axis; got {given.tolist()}")
    return given.copy()


@kernel
def _bin_rows(
    start: int,
    stop: int,
    points: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    bins: np.ndarray,
    periodic: np.ndarray,
    states: np.ndarray,
) -> None:
    for row in range(start, stop):
        state = 0
        for axis in range(len(bins)):
            # Without the allowance, rounding would put 0.3 below the edge at 3/10.
            place = np.floor((points[row, axis] - low[axis]) * bins[axis] / (high[axis] - low[axis]) + 1e-9)
            place = min(max(place, -1e18), 1e18)
            cell = int(place) % bins[axis] if periodic[axis] else min(max(int(place), 0), bins[axis] - 1)
            state = state * bins[axis] + cell
        states[row] = state
