"""What the text of a column means: numbers, flags and times. Each function checks a column and returns its SQL."""

from collections.abc import Iterator, Sequence

import numpy as np

from sparseshift.io.tables import Table, has_text
from sparseshift.io.text import SPACES

_NOT_A_NUMBER = "is not a finite number; write it like -1234.5, without units, and with one decimal mark throughout"

_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_ONE_ORDER = ("%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%Y.%m.%d", "%Y-%m", "%b %Y")
_DAY_FIRST, _MONTH_FIRST = ("%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y"), ("%m/%d/%Y", "%m-%d-%Y")


def is_filled(table: Table, column: str) -> str:
    """SQL for whether a cell holds anything."""
    if table.type_of(column) == "VARCHAR":
        return has_text(column)
    if table.type_of(column) in ("FLOAT", "DOUBLE"):
        return f"coalesce(NOT isnan({column}), false)"
    return f"({column} IS NOT NULL)"


def number(table: Table, column: str, *, needed: str = "true", least: float | None = None) -> str:
    """SQL for finite doubles. Cells may be empty in the rows where the SQL condition `needed` is false."""
    value = as_double(table, column, [column])
    wrong = f"NOT coalesce(isfinite({value}), false) AND ({needed} OR {is_filled(table, column)})"
    table.check(column, wrong, _NOT_A_NUMBER)
    if least is not None:
        table.check(column, f"{value} < {least}", f"is below {least:g}")
    return value


def all_numbers(table: Table, positions: Sequence[int]) -> np.ndarray:
    """Select the columns at these positions, and fetch them as a (rows, columns) array of finite doubles."""
    columns = [f"x{position}" for position in positions]
    table.select(dict(zip(columns, positions, strict=True)))
    cells = ", ".join(f"try_cast({name} AS DOUBLE)" if table.layout is None else name for name in columns)
    value = as_double(table, "cell", columns)
    query = f"SELECT coalesce({value}, 'nan') AS x FROM (SELECT unnest([{cells}]) AS cell FROM cells)"
    numbers = table.arrays(query)["x"].reshape(-1, len(columns))
    if not np.isfinite(numbers).all():
        row, column = np.argwhere(~np.isfinite(numbers))[0]
        table.refuse(row, columns[column], _NOT_A_NUMBER)
    return numbers


def as_double(table: Table, cell: str, columns: list[str]) -> str:
    """SQL for `cell` as a double or NULL, read with the decimal mark that the cells of `columns` show."""
    plain = f"try_cast({cell} AS DOUBLE)"
    if table.layout is None or table.layout.separator == SPACES:
        return plain
    listed = ", ".join(columns)
    # Semicolons separate fields where the decimal mark is a comma, so there even 1.234 may be a thousand.
    marks = "[.,]" if table.layout.separator == ";" else ","
    each = columns[0] if len(columns) == 1 else f"unnest([{listed}])"
    unusual = "cell IS NOT NULL AND try_cast(cell AS DOUBLE) IS NULL OR regexp_matches(cell, ?)"
    if not table.rows(f"FROM (SELECT {each} AS cell FROM cells) WHERE {unusual} LIMIT 1", marks + r"\d{3}\s*$"):
        return plain
    ((comma, point, doubtful),) = table.rows(
        f"""SELECT min(place) FILTER (by_point IS NULL AND by_comma IS NOT NULL),
            min(place) FILTER (by_comma IS NULL AND by_point IS NOT NULL),
            min(place) FILTER (by_point <> by_comma AND regexp_matches(cell, '{marks}'))
        FROM (SELECT *, {_with_mark("cell", ".")} AS by_point, {_with_mark("cell", ",")} AS by_comma FROM (
            SELECT rowid * {len(columns)} + unnest(range({len(columns)})) AS place, unnest([{listed}]) AS cell
            FROM cells))"""
    )
    if doubtful is not None and comma is None and point is None:
        row, column = divmod(doubtful, len(columns))
        problem = "may have a decimal mark or a thousands separator; write it like 1234 or 1.2340"
        table.refuse(row, columns[column], problem)
    return _with_mark(cell, "," if comma is not None and (point is None or comma < point) else ".")


