"""Columns of labels as users hold them, and the search for their distinct labels.

Python looks at each distinct label only once. Finding those in a long column is left to whatever is fastest for its
container: pandas, polars and Arrow for their own types, a compiled hash table for NumPy's, and a dictionary for
objects.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from sparseshift.counts import kernels

# A shorter column is not worth loading a kernel for.
LONG_COLUMN = 2**14
_INTEGERS = {int, np.int64, np.int32}


class Column(NamedTuple):
    """The labels ``values[codes]``, or `values` themselves where there are no codes."""

    values: np.ndarray
    codes: np.ndarray | None = None

    @property
    def length(self) -> int:
        return len(self.values if self.codes is None else self.codes)

    def spread(self, positions: np.ndarray) -> np.ndarray:
        """One element a row, from one for each of `values`."""
        return positions if self.codes is None else positions.take(self.codes)

    def where(self, kept: np.ndarray) -> "Column":
        return Column(self.values[kept]) if self.codes is None else Column(self.values, self.codes[kept])

    def compact(self) -> "Column":
        """The same labels, without the values that no row has."""
        if self.codes is None:
            return self
        used = np.zeros(len(self.values), bool)
        used[self.codes] = True
        return Column(self.values[used], (np.cumsum(used) - 1)[self.codes])


def is_table(value: Any) -> bool:
    """Whether this is a pandas, polars or Arrow table."""
    return hasattr(value, "columns") and hasattr(value, "shape")


def column_names(table: Any) -> list[Any]:
    return list(table.column_names if hasattr(table, "column_names") else table.columns)


def table_columns(table: Any) -> list[Any]:
    if hasattr(table, "iloc"):
        return [table.iloc[:, k] for k in range(table.shape[1])]
    return table.get_columns() if hasattr(table, "get_columns") else table.columns


def select_columns(table: Any, positions: Mapping[str, int]) -> Any:
    """A table of the same kind, with the columns at these positions under new names. Periods become their starts."""
    columns = table_columns(table)
    chosen = {name: columns[position] for name, position in positions.items()}
    if hasattr(table, "iloc"):
        chosen = {name: each.dt.start_time if "period" in str(each.dtype) else each for name, each in chosen.items()}
        return type(table)({name: each.array for name, each in chosen.items()}, copy=False)
    return table.from_pydict(chosen) if hasattr(table, "from_pydict") else type(table)(chosen)


def read_column(values: Any, name: str) -> Column:
    """One label a row. Plain integers are left as they are, since they may already be positions."""
    if isinstance(values, Column):
        return values
    if hasattr(values, "to_arrow") and hasattr(values, "null_count") and not is_table(values):
        return _read_polars(values, name)
    if getattr(getattr(values, "dtype", None), "storage", None) == "pyarrow":  # pandas' text
        values = getattr(values, "array", values).__arrow_array__()
    if hasattr(values, "dictionary_encode"):
        return _read_arrow(values, name)
    if is_table(values) and len(columns := table_columns(values)) and not _is_one_block(values):
        return zip_columns([read_column(column, name) for column in columns])
    if hasattr(values, "factorize") and not isinstance(values.dtype, np.dtype):  # pandas' text, categories, and so on
        with suppress(NotImplementedError):  # Arrow cannot hash lists
            codes, distinct = values.factorize()
            return Column(as_column(distinct.tolist() + [None] * bool((codes < 0).any()), name), codes)
    if hasattr(values, "__array__") and not np.ma.is_masked(values):
        array = np.asarray(values)
        if array.dtype.kind in {1: "fSU", 2: "biufSU"}.get(array.ndim, ""):
            distinct, codes = distinct_records(array)
            return Column(as_column(distinct, name), codes)
    if isinstance(values, list) and values and isinstance(values[0], str | tuple):
        return distinct_objects(values, name)
    column = as_column(values, name)
    return distinct_objects(column.tolist(), name) if column.dtype == object else Column(column)


def zip_columns(columns: Sequence[Column]) -> Column:
    """The tuples that several columns make. A tuple with a missing part is missing."""
    if len(columns) == 1:
        return columns[0]
    columns = [distinct_records(column.values) if column.codes is None else column for column in columns]
    distinct, places = distinct_records(np.column_stack([each.spread(np.arange(len(each.values))) for each in columns]))
    parts = [column.values[k].tolist() for column, k in zip(columns, distinct.T, strict=True)]
    return Column(as_objects(None if None in label else label for label in zip(*parts, strict=True)), places)


def _is_one_block(table: Any) -> bool:
    """Whether NumPy can hold the table without changing a label, as it would a long integer beside a float."""
    types = set(table.dtypes) if hasattr(table, "iloc") else ()
    return len(types) == 1 and all(isinstance(each, np.dtype) for each in types)


def _read_arrow(values: Any, name: str) -> Column:
    """NumPy would turn integers beside a null into floats, and so join long ids."""
    values = values.combine_chunks() if hasattr(values, "combine_chunks") else values
    if "int" in str(values.type)[:4] and not values.null_count:
        return Column(values.to_numpy())
    if values.type.num_fields or values.null_count == len(values):  # Arrow cannot hash lists
        return distinct_objects(values.to_pylist(), name)
    encoded = values.dictionary_encode()
    codes = encoded.indices.cast("int32").fill_null(len(encoded.dictionary)).to_numpy()
    column = Column(as_column(encoded.dictionary.to_pylist() + [None] * bool(values.null_count), name), codes)
    return column.compact() if hasattr(values, "dictionary") else column  # categories may go unused


def _read_polars(values: Any, name: str) -> Column:
    import polars

    if values.dtype.is_numeric() and not values.null_count():
        return read_column(values.to_numpy(), name)
    if values.dtype not in (polars.String, polars.Categorical, polars.Enum):
        return distinct_objects(values.to_list(), name)
    distinct = values.unique().drop_nulls().cast(polars.String)
    codes = values.cast(polars.Enum(distinct)).to_physical().cast(polars.Int32).fill_null(len(distinct)).to_numpy()
    return Column(as_objects(distinct.to_list() + [None] * bool(values.null_count())), codes)


def as_objects(items: Iterable[Any], length: int = -1) -> np.ndarray:
    """A one-dimensional object array, even if the items are tuples."""
    return np.fromiter(items, dtype=object, count=length)


def as_column(values: Any, name: str) -> np.ndarray:
    """One label an element. The rows of a two-dimensional array become tuples."""
    if isinstance(values, str | bytes | set | dict) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a sequence with one label a transition, not {type(values).__name__}")
    if (nulls := getattr(values, "null_count", 0)) and not is_table(values) and (not callable(nulls) or nulls()):
        return as_objects(values.to_pylist() if hasattr(values, "to_pylist") else values)
    if np.ma.is_masked(values):
        return as_objects(np.ma.asarray(values).tolist())
    if not hasattr(values, "__array__"):  # NumPy would turn [1, "end"] into text, and [2**60, 0.5] into floats
        values = list(values)
        if _INTEGERS.issuperset(map(type, values)):
            with suppress(OverflowError):
                return np.fromiter(values, np.int64, len(values))
        return as_objects(values, len(values))
    column = np.asarray(values)
    if column.dtype.kind == "f" and "Int" in str(getattr(values, "dtype", "")):  # nullable integers, rounded past 2**53
        return as_objects(values)
    if column.ndim == 2:
        return column[:, 0] if column.shape[1] == 1 else as_objects(map(tuple, column.tolist()), len(column))
    if column.ndim != 1:
        raise ValueError(f"{name} must hold one label a transition, but has shape {column.shape}")
    return column


def distinct_objects(items: list[Any], name: str) -> Column:
    """The distinct items, in the order in which they first come."""
    code: defaultdict[Any, int] = defaultdict(count().__next__)
    try:
        codes = np.fromiter(map(code.__getitem__, items), np.int64, len(items))
    except TypeError:  # lists and arrays, as observations often are, stand for tuples
        codes = np.fromiter((code[_hashable(label, name)] for label in items), np.int64, len(items))
    return Column(as_objects(code, len(code)), codes)


def distinct_records(array: np.ndarray) -> Column:
    """The elements or rows of a long array whose bytes are distinct, in the order in which they first come."""
    if len(array) < LONG_COLUMN or not array.nbytes or array.dtype == object:
        return Column(array)
    raw = np.ascontiguousarray(array).view(np.uint8).reshape(len(array), -1)
    width = raw.shape[1]
    words = (np.pad(raw, ((0, 0), (0, -width % 8))) if width % 8 else raw).view(np.uint64)
    codes, known, done = np.empty(len(words), np.int64), words[:0], 0
    while done < len(words):  # each round has a larger table
        room = max(4 * len(known), 2**10)
        table = np.full(4 * room, -1, np.int32), np.empty((room, words.shape[1]), np.uint64)
        kernels.number_records(kernels.frozen(known), *table, 0, np.empty(len(known), np.int64))
        more, found = kernels.number_records(kernels.frozen(words[done:]), *table, len(known), codes[done:])
        done, known = done + more, table[1][:found]
    distinct = np.ascontiguousarray(known.view(np.uint8)[:, :width]).view(array.dtype)
    return Column(distinct.reshape(-1, *array.shape[1:]), codes)


def _hashable(label: Any, name: str) -> Any:
    if isinstance(label, np.ndarray):
        label = label.tolist()
    if isinstance(label, list | tuple):
        return tuple(_hashable(part, name) for part in label)
    if type(label).__hash__ is None:
        raise TypeError(f"a {name} must be an integer, a string or a tuple, not {type(label).__name__}: {label!r}")
    return label
