"""Tables of numbers, with or without a header."""

import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparseshift.errors import name_some
from sparseshift.io.columns import Wanted, plain_name, positions_in
from sparseshift.io.fields import NOT_A_NUMBER, as_double, each_cell
from sparseshift.io.spelling import is_date, is_failed_cell, is_number, is_remark, tidy
from sparseshift.io.tables import Table, open_table
from sparseshift.io.text import SEPARATORS, SPACES, Layout, split

_COMMENT = re.compile(r"[#%]+(\s|$)|sep=.$")
_INDEX_NAMES = {"date", "datetime", "timestamp", "id", "index", "unnamed:0"}
_NOR_A_NAME = "is no finite number. If the line is a header, begin each name with a letter"
_ENOUGH_ROWS = 10  # to tell what does not look like the rest


class Numbers(NamedTuple):
    values: np.ndarray
    names: list[str] | None
    separator: str | None


def read_table(
    path: str, *, header: bool | None = None, skip: Sequence[str] = (), decimal_comma: bool = False
) -> Numbers:
    """The columns of numbers, less an index and those to `skip`. `header` says whether the first row names them."""
    with open_table([path], lambda path, lines: _find_numbers(path, lines, header, decimal_comma)) as table:
        (part,) = table.parts
        named, remarks = any(part.names), part.layout.remarks if part.layout else frozenset()
        names = part.names if named else [str(k + 1) for k in range(len(part.names))]
        skipped = positions_in(path, names, {name: Wanted(name, remedy="check --skip-column") for name in skip if name})
        index = {*part.index, "__index_level_0__"}
        # pandas and R write the index as a first column without a name.
        used = [k for k, name in enumerate(names) if (name or k) and name not in index and k not in skipped.values()]
        if texts := [names[k] if named else k + 1 for k in used if k in remarks]:
            warnings.warn(f"{path}: the columns {name_some(texts)} hold text or dates, and are not used", stacklevel=1)
        used = [k for k in used if k not in remarks]
        if not used or not len(numbers := all_numbers(table, used)):
            raise ValueError(f"{path} has no rows of numbers")
        return Numbers(
            numbers, [tidy(names[k]) for k in used] if named else None, part.layout.separator if part.layout else None
        )


def refuse_labels(path: str, table: Numbers, *, header: bool, index: bool) -> None:
    """Among observations, refuse a first row that may be a `header` of numbers, and a column that may be an `index`."""
    values, first, rest = table.values, table.values[0], table.values[1:]
    enough = len(values) >= _ENOUGH_ROWS
    if header and enough and table.names is None and table.separator and len(set(first)) == len(first) > 1:
        whole = not (first % 1).any() and (rest % 1 == 0).mean() < 0.1
        apart = (abs(first - rest.mean(axis=0)) > 3 * np.ptp(rest, axis=0)).mean() >= 0.5
        if whole or apart or (len(first) > 2 and (np.diff(first) == 1).all() and first[0] not in range(1, 1000)):
            raise ValueError(
                f"{path}: its first row is unlike the rest; say which it is, with --header yes or --header no"
            )
    steps = np.diff(values, axis=0)
    counting = ((steps > 0).all(axis=0) | (steps < 0).all(axis=0)) & ~(values % 1).any(axis=0)
    for k, name in enumerate(table.names or map(str, range(1, len(first) + 1))) if index else ():
        if (counting[k] and enough) or plain_name(name) in _INDEX_NAMES:
            raise ValueError(
                f"{path}: column {name!r} looks like dates or ids, not a variable; "
                f"add --skip-column {name!r}, or --skip-column '' to keep it"
            )


