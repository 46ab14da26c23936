"""Tables in DuckDB: CSV, TSV and their gzip forms, Parquet, and pandas, polars or Arrow tables.

Nothing of the user's reaches a query as SQL. Columns are addressed by position, and DuckDB sees only a file of our own
naming in a private folder: a link to the Parquet file, or the decoded text below the header. Its own guessing is off,
and so are its lenient modes, which drop rows silently.
"""

import csv
import json
import os
import tempfile
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

import duckdb
import numpy as np

from sparseshift.counts.columns import column_names, select_columns, table_columns
from sparseshift.errors import TooLargeError
from sparseshift.io.text import MAX_LINE_LENGTH, FindLayout, Layout, copy_rows, numbered_records
from sparseshift.runtime.stopping import stopped_by
from sparseshift.runtime.threads import current_workers

MAX_COLUMNS = 20_000
CHUNK_ROWS = 2**22
# Past this much memory, DuckDB spills into the temporary folder. It cannot spill the buffers that each column needs.
MEGABYTES, MEGABYTES_PER_THREAD, COLUMNS_PER_MEGABYTE = 512, 128, 2

# The characters that Python takes for white space, for DuckDB's patterns.
_BLANKS = r"\s\pZ\x0b\x1c-\x1f\x85"

_FAULTS = {
    "MISSING COLUMNS": "has fewer than the {width} fields expected",
    "TOO MANY COLUMNS": "has more than the {width} fields expected; quote any value that holds {separator!r}",
    "UNQUOTED VALUE": "has a quote that does not close where its field ends",
    "LINE SIZE OVER MAXIMUM": f"is past the limit of {MAX_LINE_LENGTH:,} bytes, or opens a quote that never closes",
}


@contextmanager
def database() -> Iterator[tuple[duckdb.DuckDBPyConnection, Path]]:
    """A database and the private folder it spills into. It can load no extension, and so reach no network."""
    with tempfile.TemporaryDirectory(prefix="sparseshift-") as folder:
        settings: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        settings |= {"temp_directory": os.path.join(folder, "spill"), "threads": current_workers()}
        with (
            duckdb.connect(config=settings | {"python_enable_replacements": False}) as connection,
            stopped_by(connection.interrupt),
        ):
            try:
                yield make_room(connection.execute("SET enable_progress_bar = false"), 0), Path(folder)
            except (duckdb.Error, RuntimeError) as error:
                if str(error) == "Query interrupted":  # DuckDB 2.0 drops the exception of the signal that stopped it
                    connection.interrupt()
                    raise error.__cause__ or KeyboardInterrupt() from None
                if isinstance(error, duckdb.OutOfMemoryException):
                    raise MemoryError(
                        "Split the table into several files, or point TMPDIR at a larger disk."
                    ) from error
                if isinstance(error, duckdb.IOException) and "spill" in str(error):
                    raise OSError(f"{error}; point TMPDIR at a larger disk") from error
                raise


