"""What the cells of a column mean, as SQL: numbers, flags, times and ids."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sparseshift.errors import option
from sparseshift.io.tables import Table, as_text, has_text
from sparseshift.io.text import SPACES

NOT_A_NUMBER = "is not a finite number; write it like -1234.5, without units, and with one decimal mark throughout"

_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_ONE_ORDER = ("%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%Y.%m.%d", "%Y-%m", "%b %Y")
_DAY_FIRST, _MONTH_FIRST = ("%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y"), ("%m/%d/%Y", "%m-%d-%Y")
# Dates that would sort wrongly as the numbers that they look like: 01.2024, 31012024, 2024.9 before 2024.10, and 31.01.
_MONTH, _YEAR = "(0?[1-9]|1[0-2])", r"(19|20)\d\d"
_DATES_AS_NUMBERS = (
    (rf"{_MONTH}\.?{_YEAR}|[0-3]?\d[0-3]\d{_YEAR}", r"\.|^0"),
    (rf"{_YEAR}\.([1-9]|1[0-2])", r"\.1\d"),
    (r"[0-3]\d\.[0-3]\d", "^0"),
)


def is_filled(table: Table, column: str) -> str:
    """SQL for whether a cell holds anything."""
    if table.types[column] in ("FLOAT", "DOUBLE"):
        return f"coalesce(NOT isnan({column}), false)"
    return has_text(column) if table.types[column] == "VARCHAR" else f"({column} IS NOT NULL)"


def number(table: Table, column: str, missing: Sequence[str] = ()) -> str:
    """SQL for doubles, for `check_numbers`: NaN where a cell is empty or `missing`, infinite where it is no number."""
    otherwise = f"CASE WHEN {is_filled(table, column)} THEN 'inf' ELSE 'nan' END::DOUBLE"
    value = f"coalesce(nullif({as_double(table, column, [column])}, 'nan'), {otherwise})"
    if not missing:
        return value
    table.rows("SET VARIABLE gaps = ?", [spelling for gap in missing for spelling in (gap, f"{gap}.0")])
    return f"CASE WHEN trim({column}::VARCHAR) IN getvariable('gaps') THEN 'nan' ELSE {value} END"


def check_numbers(
    table: Table, values: np.ndarray, column: str, needed: Any = True, rows: Any = None, least: float = -np.inf
) -> np.ndarray:
    """Refuse what `number` could not read. Cells may be empty where they are not `needed`."""
    table.check(np.isinf(values) | (np.isnan(values) & needed), column, NOT_A_NUMBER, rows)
    table.check(values < least, column, f"is below {least:g}", rows)
    return values


def as_double(table: Table, cell: str, columns: list[str]) -> str:
    """SQL for `cell` as a double or NULL, read with the decimal mark that the cells of `columns` show."""
    plain = f"try_cast({cell} AS DOUBLE)"
    separators = {part.layout.separator for part in table.parts if part.layout} - {SPACES}
    if not separators:
        return plain
    # Semicolons separate fields where the decimal mark is a comma, so there even 1.234 may be a thousand.
    marks = "[.,]" if ";" in separators else ","
    unusual = "cell IS NOT NULL AND try_cast(cell AS DOUBLE) IS NULL OR regexp_matches(cell, ?)"
    if not table.rows(f"FROM {each_cell(columns)} WHERE {unusual} LIMIT 1", marks + r"\d{3}\s*$"):
        return plain
    ((comma, point, doubtful),) = table.rows(
        f"""SELECT min(place) FILTER (by_point IS NULL AND by_comma IS NOT NULL),
            min(place) FILTER (by_comma IS NULL AND by_point IS NOT NULL),
            min(place) FILTER (by_point <> by_comma AND regexp_matches(cell, '{marks}'))
        FROM (SELECT *, {_with_mark("cell", ".")} AS by_point, {_with_mark("cell", ",")} AS by_comma FROM (
            SELECT row_number() OVER () - 1 AS place, cell FROM {each_cell(columns)}))"""
    )
    if doubtful is not None and comma is None and point is None:
        row, column = divmod(doubtful, len(columns))
        problem = "may have a decimal mark or a thousands separator; write it like 1234 or 1.2340"
        table.refuse(row, columns[column], problem)
    return _with_mark(cell, "," if comma is not None and (point is None or comma < point) else ".")


def each_cell(values: list[str]) -> str:
    """SQL for the column ``cell``, which has these values of each row in turn."""
    if len(values) == 1:
        return f"(SELECT {values[0]} AS cell FROM cells)"
    # Unnesting the list where it is made takes time that grows with the square of its length.
    return f"(SELECT unnest(line) AS cell FROM (SELECT [{', '.join(values)}] AS line FROM cells))"


def _with_mark(cell: str, mark: str) -> str:
    """SQL for a number with this decimal mark, whose thousands may be set apart by the other one or by a space."""
    text, gap = f"replace(trim({cell}), '−', '-')", f"[{',.'.replace(mark, '')}\\pZ''’]"
    grouped = f"regexp_full_match({text}, '[-+]?[1-9][0-9]{{0,2}}({gap}[0-9]{{3}})+([{mark}][0-9]*)?')"
    digits = f"CASE WHEN {grouped} THEN regexp_replace({text}, '{gap}', '', 'g') ELSE {text} END"
    if mark == ",":
        digits = f"replace(replace({digits}, '.', '?'), ',', '.')"
    return f"try_cast({digits} AS DOUBLE)"


def flag(table: Table, column: str) -> str:
    """SQL for 1, 0, or -1 where a cell is neither true nor false. An empty one is false."""
    if table.types[column] == "BOOLEAN":
        return f"coalesce({column}, false)::TINYINT"
    value = f"coalesce(try_cast({column} AS DOUBLE), try_cast(trim({column}::VARCHAR) AS BOOLEAN)::INT)"
    return f"""CASE WHEN {column}::VARCHAR IN ('0', 'false', 'False') OR NOT {is_filled(table, column)} THEN 0
        WHEN {value} = 1 THEN 1 WHEN {value} = 0 THEN 0 ELSE -1 END::TINYINT"""


def identity(table: Table, column: str) -> str:
    """SQL for 64 bits that stand for an id, or NULL: an integer is itself, and any other id is hashed."""
    if is_integer(table, column):
        return f"{column}::BIGINT"
    raw = as_text(table, column)
    text = f"trim({raw})" if table.parts[0].frame is None else raw
    # One round of DuckDB's hash joins texts that differ in every eighth byte, so the second one shifts them.
    hashed = f"(hash({text}, '....' || {text}) >> 1)::BIGINT"
    return f"""CASE WHEN {raw} < ':' AND regexp_full_match({raw}, ' *(0|-?[1-9][0-9]{{0,17}})([.]0)? *')
        THEN {raw}::BIGINT WHEN {has_text(raw)} THEN {hashed} END"""


def is_integer(table: Table, column: str) -> bool:
    return (
        table.types[column].removeprefix("U") in ("TINYINT", "SMALLINT", "INTEGER") or table.types[column] == "BIGINT"
    )


def moment(table: Table, column: str, time_format: str | None) -> tuple[str, float | None]:
    """SQL for times as numbers, or NULL, and for dates how many of them make a second.

    Dates that could give two orders are refused.
    """
    kind, raw, remedy = table.types[column], as_text(table, column), option("time_format", "%d/%m/%Y")
    text = f"trim({raw})"
    if kind.startswith(("TIME", "DATE", "INTERVAL")):
        return (f"epoch_ns({column})", 1e9) if kind == "TIMESTAMP_NS" else (f"epoch_us({column})", 1e6)
    table.rows("SET TimeZone = 'UTC'")  # a local zone would fold the hour that daylight saving skips
    if time_format is not None:
        table.rows("SET VARIABLE time_format = ?", time_format)
        return f"epoch_us(try_strptime({text}, getvariable('time_format')))", 1e6
    for every, some in _DATES_AS_NUMBERS:
        fits = f"SELECT bool_and(regexp_full_match(t, '{every}')), bool_or(regexp_matches(t, '{some}')) FROM "
        fits += f"(SELECT {text} AS t FROM cells"
        if table.rows(f"{fits} LIMIT 1000)")[0][0] and all(table.rows(f"{fits})")[0]):
            table.refuse(0, column, f"may be a date; give {option('time_format', '%m.%Y')} or the like, or a number")
    if is_integer(table, column):
        return f"{column}::BIGINT", None
    if kind in ("FLOAT", "DOUBLE"):
        return f"nullif({column}::DOUBLE, 'nan')", None

    def spelled(days: tuple[str, ...]) -> str:
        formats = [day + clock for day in days for clock in _CLOCKS]
        # Without four digits, DuckDB would take the year 99 for later than the year 00.
        has_century = f"regexp_matches({text}, '^[^:]*[0-9]{{4}}')"
        return f"CASE WHEN {has_century} THEN epoch_us(try_strptime({text}, {formats})) END"

    day_first, month_first = spelled(_DAY_FIRST), spelled(_MONTH_FIRST)

    iso = f"""epoch_us(CASE WHEN regexp_full_match({raw}, '[0-9]{{4}}-[0-9-]+([ T][0-9:.]+)?')
        THEN try_cast({raw} AS TIMESTAMP)
        WHEN regexp_matches({text}, '^[0-9]{{4}}[-/]') THEN try_cast({text} AS TIMESTAMPTZ)::TIMESTAMP END)"""

    def readings() -> Iterator[tuple[str, float | None]]:
        yield f"CASE WHEN regexp_full_match({text}, '[-+]?[0-9]+') THEN try_cast({text} AS BIGINT) END", None
        yield from ((value, 1e6) for value in (iso, spelled(_ONE_ORDER), day_first, month_first))
        yield f"nullif({as_double(table, column, [column])}, 'nan')", None

    cells = "cells" if table.parts[0].frame is None else "(SELECT *, row_number() OVER () - 1 AS rowid FROM cells)"
    filled, failures = f"{cells} WHERE {has_text(raw)}", []
    for value, per_second in readings():
        rest = "AND rowid < 10000" * (value == iso)  # nothing else fits what starts so, and the fetch checks the rest
        if failure := table.rows(f"SELECT rowid FROM {filled} {rest} AND {value} IS NULL LIMIT 1"):
            failures.append(failure[0][0])
            continue
        if value == day_first:
            dates = f"SELECT {column}, min(rowid) AS first FROM {filled} GROUP BY {column}"
            ((both_fit, row),) = table.rows(
                f"""SELECT bool_and(month IS NOT NULL), min(first) FILTER (month < earlier) FROM (SELECT first,
                {month_first} AS month, lag(month) OVER (ORDER BY {day_first}) AS earlier FROM ({dates}))"""
            )
            if both_fit and row is not None:
                table.refuse(row, column, f"could be day-first or month-first; say which, as in {remedy}")
        return value, per_second
    return table.refuse(max(failures), column, f"fits no one spelling of numbers or dates; give {remedy} or the like")