def all_numbers(table: Table, positions: Sequence[int]) -> np.ndarray:
    """Select the columns at these positions, and fetch them as a (rows, columns) array of finite doubles."""
    columns = [f"x{position}" for position in positions]
    table.select(dict(zip(columns, positions, strict=True)))
    cells = each_cell([name if table.parts[0].layout else f"try_cast({name} AS DOUBLE)" for name in columns])
    value = f"coalesce({as_double(table, 'cell', columns)}, 'nan')"
    numbers = table.arrays(f"SELECT {value} AS x FROM {cells}")["x"].reshape(-1, len(columns))
    for row, column in np.argwhere(~np.isfinite(numbers))[:1]:
        table.refuse(row, columns[column], NOT_A_NUMBER if row or any(table.parts[0].names) else _NOR_A_NAME)
    return numbers


def _find_numbers(path: str, lines: list[str], header: bool | None, decimal_comma: bool) -> Layout:
    """The first line of nothing but numbers gives the separator and the width. The names, if any, stand above it."""
    marks = [mark for mark in SEPARATORS if mark != "," or not decimal_comma]
    filled = [k for k, line in enumerate(lines) if line.strip(' \t;,|"') and not _COMMENT.match(line)]
    if not filled:
        raise ValueError(f"{path} has only comments")
    separators = {
        k: next((m for m in marks if m in lines[k]), SPACES if lines[k].split()[1:] else marks[-2]) for k in filled
    }
    rows = {k: split(lines[k], separators[k]) or [""] for k in filled}
    data = [row for row in rows.values() if len(row) == len(rows[filled[-1]]) and any(map(is_number, row))]
    remarks = frozenset(
        k for k, cells in enumerate(zip(*data, strict=True)) if all(map(is_remark, filter(None, cells))) and any(cells)
    )
    for above, start in zip([None, *filled], filled, strict=False):
        indexed = above is not None and not rows[above][0] and len(rows[above]) == len(rows[start]) > 1
        cells = [
            cell for column, cell in enumerate(rows[start]) if column >= indexed and column not in remarks and cell
        ]
        if cells and all(map(is_number, cells)):
            break
    else:
        column, cell = min(enumerate(rows[filled[-1]]), key=lambda cell: (is_number(cell[1]), cell[0] in remarks))
        raise ValueError(
            f"{path} has no row of numbers only: line {filled[-1] + 1} holds {cell[:60]!r} in column {column + 1}; "
            "write numbers like -1234.5, and drop any column of text"
        )
    separator, row = separators[start], rows[start]
    width, counting = len(row), [str(column) for column in range(len(row))]  # the names that pandas gives
    if header:
        start = next(k for k in filled if len(split(lines[k], separator)) >= width)
        return Layout(start + 1, separator, split(lines[start], separator), remarks)
    if header is None and above is None and width > 1:
        dated = len(data) > 1 and is_date(data[1][0]) and not is_date(row[0])
        if row == ["", *counting[:-1]] or (0 in remarks and (dated or not row[0])):
            return Layout(start + 1, separator, row, remarks)
        if row == counting and any("." in lines[k] for k in filled[1:]):
            raise ValueError(
                f"{path}, line {start + 1} could be names or numbers; delete such a header, or write its 0 as 0.0"
            )
    for k in reversed([k for k in filled if k < start]):
        fields = split(lines[k], separator)
        # A cell that failed, or a number spelled in a way that is refused, must not pass for a name.
        numeric = [is_number(field) or is_failed_cell(field) for field in fields]
        wordy = not any(numeric) and any(letter.isalpha() for letter in lines[k])
        if len(fields) >= width and wordy:
            if k - 1 in rows and len(split(lines[k - 1], separator)) == len(fields):
                raise ValueError(f"{path}, lines {k} and {k + 1} could both name the columns; keep one")
            if len(fields) == width or separator != SPACES:
                return Layout(start, separator, fields, remarks)
        if (len(fields) == width and not wordy) or numeric[0]:
            start = k  # a row with a fault, which will be named
        elif k == start - 1:
            raise ValueError(
                f"{path}, line {k + 1}: {lines[k][:60]!r} does not name the {width} column{'s' * (width > 1)} below it"
            )
    return Layout(start, separator, [""] * width, remarks)
