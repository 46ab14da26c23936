"""Columns of labels as positions among the distinct ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sparseshift.counts.columns import LONG_COLUMN, Column, as_objects, read_column, table_columns, zip_columns
from sparseshift.counts.grid import Grid
from sparseshift.counts.labels import MISSING, encode_columns
from sparseshift.io import fields
from sparseshift.io.spelling import as_text as spelled
from sparseshift.io.spelling import parse_labels, tidy
from sparseshift.io.tables import Table, as_text
from sparseshift.runtime.threads import current_workers, run_all

# Integers below this index an array of positions, which is much faster than a dictionary.
_MOST_INDEXED = 2**25

Bins = Sequence[tuple[float | None, float | None, int]]  # low, high and their number, for each axis


class Labels:
    """The labels that some columns share. Fetch `codes`, and pass them to `positions`.

    An empty cell has the position ``MISSING``, and so has a label in `missing`. A frame's labels are left as they are.
    """

    def __init__(self, table: Table, columns: Sequence[str], missing: Sequence[Any] = ()) -> None:
        self._known: np.ndarray | None = None
        self.codes: dict[str, str] = {}
        if (frame := table.parts[0].frame) is not None:
            (key,), part = columns, table.parts[0]
            column, length = (
                table_columns(frame)[part.positions[key]],
                max(-(-part.length // current_workers()), LONG_COLUMN),
            )
            column = column.iloc if hasattr(column, "iloc") else column
            given = run_all(lambda k: read_column(column[k : k + length], key), range(0, max(part.length, 1), length))
            self.labels, known = encode_columns(given, key, [*missing, ""])
            self._known = np.concatenate(known)
            return
        gaps = {"", *(tidy(str(label)) for label in missing)}
        indexed = all(fields.is_integer(table, column) for column in columns)
        if indexed:
            (extremes,) = table.rows(f"SELECT {', '.join(f'min({c}), max({c})' for c in columns)} FROM cells")
            indexed = all(value is not None and 0 <= value < _MOST_INDEXED for value in extremes)
        cells = {column: f"{column}::INT" if indexed else as_text(table, column) for column in columns}
        distinct = " UNION ".join(f"SELECT DISTINCT {cell} AS label FROM cells" for cell in cells.values())
        distinct = f"FROM ({distinct}) WHERE label IS NOT NULL"
        if indexed:
            codes = table.arrays(distinct)["label"]
            codes = found = codes[~np.isin(codes, [int(gap) for gap in gaps if gap.isdecimal()])]
        else:
            table.rows(f"CREATE TYPE {columns[0]}_label AS ENUM ({distinct} UNION SELECT '')")
            texts = list(map(tidy, table.rows(f"SELECT enum_range(NULL::{columns[0]}_label)")[0][0]))
            codes = np.flatnonzero([text not in gaps and text.removesuffix(".0") not in gaps for text in texts])
            found = parse_labels([texts[code] for code in codes])
            cells = {column: f"enum_code({cell}::{columns[0]}_label)::INT" for column, cell in cells.items()}
        self.codes = {column: f"coalesce({cell}, -1)" for column, cell in cells.items()}
        self.labels, (positions,) = encode_columns([Column(found)], columns[0])
        self._positions = np.full(max(extremes) + 2 if indexed else len(texts) + 1, MISSING, np.int32)
        self._positions[codes] = positions

    def positions(self, column: str, fetched: Mapping[str, np.ndarray]) -> np.ndarray:
        return self._positions[fetched[column]] if self._known is None else self._known


def read_labels(table: Table, column: str) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels of a column that has no empty cell, and each row's position among them."""
    given = Labels(table, [column])
    positions = given.positions(column, table.fetch(given.codes))
    table.check(positions == MISSING, column)
    return given.labels, positions


class States:
    """The states in one column, or the tuples in several. With `bins`, numbers stand for the centre of their bin.

    `axes` holds, for each part of a state, its column and in a log of transitions that of the next state.
    """

    def __init__(self, table: Table, axes: Sequence[Sequence[str]], missing: Sequence[Any], bins: Bins) -> None:
        self._table, self._roles = table, list(zip(*axes, strict=True))
        self._axes = [] if bins else [Labels(table, columns, missing) for columns in axes]
        self.codes = {column: fields.number(table, column, missing) for columns in axes for column in columns if bins}
        self.codes |= {column: code for axis in self._axes for column, code in axis.codes.items()}
        self._grid = self._fit(axes, bins) if bins else None

    def read(self, fetched: Mapping[str, np.ndarray], rows: Any) -> tuple[np.ndarray, list[np.ndarray]]:
        """The labels, and the positions among them of the states and of any next states."""
        if self._grid is not None:
            return encode_columns([self._binned(self._grid, role, fetched, rows) for role in self._roles], "state")
        found = [
            [axis.positions(key, fetched) for axis, key in zip(self._axes, role, strict=True)] for role in self._roles
        ]
        if len(self._axes) == 1:
            return self._axes[0].labels, [positions for (positions,) in found]
        values = [as_objects([*axis.labels.tolist(), None]) for axis in self._axes]
        return encode_columns([zip_columns(list(map(Column, values, parts))) for parts in found], "state")

    def _fit(self, axes: Sequence[Sequence[str]], bins: Bins) -> Grid:
        """An axis without bounds runs from its least number to its greatest."""
        spans = []
        for columns, (low, high, number) in zip(axes, bins if len(bins) > 1 else [*bins] * len(axes), strict=True):
            if low is None or high is None:
                numbers = " UNION ALL ".join(f"SELECT {self.codes[column]} AS x FROM cells" for column in columns)
                ((low, high),) = self._table.rows(f"SELECT min(x), max(x) FROM ({numbers}) WHERE isfinite(x)")
                low, high = (low, high) if low != high else ((low or 0) - 0.5, (low or 0) + 0.5)
            spans.append((low, high, number))
        return Grid(*zip(*spans, strict=True))

    def _binned(self, grid: Grid, role: Sequence[str], fetched: Mapping[str, np.ndarray], rows: Any) -> Column:
        points = np.column_stack([fields.check_numbers(self._table, fetched[key], key, False, rows) for key in role])
        seen, codes = ~np.isnan(points).any(axis=1), np.full(len(points), MISSING)
        cells, codes[seen] = np.unique(grid(points[seen]), return_inverse=True)
        digits = 6 - np.floor(np.log10((grid.high - grid.low) / grid.bins)).astype(int)
        centres = [tuple(map(round, centre, digits.tolist())) for centre in grid.centres(cells).tolist()]
        return Column(as_objects([*(centre if len(role) > 1 else centre[0] for centre in centres), None]), codes)


def find_labels(wanted: Sequence[Any] | np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The position in `labels` of each label that a user wrote down, or ``MISSING``."""
    position = {tidy(text): k for k, text in enumerate(spelled(labels))} if len(wanted) else {}
    texts = (tidy(str(label)) for label in (wanted.tolist() if isinstance(wanted, np.ndarray) else wanted))
    spellings = ((text, text + ".0", text.removesuffix(".0")) for text in texts)
    return np.array([next((position[s] for s in each if s in position), MISSING) for each in spellings], np.int64)
