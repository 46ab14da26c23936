"""Labels of states and actions, and their positions.

A set of labels is a one-dimensional array without repeats: int64 where every label is an integer, otherwise objects.
It is sorted wherever the labels can be compared, so that the order of a log does not change the result.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np

from sparseshift.errors import name_some

MISSING = -1
_INT64 = np.iinfo(np.int64)


def as_objects(items: Iterable[Any], length: int = -1) -> np.ndarray:
    """A one-dimensional object array, even if the items are tuples."""
    return np.fromiter(items, dtype=object, count=length)


def as_column(values: Any, name: str) -> np.ndarray:
    """One label an element. The rows of a two-dimensional array become tuples."""
    if isinstance(values, str | bytes | set | dict) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a sequence with one label a transition, not {type(values).__name__}")
    if np.ma.is_masked(values):
        return as_objects(np.ma.asarray(values).tolist())
    if not hasattr(values, "__array__"):  # NumPy would turn [1, "end"] into text, and [2**60, 0.5] into floats
        values = list(values)
        if set(map(type, values)) <= {int, np.int64, np.int32}:
            with suppress(OverflowError):
                return np.array(values, dtype=np.int64)
        return as_objects(values, len(values))
    column = np.asarray(values)
    if column.dtype.kind == "f" and "Int" in str(getattr(values, "dtype", "")):  # nullable integers, rounded past 2**53
        return as_objects(values)
    if column.ndim == 2:
        return column[:, 0] if column.shape[1] == 1 else as_objects(map(tuple, column.tolist()), len(column))
    if column.ndim != 1:
        raise ValueError(f"{name} must hold one label a transition, but has shape {column.shape}")
    return column


def encode(columns: Sequence[np.ndarray], name: str) -> tuple[np.ndarray, list[np.ndarray]]:
    """The distinct labels of some columns, and each column as positions among them (``MISSING`` for None and NaN)."""
    if all(map(_holds_integers, columns)):
        labels, codes = np.unique(np.concatenate(columns, dtype=np.int64, casting="unsafe"), return_inverse=True)
        return labels, np.split(codes, np.cumsum([len(column) for column in columns[:-1]]))
    lists = [column.tolist() for column in columns]
    try:
        seen = dict.fromkeys(chain.from_iterable(lists), MISSING)
    except TypeError:  # lists and arrays, as observations often are, stand for tuples
        lists = [[_hashable(label, name) for label in items] for items in lists]
        seen = dict.fromkeys(chain.from_iterable(lists), MISSING)
    present = [label for label in seen if not _is_missing(label)]
    with suppress(TypeError):  # labels of mixed kinds keep the order in which they came
        present = sorted(present)
    seen.update(zip(present, range(len(present)), strict=True))
    return as_labels(present, name), [
        np.fromiter(map(seen.__getitem__, items), np.int64, len(items)) for items in lists
    ]


def as_labels(distinct: Sequence[Any], name: str) -> np.ndarray:
    """A set of labels from distinct Python objects, in their order."""
    if set(map(type, distinct)) == {str}:
        return as_objects(distinct, len(distinct))
    plain = [_plain(label) for label in distinct]
    if all(type(label) is int and _INT64.min <= label <= _INT64.max for label in plain):
        return np.array(plain, dtype=np.int64)
    texts = {label for label in plain if isinstance(label, str)}
    if twins := [label for label in plain if isinstance(label, Real) and str(label) in texts]:
        raise ValueError(f"{name} {name_some(twins)} came both as a number and as text; convert all labels to one type")
    return as_objects(plain, len(plain))


def keep_numbering(
    columns: Sequence[np.ndarray], name: str, size: int | None, always_below: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Like `encode`, but label i gets position i if `size` is given or the integers leave few enough gaps."""
    codes, labels = list(columns), None
    if not all(column.dtype.kind in "iu" for column in columns):
        labels, codes = encode(columns, name)
        if labels.dtype == object and size is not None:
            raise ValueError(f"n_{name}s needs integer {name}s, but got {name_some(labels, 3)}; leave it out")
        if labels.dtype == object:
            return labels, codes
    numbers = [column for column in (columns if labels is None else [labels]) if len(column)]
    needed = max(map(_reach, numbers), default=0)
    if size is None and needed > max(always_below, 2 * sum(map(len, columns))):
        return encode(columns, name) if labels is None else (labels, codes)
    if size is not None and needed > size:
        outside = np.unique(np.concatenate([column[(column < 0) | (column >= size)] for column in numbers]))
        raise ValueError(f"n_{name}s={size} allows {name}s 0 to {size - 1}, but the log has {name_some(outside)}")
    if labels is not None:
        codes = [np.append(labels, MISSING)[positions] for positions in codes]
    return np.arange(needed if size is None else size), codes


def unite(sets: Sequence[np.ndarray], name: str) -> tuple[np.ndarray, list[np.ndarray]]:
    """The union of some sets of labels, and the positions of each set in it."""
    longest = max(sets, key=len)
    if all(np.array_equal(labels, longest[: len(labels)]) for labels in sets):
        return longest, [np.arange(len(labels)) for labels in sets]
    return encode(sets, name)


def positions_of(wanted: Any, labels: np.ndarray, name: str) -> np.ndarray:
    """Where each wanted label stands in `labels`. An unknown label is an error."""
    column = as_column(wanted, name)
    union, (known, asked) = encode([labels, column], name)
    position = np.full(len(union) + 1, MISSING)
    position[known] = np.arange(len(labels))
    found = position[asked]
    if (found == MISSING).any():
        raise ValueError(f"unknown {name} {name_some(column[found == MISSING])}; the counts have {name_some(labels)}")
    return found


def _reach(column: np.ndarray) -> int:
    """One more than the largest integer. Seen as unsigned, a negative one is huge, so one pass finds both faults."""
    if column.dtype == np.int32:
        reach = int(column.view(np.uint32).max()) + 1
        return reach if reach <= 2**31 else 2**64
    return int(column.astype(np.int64, copy=False).view(np.uint64).max()) + 1


def _holds_integers(column: np.ndarray) -> bool:
    if column.dtype.kind == "f":
        return (
            bool(((np.abs(column) <= 2.0**53) & (column == np.trunc(column))).all()) if column.itemsize > 2 else False
        )
    return column.dtype.kind in "ib" or (column.dtype.kind == "u" and column.max(initial=0) <= _INT64.max)


def _hashable(label: Any, name: str) -> Any:
    if isinstance(label, np.ndarray):
        label = label.tolist()
    if isinstance(label, list | tuple):
        return tuple(_hashable(part, name) for part in label)
    if type(label).__hash__ is None:
        raise TypeError(f"a {name} must be an integer, a string or a tuple, not {type(label).__name__}: {label!r}")
    return label


def _is_missing(label: Any) -> bool:
    if isinstance(label, tuple):  # a NaN inside would make every visit a state of its own
        return any(part is not None and _is_missing(part) for part in label)
    same = label == label  # false for NaN, and neither true nor false for pandas.NA
    return label is None or not (same is True or same is np.True_)


def _plain(label: Any) -> Any:
    """The built-in value that equals a label: 3 for ``np.int8(3)`` and for 3.0."""
    if isinstance(label, tuple):
        return tuple(map(_plain, label))
    if isinstance(label, np.generic):
        label = label.item()
    return int(label) if isinstance(label, int) or (isinstance(label, float) and label.is_integer()) else label