def _with_mark(cell: str, mark: str) -> str:
    """SQL for a number with this decimal mark, whose thousands may be set apart by the other one or by a space."""
    text, gap = f"replace(trim({cell}), '−', '-')", f"[{',.'.replace(mark, '')}\\pZ''’]"
    grouped = f"regexp_full_match({text}, '[-+]?[1-9][0-9]{{0,2}}({gap}[0-9]{{3}})+([{mark}][0-9]*)?')"
    digits = f"CASE WHEN {grouped} THEN regexp_replace({text}, '{gap}', '', 'g') ELSE {text} END"
    if mark == ",":
        digits = f"replace(replace({digits}, '.', '?'), ',', '.')"
    return f"try_cast({digits} AS DOUBLE)"


def flag(table: Table, column: str) -> str:
    """SQL for booleans. An empty cell is false, as in a column that only marks the last rows."""
    if table.type_of(column) == "BOOLEAN":
        return f"coalesce({column}, false)"
    value = f"""CASE WHEN {column}::VARCHAR IN ('0', 'false', 'False') THEN 0 WHEN NOT {is_filled(table, column)} THEN 0
        ELSE coalesce(try_cast({column} AS DOUBLE), try_cast(trim({column}::VARCHAR) AS BOOLEAN)::INT, -1) END"""
    table.check(column, f"{value} NOT IN (0, 1)", "is not true or false")
    return f"({value} = 1)"


def moment(table: Table, column: str, time_format: str | None) -> str:
    """SQL that sorts a column of numbers or dates by time. Dates that could give two orders are refused."""
    table.check(column, f"NOT {is_filled(table, column)}", "")
    if table.type_of(column) != "VARCHAR":
        return column
    text = f"trim({column})"
    table.rows("SET TimeZone = 'UTC'")  # a local zone would fold the hour that daylight saving skips
    if time_format is not None:
        table.rows("SET VARIABLE time_format = ?", time_format)
        value = f"try_strptime({text}, getvariable('time_format'))"
        table.check(column, f"{value} IS NULL", f"does not fit --time-format {time_format!r}")
        return value

    def spelled(days: tuple[str, ...]) -> str:
        formats = [day + clock for day in days for clock in _CLOCKS]
        # Without four digits, DuckDB would take the year 99 for later than the year 00.
        return f"CASE WHEN regexp_matches({text}, '^[^:]*[0-9]{{4}}') THEN try_strptime({text}, {formats}) END"

    day_first, month_first = spelled(_DAY_FIRST), spelled(_MONTH_FIRST)

    def readings() -> Iterator[str]:
        yield f"CASE WHEN regexp_full_match({text}, '[-+]?[0-9]+') THEN try_cast({text} AS BIGINT) END"  # nanoseconds
        yield f"CASE WHEN regexp_matches({text}, '^[0-9]{{4}}[-/]') THEN try_cast({text} AS TIMESTAMPTZ) END"
        yield from (spelled(_ONE_ORDER), day_first, month_first)
        yield f"nullif({as_double(table, column, [column])}, 'nan')"

    failures = []
    for value in readings():
        if not (failure := table.rows(f"SELECT rowid FROM cells WHERE {value} IS NULL LIMIT 1")):
            break
        failures.append(failure[0][0])
    else:
        problem = "fits no one spelling of numbers or dates for this column; give --time-format, as in '%d/%m/%y'"
        table.refuse(max(failures), column, problem)
    if value == day_first:
        _refuse_two_orders(table, column, day_first, month_first)
    return value


def _refuse_two_orders(table: Table, column: str, day_first: str, month_first: str) -> None:
    dates = f"SELECT {day_first} AS day, {month_first} AS month, first FROM "
    dates += f"(SELECT {column}, min(rowid) AS first FROM cells GROUP BY {column})"
    ((both_fit, row),) = table.rows(
        f"""SELECT bool_and(month IS NOT NULL), min(first) FILTER (month < earlier)
        FROM (SELECT *, lag(month) OVER (ORDER BY day) AS earlier FROM ({dates}))"""
    )
    if both_fit and row is not None:
        table.refuse(row, column, "could be day-first or month-first; say which, as in --time-format '%d/%m/%Y'")
