"""Find named columns in a table, and turn columns of labels into positions."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product

import numpy as np

from sparseshift.counts.labels import MISSING, encode
from sparseshift.errors import name_some
from sparseshift.io.fields import is_filled
from sparseshift.io.spelling import parse_labels, tidy
from sparseshift.io.tables import Table, chunks, open_table, within
from sparseshift.io.text import SEPARATORS, SPACES, Layout, split

_INTEGER_TYPE = re.compile(r"U?(TINYINT|SMALLINT|INTEGER)|BIGINT")
# Integers below this index an array of positions, which is much faster than a join.
_MOST_INDEXED = 2**25


@dataclass(frozen=True)
class Wanted:
    """A column to look for, and what to tell the user if a required one is absent."""

    name: str
    required: bool = True
    remedy: str = "rename one"


def plain_name(name: str) -> str:
    """The same for next_state, "Next State" and nextState."""
    return re.sub(r"[\s_-]", "", tidy(name).casefold())


@contextmanager
def open_columns(path: str, wanted: Mapping[str, Wanted]) -> Iterator[Table]:
    """Open a table with those of the columns that it has selected under their keys."""
    with open_table(path, lambda lines: _find_header(path, lines, wanted)) as table:
        found = {key: _position(path, table.names, column) for key, column in wanted.items()}
        table.select({key: position for key, position in found.items() if position is not None})
        yield table


def _find_header(path: str, lines: list[str], wanted: Mapping[str, Wanted]) -> Layout:
    """The first line that names the required columns. Failing that the likeliest line, for the message."""
    required = {plain_name(column.name) for column in wanted.values() if column.required}
    best, best_score = Layout(0, ",", []), (-1, 0)
    for separators in (SEPARATORS, [SPACES]):
        for number, line in enumerate(lines, start=1):
            for separator in (separator for separator in separators if separator in line):
                layout = Layout(number, separator, split(line.removeprefix("# "), separator))  # as NumPy writes it
                named = len(required.intersection(map(plain_name, layout.names)))
                if named == len(required):
                    return layout
                if separator != SPACES and (named, len(layout.names)) > best_score:
                    best, best_score = layout, (named, len(layout.names))
    names = best.names or [line for line in lines if line.strip()][:1]
    for column in wanted.values():
        _position(f"{path}, line {max(best.lines_above, 1)}", names, column)
    raise ValueError(f"{path} has one column only")


def _position(place: str, names: Sequence[str], column: Wanted) -> int | None:
    matches = [k for k, name in enumerate(names) if name == column.name]
    matches = matches or [k for k, name in enumerate(names) if plain_name(name) == plain_name(column.name)]
    if len(matches) > 1:
        raise ValueError(f"{place}: columns {matches[0] + 1} and {matches[1] + 1} are both {column.name!r}; rename one")
    if not matches and column.required:
        shown = name_some([name[:40] for name in names], 20)
        raise ValueError(f"{place}: no column {column.name!r} among {shown}; {column.remedy}")
    return matches[0] if matches else None


class LabelColumns:
    """The labels that some columns of ``cells`` share, and the position of each cell's label among them."""

    def __init__(self, table: Table, columns: Sequence[str]) -> None:
        self._table, self._dictionary = table, f"labels_of_{columns[0]}"
        self._indexed = False
        if all(_INTEGER_TYPE.fullmatch(table.type_of(column)) for column in columns):
            (extremes,) = table.rows(f"SELECT {', '.join(f'min({c}), max({c})' for c in columns)} FROM cells")
            self._indexed = all(value is not None and 0 <= value < _MOST_INDEXED for value in extremes)
        if self._indexed:
            seen = np.zeros(max(extremes) + 2, bool)
            for column, rows in product(columns, chunks(range(table.length))):
                seen[self._codes("cells", column, rows)] = True
            self.labels, positions = np.flatnonzero(seen[:-1]), np.cumsum(seen[:-1]) - 1
        else:
            cells = " UNION ".join(f"SELECT DISTINCT {self.cell(column)} AS label FROM cells" for column in columns)
            table.rows(f"CREATE TABLE {self._dictionary} AS FROM ({cells}) WHERE label IS NOT NULL")
            texts = table.arrays(f"FROM {self._dictionary}")["label"]
            self.labels, (positions,) = encode([parse_labels(list(map(tidy, texts)))], columns[0])
        self._positions = np.append(positions, MISSING)

    def cell(self, column: str) -> str:
        """SQL for a cell of ``cells``, NULL if it is empty."""
        return column if self._indexed else f"CASE WHEN {is_filled(self._table, column)} THEN {column}::VARCHAR END"

    def positions(self, relation: str, cell: str, rows: range) -> np.ndarray:
        """The position of `cell` in each of these rows of a relation, or ``MISSING`` where it is empty."""
        return self._positions[self._codes(relation, cell, rows)]

    def _codes(self, relation: str, cell: str, rows: range) -> np.ndarray:
        labels = f"(SELECT rowid AS place, {cell} AS label FROM {relation} WHERE {within(rows)})"
        if self._indexed:
            return self._table.arrays(f"SELECT coalesce(label::BIGINT, -1) AS code FROM {labels}")["code"]
        found = self._table.arrays(
            f"SELECT place, coalesce(d.rowid, -1) AS code FROM {labels} LEFT JOIN {self._dictionary} d USING (label)"
        )
        codes = np.empty(len(rows), np.int64)
        codes[found["place"] - rows.start] = found["code"]  # a join returns its rows in any order
        return codes