def make_room(connection: duckdb.DuckDBPyConnection, columns: int) -> duckdb.DuckDBPyConnection:
    megabytes = MEGABYTES + (MEGABYTES_PER_THREAD + columns // COLUMNS_PER_MEGABYTE) * current_workers()
    return connection.execute(f"SET memory_limit = '{megabytes}MiB'")


@contextmanager
def open_table(sources: Sequence[Any], find_layout: FindLayout) -> Iterator["Table"]:
    """Open some files as one table, or one data frame. `find_layout` is shown the first lines of each text file."""
    table = None
    try:
        with database() as (connection, folder):
            table = Table(connection)
            for number, source in enumerate(sources):
                table.add(source, folder / f"rows-{number}", find_layout)
            yield table
    except (duckdb.Error, csv.Error, UnicodeDecodeError) as error:
        cause, parts = str(error).splitlines()[0], table.parts if table else []
        part = next((part for part in reversed(parts) if str(part.copy) in cause), None)
        name = part.name if part else ", ".join(part.name for part in parts[:3])
        raise ValueError(f"cannot read {name}: {cause.replace(str(part.copy), name) if part else cause}") from None


class Part:
    """One file or frame of a table. `layout` is that of a text file, and `index` the columns that pandas added."""

    def __init__(self, source: Any, copy: Path) -> None:
        self.name = source if isinstance(source, str) else "the table"
        self.frame: Any = None if isinstance(source, str) else source
        self.copy, self.first_row, self.length = copy, 0, 0
        self.layout: Layout | None = None
        self.names: Sequence[Any] = []
        self.index: list[Any] = []
        self.positions: Mapping[str, int] = {}


class Table:
    """An open table. After `select`, the relation ``cells`` holds the chosen columns, and in files a ``rowid``."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection, self.length = connection, 0
        self.parts: list[Part] = []
        self.types: dict[str, str] = {}

    def add(self, source: Any, copy: Path, find_layout: FindLayout) -> None:
        self.parts.append(part := Part(source, copy))
        if part.frame is not None:
            part.names = column_names(source)
            return
        with open(source, "rb") as file:
            magic = file.peek(4)[:4]
            if magic == b"PK\x03\x04":
                raise ValueError(f"{source} is a zip archive or a workbook, not a table; save it as CSV or Parquet")
            if magic != b"PAR1":
                part.layout = copy_rows(source, file, copy, find_layout)
        if part.layout is None:
            copy.symlink_to(os.path.abspath(source))
            self._read_schema(part)
        else:
            part.names = part.layout.names
        if len(part.names) > MAX_COLUMNS:
            raise TooLargeError(f"{source} has {len(part.names):,} columns, past the limit of {MAX_COLUMNS:,}")
        make_room(self._connection, max(len(part.names) for part in self.parts))

    def select(self, *positions: Mapping[str, int]) -> None:
        """Put the columns at these positions, one mapping a part, into ``cells`` under the given keys."""
        for number, (part, chosen) in enumerate(zip(self.parts, positions, strict=True)):
            part.positions, part.first_row = chosen, self.length
            self._load(part, "part" if number else "cells")
            counting = f"SELECT count(*) FROM {'part' if number else 'cells'}"
            part.length = self.rows(counting)[0][0] if part.frame is None else len(part.frame)
            self.length += part.length
            for key, kind in self._describe("part").items() if number else ():
                if self.types[key] not in (kind, "VARCHAR"):
                    self.rows(f"ALTER TABLE cells ALTER {key} TYPE VARCHAR")
            if number:
                self.rows("INSERT INTO cells BY NAME FROM part")
            self.types = self._describe("cells")

    def reshape(self, query: str, *parameters: Any) -> None:
        """Replace ``cells`` by a query on it, whose column ``origin`` is the row that each of its rows came from."""
        self.rows(f"CREATE TABLE reshaped AS {query}", *parameters)
        self.rows(f"DROP {'VIEW' if 'rowid' in self.types else 'TABLE'} cells; ALTER TABLE reshaped RENAME TO cells")
        self.types, self.length = self._describe("cells"), self.rows("SELECT count(*) FROM cells")[0][0]

    def rows(self, query: str, *parameters: Any) -> list[tuple[Any, ...]]:
        return self._connection.execute(query, parameters).fetchall()

    def arrays(self, query: str) -> dict[str, np.ndarray]:
        return dict(self._connection.execute(query).fetchnumpy())

    def fetch(self, values: Mapping[str, str], rows: range | None = None, relation: str = "cells") -> dict[str, Any]:
        """Some SQL values by name, in all rows or a stretch of them, which DuckDB reads without scanning the rest."""
        where = (
            "" if rows is None or len(rows) == self.length else f"WHERE rowid >= {rows.start} AND rowid < {rows.stop}"
        )
        listed = ", ".join(f'{value} AS "{name}"' for name, value in values.items())
        return self.arrays(f"SELECT {listed} FROM {relation} {where}") if values else {}

    def plain_integers(self, column: str) -> np.ndarray | None:
        """A frame's column where it lies, if that is a full column of integers or of timestamps (as their ticks)."""
        (part, *_), kind = self.parts, self.types.get(column)
        if part.frame is None or kind not in ("BIGINT", "INTEGER", "TIMESTAMP", "TIMESTAMP_NS"):
            return None
        values = np.asarray(table_columns(part.frame)[part.positions[column]])
        if values.dtype.kind == "M" and not np.isnat(values).any():
            return values.astype("M8[ns]" if kind == "TIMESTAMP_NS" else "M8[us]", copy=False).view(np.int64)
        return values.astype(np.int64, copy=False) if values.dtype.kind == "i" else None

    def check(self, wrong: np.ndarray, column: str, problem: str = "", rows: Any = None) -> None:
        """Refuse the first row that is `wrong`. `rows` gives each one's row in ``cells``, unless all are in order."""
        if wrong.any():
            self.refuse(int(wrong.argmax() if rows is None else np.asarray(rows)[wrong].min()), column, problem)

    def refuse(self, row: int, column: str, problem: str) -> NoReturn:
        ((value,),) = self.rows(f"SELECT trim({as_text(self, column)}) FROM cells LIMIT 1 OFFSET {int(row)}")
        found = f"holds {value[:60]!r}, which {problem}" if value else "is empty; fill it in or drop the row"
        position = self.parts[0].positions.get(column)
        name = "a cell" if position is None else f"column {self.parts[0].names[position] or position + 1!r}"
        raise ValueError(f"{', '.join(self.place_of(row))}: {name} {found}")

    def place_of(self, row: int) -> tuple[str, str]:
        """Where the user finds a row: the file, and its line, or its number from 1 in Parquet and from 0 in a frame."""
        if "origin" in self.types:
            ((row,),) = self.rows("SELECT origin FROM cells WHERE rowid = ?", int(row))
        part = self.parts[bisect_right(self.parts, row, key=lambda part: part.first_row) - 1]
        if part.layout is None:
            return part.name, f"row {row - part.first_row + (part.frame is None)}"
        left_out = ("", _squeezed(part.layout.names))
        kept = (record for record in numbered_records(part.copy, part.layout) if _squeezed(record[1]) not in left_out)
        return part.name, f"line {_line(kept, row - part.first_row)}"

    def _describe(self, relation: str) -> dict[str, str]:
        return {name: kind for name, kind, *_ in self.rows(f"DESCRIBE {relation}")}

    def _read_schema(self, part: Part) -> None:
        """The names as the file has them: ``read_parquet`` renames those that differ only in letter case."""
        part.names, nested = [], 0
        for name, children in self.rows("SELECT name, num_children FROM parquet_schema(?)", str(part.copy))[1:]:
            part.names += [] if nested else [name]
            nested += (children or 0) - bool(nested)
        for (note,) in self.rows("SELECT value FROM parquet_kv_metadata(?) WHERE key = 'pandas'", str(part.copy)):
            part.index = json.loads(note).get("index_columns", [])
            part.index = [name for name in part.index if isinstance(name, str)]  # a range has no column

    def _load(self, part: Part, relation: str) -> None:
        chosen = ", ".join(f"c{position} AS {key}" for key, position in part.positions.items())
        columns = [f"c{position}" for position in range(len(part.names))]
        if part.frame is not None:
            self._connection.register(relation, select_columns(part.frame, part.positions))
        elif part.layout is not None:
            self._parse(part, part.layout, columns, f"CREATE OR REPLACE TABLE {relation} AS SELECT {chosen}")
        else:
            in_place = len(self.parts) == 1 and "file_row_number" not in map(str.lower, part.names)
            kind, row = ("VIEW", ", rowid") if in_place else ("TABLE", "")
            path = str(part.copy).replace("'", "''")  # a view takes no parameters
            file = f"'{path}', hive_partitioning = false, can_have_nan = true, file_row_number = {in_place}"
            source = f"read_parquet({file}) t({', '.join(columns)}{row})"
            self.rows(f"CREATE OR REPLACE {kind} {relation} AS SELECT {chosen}{row} FROM {source}")

    def _parse(self, part: Part, layout: Layout, columns: list[str], select: str) -> None:
        """Read every field as text. Empty rows are left out, and so is the header where files were joined."""
        types = ", ".join(f"{column}: 'VARCHAR'" for column in columns)
        # The first field settles most rows, which keeps the test of the whole row off the usual path.
        self.rows(
            f"""{select} FROM read_csv(?, columns = {{{types}}}, delim = ?, quote = '"', escape = '"', header = false,
                auto_detect = false, hive_partitioning = false, store_rejects = true, max_line_size = {MAX_LINE_LENGTH})
            WHERE CASE WHEN {has_text("c0")} AND NOT starts_with(c0, ?) THEN true
                ELSE regexp_replace(concat({", ".join(columns)}), '[{_BLANKS}]', '', 'g') NOT IN ('', ?) END""",
            *(str(part.copy), layout.delimiter, layout.names[0] or " ", _squeezed(layout.names)),
        )
        faults = f"FROM reject_errors WHERE regexp_matches(csv_line, '[^{_BLANKS},;|]') ORDER BY line LIMIT 1"
        for record, kind, text in self.rows(f"SELECT line, error_type, csv_line {faults}"):
            line = _line(numbered_records(part.copy, layout), record - 1)
            fault = _FAULTS.get(kind, "is malformed").format(width=len(columns), separator=layout.separator)
            raise ValueError(f"{part.name}, line {line}: {text.strip()[:60]!r} {fault}")


def as_text(table: Table, column: str) -> str:
    """SQL for a cell as text. NaN is how a column of floats leaves a cell empty."""
    return f"nullif({column}, 'nan')::VARCHAR" if table.types[column] in ("FLOAT", "DOUBLE") else f"{column}::VARCHAR"


def has_text(text: str) -> str:
    """SQL for whether a cell of text holds more than white space. Its first character mostly spares the pattern."""
    return f"coalesce({text} BETWEEN '!' AND '~' OR regexp_matches({text}, '[^{_BLANKS}]'), false)"


def chunks(rows: range) -> list[range]:
    """The rows in stretches that are small enough to fetch. No rows make one empty stretch."""
    return [rows[start : start + CHUNK_ROWS] for start in range(0, max(len(rows), 1), CHUNK_ROWS)]


def _line(records: Iterator[tuple[int, list[str]]], skip: int) -> int | str:
    return next(islice(records, skip, None), ("unknown",))[0]


def _squeezed(fields: Iterable[str]) -> str:
    return "".join("".join(fields).split())
