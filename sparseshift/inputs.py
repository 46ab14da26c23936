"""Checks at the public edge. Each returns a float64 copy, so the caller's arrays are never changed or kept."""

from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparseshift.errors import TooLargeError
from sparseshift.operators import DenseOperator, MatrixFree, Operator, SparseOperator
from sparseshift.runtime.threads import ENTRIES_PER_THREAD, run_all

MOST_UNKNOWNS = 1_000_000_000
MOST_ENTRIES = 2**31 - 1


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
    if total > MOST_ENTRIES and total == len(value.data):
        raise TooLargeError(f"{name} has {total:,} stored entries, and the limit is {MOST_ENTRIES:,}")

    def copy_pattern() -> sp.csr_array:
        intact = len(pointers) == rows + 1 and pointers[0] == 0 and total <= len(value.indices) == len(value.data)
        if not intact or (pointers[1:] < pointers[:-1]).any():
            raise _corrupt(name, "its indptr does not rise from 0 to the number of entries")
        indices = value.indices[:total]
        if total and indices.view(f"u{indices.itemsize}").max() >= columns:  # negative ones look huge
            position = np.argmax((indices < 0) | (indices >= columns))
            raise _corrupt(name, f"row {_row_of(pointers, position)} has the column index {indices[position]}")
        pattern = sp.csr_array((rows, columns))
        pattern.indptr, pattern.indices = pointers.astype(np.int32), indices.astype(np.int32)
        pattern.has_canonical_format = _is_canonical(pattern)
        return pattern

    def copy_entries() -> tuple[np.ndarray, int | None, bool]:
        entries = value.data[:total].astype(np.float64)
        positive = nonnegative and entries.min(initial=1) > 0
        return entries, _first_fault(entries, nonnegative and not positive), nonnegative and not positive

    steps: list[Any] = [copy_pattern, copy_entries]
    parallel = total > 2 * ENTRIES_PER_THREAD
    matrix, (entries, fault, has_zeros) = run_all(lambda step: step(), steps) if parallel else [f() for f in steps]
    if fault is not None:
        raise _fault(name, entries[fault], f" at row {_row_of(pointers, fault)}, column {matrix.indices[fault]}")
    matrix.data = entries
    matrix.sum_duplicates()
    if has_zeros:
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


def _is_canonical(pattern: sp.csr_array) -> bool:
    """Whether the columns rise within each row. Counting the falls needs no branch on the rows' lengths."""
    rising = np.ones(len(pattern.indices) + 1, bool)
    np.greater(pattern.indices[1:], pattern.indices[:-1], out=rising[1:-1])
    rising[pattern.indptr] = True
    return bool(rising.all())


def _first_fault(array: np.ndarray, nonnegative: bool) -> int | None:
    flat = array.ravel()
    with np.errstate(over="ignore", invalid="ignore"):
        if np.isfinite(flat @ flat) and not (nonnegative and flat.min(initial=0) < 0):
            return None
    faulty = ~np.isfinite(flat) | (nonnegative & (flat < 0))
    return int(faulty.argmax()) if faulty.any() else None


def _fault(name: str, value: float, place: str) -> ValueError:
    if np.isfinite(value):
        return ValueError(f"{name} must not be negative, but is {value:g}{place}; correct or remove that entry")
    word = "NaN" if np.isnan(value) else f"infinite ({value})"
    return ValueError(f"{name} must be finite, but is {word}{place}; correct or remove that entry")


def _corrupt(name: str, cause: str) -> ValueError:
    return ValueError(f"{name} is a corrupt sparse matrix, with indices out of range: {cause}; build it again")


def _row_of(pointers: np.ndarray, position: Any) -> int:
    return int(np.searchsorted(pointers, position, side="right")) - 1
