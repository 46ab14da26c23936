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

from sparseshift.counts.columns import Column, as_column, as_objects, distinct_objects, distinct_records
from sparseshift.errors import IN_FLAGS, TooLargeError, name_some, option
from sparseshift.runtime.threads import run_all

MISSING = -1
MAX_ROWS = 2**28
_INT64 = np.iinfo(np.int64)


def check_size(states: int, actions: int | None = None) -> int:
    """The number of rows, once it is known to be within the limit."""
    rows = states * (1 if actions is None else actions)
    if rows > MAX_ROWS:
        size = f"{states:,} states" if actions is None else f"{states:,} states times {actions:,} actions"
        raise TooLargeError(f"{size} are past the limit of {MAX_ROWS:,}; group them, or leave out those never seen")
    return rows


def encode(columns: Sequence[np.ndarray], name: str) -> tuple[np.ndarray, list[np.ndarray]]:
    """The distinct labels of some columns, and each column as positions among them (``MISSING`` for None and NaN)."""
    if all(map(_holds_integers, columns)):
        labels, codes = np.unique(np.concatenate(columns, dtype=np.int64, casting="unsafe"), return_inverse=True)
    else:
        found = distinct_objects(list(chain.from_iterable(column.tolist() for column in columns)), name)
        seen = found.values.tolist()
        present = [k for k, label in enumerate(seen) if type(label) is str or not _is_missing(label)]
        with suppress(TypeError):  # labels of mixed kinds keep the order in which they came
            present = sorted(present, key=seen.__getitem__)
        positions = np.full(len(seen), MISSING)
        positions[present] = np.arange(len(present))
        labels, codes = as_labels(found.values[present].tolist(), name), found.spread(positions)
    return labels, np.split(codes, np.cumsum([len(column) for column in columns[:-1]]))


def encode_columns(
    columns: Sequence[Column], name: str, missing: Sequence[Any] = ()
) -> tuple[np.ndarray, list[np.ndarray]]:
    """`encode` for long columns, with `missing` labels taken for None. Each distinct label is looked at only once."""
    columns = [distinct_records(each.values) if each.codes is None else each for each in columns]
    gaps = set(missing)
    known = [np.array([label not in gaps for label in each.values.tolist()], bool) if gaps else ... for each in columns]
    labels, found = encode([column.values[kept] for column, kept in zip(columns, known, strict=True)], name)
    positions = [np.full(len(column.values), MISSING, np.int32) for column in columns]
    for places, kept, codes in zip(positions, known, found, strict=True):
        places[kept] = codes
    return labels, list(map(Column.spread, columns, positions))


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


def as_label_list(given: Any) -> list[Any]:
    """A list from one label or several."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]


def keep_numbering(
    columns: Sequence[Column], name: str, size: int | None, always_below: int, *, walk: bool = False
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Like `encode`, but label i gets position i if `size` is given or the integers leave few enough gaps.

    The labels of a `walk` stand for two columns, as each is both entered and left.
    """
    values = [column.values for column in columns]
    codes, labels = values, None
    if not all(column.dtype.kind in "iu" for column in values):
        labels, codes = encode(values, name)
        if labels.dtype == object and size is not None:
            raise ValueError(f"n_{name}s needs integer {name}s, but got {name_some(labels, 3)}; leave it out")
    if labels is None or labels.dtype != object:
        numbers = [column for column in (values if labels is None else [labels]) if len(column)]
        needed = max(map(_reach, numbers), default=0)
        if size is not None and needed > size:
            outside = np.unique(np.concatenate([column[(column < 0) | (column >= size)] for column in numbers]))
            raise ValueError(f"n_{name}s={size} allows {name}s 0 to {size - 1}, but the log has {name_some(outside)}")
        if size is not None or needed <= max(always_below, 2 * (1 + walk) * sum(column.length for column in columns)):
            codes = codes if labels is None else [np.append(labels, MISSING)[positions] for positions in codes]
            labels = np.arange(size or needed)
        elif labels is None:
            distinct = run_all(distinct_records, values)
            labels, codes = encode([column.values for column in distinct], name)
            codes = list(map(Column.spread, distinct, codes))
    return labels, list(map(Column.spread, columns, codes))


def refuse_continuous(labels: np.ndarray, rows: int, *, written: bool = False) -> None:
    """Refuse states that are raw measurements: nearly all distinct, and on some axis neither whole nor evenly spaced.

    With `written`, the labels come from a file, whose numbers are text.
    """
    if labels.dtype != object or len(labels) < 0.9 * rows or rows < 50 or (isinstance(labels[0], str) and not written):
        return
    try:
        points = np.array(labels[:10_000].tolist(), float).reshape(min(len(labels), 10_000), -1)
    except (TypeError, ValueError, OverflowError):
        return
    for axis in map(np.unique, points.T):
        if 2 * len(axis) > len(points) and (axis % 1).any() and np.ptp(np.diff(axis)) > 1e-3 * np.diff(axis).mean():
            remedy = option("bins") if IN_FLAGS.get() else "sparseshift.Grid"
            raise ValueError(
                f"{rows:,} rows have {len(labels):,} distinct states, such as {name_some(labels[:1])}, so hardly any "
                f"is seen twice; bin continuous observations with {remedy}"
            )


def unite(sets: Sequence[np.ndarray], name: str) -> tuple[np.ndarray, list[np.ndarray]]:
    """The union of two sets of labels, and the positions of each set in it."""
    short, long = sorted(sets, key=len)
    if np.array_equal(short, long[: len(short)]):
        return long, [np.arange(len(labels)) for labels in sets]
    with suppress(TypeError):  # labels of mixed kinds have no order
        if short.dtype == long.dtype and all((labels[:-1] < labels[1:]).all() for labels in sets):
            places = np.searchsorted(long, short)  # so a small batch costs little against a large total
            new = long.take(places, mode="clip") != short
            union = np.insert(long, places[new], short[new])
            of_short = places + np.cumsum(new) - new
            of_long = np.delete(np.arange(len(union)), of_short[new])
            return union, [of_short if labels is short else of_long for labels in sets]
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
