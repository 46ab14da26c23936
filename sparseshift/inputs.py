"""Checks at the public edge. Each returns a float64 copy, so the caller's arrays are never changed or kept."""

from copy import copy
from functools import reduce
from numbers import Real
from operator import or_
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparseshift.errors import TooLargeError
from sparseshift.linalg.operators import DenseOperator, MatrixFree, Operator, SparseOperator, kernel_arrays
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.threads import over_rows

MOST_UNKNOWNS = 1_000_000_000
MOST_ENTRIES = 2**31 - 1

_OUT_OF_RANGE, _NOT_FINITE, _NEGATIVE, _ZERO, _UNORDERED = 1, 2, 4, 8, 16


def real_number(value: Any, name: str, low: float, high: float) -> float:
    """A number in [low, high]."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number from {low:g} to {high:g}; got {value!r}")
    if not low <= float(value) <= high:
        raise ValueError(f"{name} must be between {low:g} and {high:g}; got {value}")
    return float(value)


def real_array(value: Any, name: str, *, item: str = "row", nonnegative: bool = False) -> np.ndarray:
    """A finite, C-ordered array. `item` is the word for a position along its first axis."""
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; fill them first")
    try:
        given = value.toarray() if sp.issparse(value) else np.asarray(value)
        if given.dtype.kind not in "biufO":
            raise TypeError(f"got {given.dtype} values")
        array = given.astype(np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be an array of real numbers: {error}") from None
    if (position := _first_fault(array, nonnegative)) is not None:
        index = tuple(map(int, np.unravel_index(position, array.shape)))
        place = f" at {item} {index[0]}" + (f", column {index[1]}" if len(index) > 1 else "") if index else ""
        raise _fault(name, array.flat[position], place)
    return array


def right_hand_sides(value: Any, name: str, size: int, item: str = "row") -> np.ndarray:
    array = real_array(value, name, item=item)
    if array.ndim not in (1, 2) or len(array) != size or array.size == 0:
        raise ValueError(f"{name} must have shape ({size},) or ({size}, k), one row a {item}; got shape {array.shape}")
    return array


def sparse_matrix(value: Any, name: str, *, nonnegative: bool = False, square: bool = True) -> sp.csr_array:
    """A finite CSR array with int32 indices in order, no repeats, and no stored zeros if `nonnegative`."""
    if not sp.issparse(value):
        value = real_array(value, name, nonnegative=nonnegative)
    _check_shape(value.shape, name, square)
    if value.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers; got {value.dtype} values")
    if getattr(value, "format", None) != "csr":
        value = _convert(value, name, nonnegative)
    rows, columns = value.shape
    pointers, total = value.indptr, int(value.indptr[-1]) if len(value.indptr) else 0
    if MOST_ENTRIES < total <= len(value.data):
        raise TooLargeError(f"{name} has {total:,} stored entries, and the limit is {MOST_ENTRIES:,}")
    intact = len(pointers) == rows + 1 and pointers[0] == 0 and total <= len(value.indices) == len(value.data)
    if not intact or (pointers[1:] < pointers[:-1]).any():
        raise _corrupt(name, "its indptr does not rise from 0 to the number of entries")

    # SciPy's constructor costs more than all the rest of a tiny call's checks.
    matrix = copy(value) if type(value) is sp.csr_array else sp.csr_array((rows, columns))
    matrix.indptr, matrix.indices, matrix.data = pointers.astype(np.int32), np.empty(total, np.int32), np.empty(total)

    def copy_rows(start: int, stop: int) -> int:
        part = slice(pointers[start], pointers[stop])
        indices = value.indices[part]
        matrix.indices[part] = indices if indices.itemsize <= 4 else np.clip(indices, -1, columns)
        matrix.data[part] = value.data[part]
        return _inspect_rows(start, stop, *kernel_arrays(matrix), columns)

    found = reduce(or_, over_rows(copy_rows, rows, total))
    if found & _OUT_OF_RANGE:
        position = np.argmax((matrix.indices < 0) | (matrix.indices >= columns))
        raise _corrupt(name, f"row {_row_of(pointers, position)} has the column index {value.indices[position]}")
    if found & (_NOT_FINITE | _NEGATIVE * nonnegative) and (k := _first_fault(matrix.data, nonnegative)) is not None:
        raise _fault(name, matrix.data[k], f" at row {_row_of(pointers, k)}, column {matrix.indices[k]}")
    matrix.has_canonical_format = matrix.has_sorted_indices = not found & _UNORDERED
    matrix.sum_duplicates()
    if found & _ZERO and nonnegative:
        matrix.eliminate_zeros()
    return matrix


def stored_operator(value: Any, name: str) -> SparseOperator | DenseOperator:
    """A square sparse matrix or dense array, each kept in its own kind."""
    if sp.issparse(value):
        return SparseOperator(sparse_matrix(value, name))
    if hasattr(value, "matvec"):
        raise TypeError(f"{name} must be a sparse or dense array; for a LinearOperator use ParametricSystem")
    array = real_array(value, name)
    _check_shape(array.shape, name)
    return DenseOperator(array)


def as_operator(value: Any, name: str) -> Operator:
    """As `stored_operator`, or a ``LinearOperator``."""
    if not hasattr(value, "matvec"):
        return stored_operator(value, name)
    _check_shape(value.shape, name)
    if np.dtype(value.dtype).kind == "c":
        raise TypeError(f"{name} must be real; got a LinearOperator of {value.dtype}")
    return MatrixFree(value)


def _check_shape(shape: tuple[int, ...], name: str, square: bool = True) -> None:
    if len(shape) != 2 or 0 in shape or (square and shape[0] != shape[1]):
        raise ValueError(f"{name} must be a {'square ' * square}matrix with at least one row; got shape {shape}")
    if max(shape) > MOST_UNKNOWNS:
        raise TooLargeError(
            f"{name} has {max(shape):,} rows, and the limit is {MOST_UNKNOWNS:,}; number only the unknowns that occur"
        )


def _convert(value: Any, name: str, nonnegative: bool) -> sp.csr_array:
    """SciPy's conversions trust the indices, and add up repeats in the entries' own, perhaps tiny, type."""
    if sp.issparse(value):
        try:
            value = value.copy()  # for COO, this checks the indices
            if hasattr(value, "check_format"):
                value.check_format(full_check=True)
        except ValueError as error:
            raise _corrupt(name, str(error)) from None
        if value.format == "coo":
            value.data = value.data.astype(np.float64)
            if (k := _first_fault(value.data, nonnegative)) is not None:
                raise _fault(name, value.data[k], f" at row {value.row[k]}, column {value.col[k]}")
    return sp.csr_array(value)


@kernel
def _inspect_rows(
    start: int, stop: int, pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, width: int
) -> int:
    """The flags that some entry raises. Counting where the columns fall needs no branch on the rows' lengths."""
    begin, end, one = np.uint64(pointers[start]), np.uint64(pointers[stop]), np.uint64(1)
    found = falls = 0
    for k in range(begin, end):
        found |= _OUT_OF_RANGE * (columns[k] >= width) | _NOT_FINITE * (not abs(entries[k]) < np.inf)
        found |= _NEGATIVE * (entries[k] < 0) | _ZERO * (entries[k] == 0)
    for k in range(begin + one, end):
        falls += columns[k] <= columns[k - one]
    for row in range(np.uint64(start), np.uint64(stop)):
        first = np.uint64(pointers[row])
        if begin < first < pointers[row + one]:
            falls -= columns[first] <= columns[first - one]
    return found | _UNORDERED * (falls > 0)


def _first_fault(array: np.ndarray, nonnegative: bool) -> int | None:
    flat = array.ravel()
    if np.isfinite(flat).all() and not (nonnegative and flat.min(initial=0) < 0):
        return None
    return int((~np.isfinite(flat) | (nonnegative & (flat < 0))).argmax())


def _fault(name: str, value: float, place: str) -> ValueError:
    if np.isfinite(value):
        return ValueError(f"{name} must not be negative, but is {value:g}{place}; correct or remove that entry")
    word = "NaN" if np.isnan(value) else f"infinite ({value})"
    return ValueError(f"{name} must be finite, but is {word}{place}; correct or remove that entry")


def _corrupt(name: str, cause: str) -> ValueError:
    return ValueError(f"{name} is a corrupt sparse matrix, with indices out of range: {cause}; build it again")


def _row_of(pointers: np.ndarray, position: Any) -> int:
    return int(np.searchsorted(pointers, position, side="right")) - 1
