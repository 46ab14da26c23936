"""The labels along the edges of a data frame, wherever its library keeps them."""

from typing import Any, NamedTuple

import numpy as np

from sparseshift.counts.columns import as_column, column_names, table_columns


class Framed(NamedTuple):
    """The label of each row, or None if they have only positions, and the other columns with their names."""

    keys: list[Any] | None
    names: list[Any]
    columns: list[Any]

    def cells(self) -> np.ndarray:
        return np.column_stack([np.asarray(column) for column in self.columns])


def unframe(table: Any, key_column: int | None = None) -> Framed:
    """Rows are labelled by the column at `key_column`, by one named ``state``, or by a pandas index.

    Where no index is set, a first column of text labels them too.
    """
    names, columns = column_names(table), table_columns(table)
    plain = [str(name).casefold() for name in names]
    if key_column is None and "state" in plain:
        key_column = plain.index("state")
    if key_column is None and len(names) > 1 and not has_index(table):
        key_column = 0 if all(isinstance(cell, str) for cell in as_column(columns[0], "state")[:1]) else None
    if key_column is None:
        return Framed(list(table.index) if hasattr(table, "iloc") else None, names, list(columns))
    others = [k for k in range(len(names)) if k != key_column]
    keys = as_column(columns[key_column], "state").tolist()
    return Framed(keys, [names[k] for k in others], [columns[k] for k in others])


def has_index(table: Any) -> bool:
    """Whether rows have labels of their own, beyond the 0, 1, ... that pandas gives to any."""
    return hasattr(table, "iloc") and (table.index.name is not None or list(table.index) != list(range(len(table))))


def respelled(names: list[Any], labels: list[Any]) -> list[Any]:
    """Column names as labels of the kind of `labels`: a CSV file, polars and Arrow turn a name such as 3 into text."""
    known = set(labels)
    spelled = {str(label): label for label in labels}
    names = [name if name in known else spelled.get(str(name), name) for name in names]
    if all(isinstance(label, int | np.integer) for label in labels):
        return [int(name) if isinstance(name, str) and name.removeprefix("-").isdecimal() else name for name in names]
    return names
