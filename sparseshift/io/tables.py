"""One table file, opened in DuckDB: CSV, TSV and their gzip forms, or Parquet.

Nothing of the user's reaches a query as SQL. Columns are addressed by position, and DuckDB sees only a file of our own
naming in a private folder: a link to the Parquet file, or the decoded text below the header. Its own guessing is off,
and so are its lenient modes, which drop rows silently.
"""

import csv
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

import duckdb
import numpy as np

from sparseshift.errors import TooLargeError
from sparseshift.io.text import MAX_LINE_LENGTH, FindLayout, Layout, copy_rows, numbered_records
from sparseshift.runtime.threads import current_workers

MAX_COLUMNS = 20_000
CHUNK_ROWS = 2**22
# Past this much memory, DuckDB spills into the temporary folder.
MEGABYTES, MEGABYTES_PER_THREAD = 512, 128

# The characters that Python takes for white space, for DuckDB's patterns.
_BLANKS = r"\s\pZ\x0b\x1c-\x1f\x85"

_FAULTS = {
    "MISSING COLUMNS": "has fewer than the {width} fields expected",
    "TOO MANY COLUMNS": "has more than the {width} fields expected; quote any value that holds {separator!r}",
    "UNQUOTED VALUE": "has a quote that does not close where its field ends",
    "LINE SIZE OVER MAXIMUM": f"is past the limit of {MAX_LINE_LENGTH:,} bytes, or opens a quote that never closes",
}


@contextmanager
def open_table(path: str, find_layout: FindLayout) -> Iterator["Table"]:
    """Open a table. `find_layout` is shown the first lines of a text file."""
    with database() as (connection, folder):
        try:
            yield Table(path, folder / "rows", connection, find_layout)
        except (duckdb.Error, csv.Error, UnicodeDecodeError) as error:
            raise_interruption(error)
            cause = str(error).splitlines()[0].replace(str(folder / "rows"), path)
            raise ValueError(f"cannot read {path}: {cause}") from None
        except RuntimeError as error:
            raise_interruption(error)
            raise


@contextmanager
def database() -> Iterator[tuple[duckdb.DuckDBPyConnection, Path]]:
    """A database and the private folder it spills into. It can load no extension, and so reach no network."""
    with tempfile.TemporaryDirectory(prefix="sparseshift-") as folder:
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": os.path.join(folder, "spill"),
            "threads": current_workers(),
            "memory_limit": f"{MEGABYTES + MEGABYTES_PER_THREAD * current_workers()}MiB",
        }
        with duckdb.connect(config=settings) as connection:
            yield connection.execute("SET enable_progress_bar = false"), Path(folder)


def raise_interruption(error: Exception) -> None:
    """Raise the cause of a failed query if that was not the file."""
    if isinstance(error.__cause__, KeyboardInterrupt | SystemExit):
        raise error.__cause__
    if isinstance(error, duckdb.OutOfMemoryException):
        raise MemoryError("Split the table into several files, or point TMPDIR at a larger disk.") from error
    if isinstance(error, duckdb.IOException) and "spill" in str(error):
        raise OSError(f"{error}; point TMPDIR at a larger disk") from error


class Table:
    """An open table. After `select`, the relation ``cells`` holds the chosen columns and ``rowid``, from 0."""

    def __init__(self, path: str, copy: Path, connection: duckdb.DuckDBPyConnection, find_layout: FindLayout) -> None:
        self.path, self._copy, self._connection = path, copy, connection
        self.layout: Layout | None = None
        self.positions: Mapping[str, int] = {}
        self.length = 0
        with open(path, "rb") as file:
            magic = file.peek(4)[:4]
            if magic == b"PK\x03\x04":
                raise ValueError(f"{path} is a zip archive or a workbook, not a table; save it as CSV or Parquet")
            if magic != b"PAR1":
                self.layout = copy_rows(path, file, copy, find_layout)
        if self.layout is None:
            copy.symlink_to(os.path.abspath(path))
            literal = "'" + str(copy).replace("'", "''") + "'"  # a view takes no parameters
            self._source = f"read_parquet({literal}, hive_partitioning = false, file_row_number = true)"
            described = self.rows(f"DESCRIBE FROM {self._source}")[:-1]
            self.names, self._types = [row[0] for row in described], [row[1] for row in described]
        else:
            self.names, self._types = list(self.layout.names), ["VARCHAR"] * len(self.layout.names)
        if len(self.names) > MAX_COLUMNS:
            raise TooLargeError(f"{path} has {len(self.names):,} columns, past the limit of {MAX_COLUMNS:,}")

    def select(self, positions: Mapping[str, int]) -> None:
        """Put the columns at these positions into ``cells``, under the given names."""
        self.positions = positions
        chosen = ", ".join(f"c{position} AS {name}" for name, position in positions.items())
        columns = [f"c{position}" for position in range(len(self.names))]
        if self.layout is None:
            self.rows(f"CREATE VIEW cells AS SELECT {chosen}, rowid FROM {self._source} t({', '.join(columns)}, rowid)")
        else:
            self._parse(self.layout, columns, chosen)
        self.length = self.rows("SELECT count(*) FROM cells")[0][0]

    def type_of(self, column: str) -> str:
        return self._types[self.positions[column]]

    def rows(self, query: str, *parameters: Any) -> list[tuple[Any, ...]]:
        return self._connection.execute(query, parameters).fetchall()

    def arrays(self, query: str) -> dict[str, np.ndarray]:
        return dict(self._connection.execute(query).fetchnumpy())

    def check(self, column: str, wrong: str, problem: str) -> None:
        """Refuse the first row where the SQL condition `wrong` holds."""
        ((row,),) = self.rows(f"SELECT min(rowid) FROM cells WHERE {wrong}")
        if row is not None:
            self.refuse(row, column, problem)

    def refuse(self, row: int, column: str, problem: str) -> NoReturn:
        ((value,),) = self.rows(f"SELECT trim({column}::VARCHAR) FROM cells WHERE rowid = ?", int(row))
        found = f"holds {value[:60]!r}, which {problem}" if value else "is empty; fill it in or drop the row"
        name = self.names[self.positions[column]]
        raise ValueError(
            f"{self.path}, {self.place_of(row)}: column {repr(name) if name else self.positions[column] + 1} {found}"
        )

    def place_of(self, row: int) -> str:
        """Where the user finds a row: its line, or its number from 1 in a Parquet file."""
        if self.layout is None:
            return f"row {row + 1}"
        left_out = ("", _squeezed(self.layout.names))
        kept = (record for record in numbered_records(self._copy, self.layout) if _squeezed(record[1]) not in left_out)
        return f"line {_line(kept, row)}"

    def _parse(self, layout: Layout, columns: list[str], chosen: str) -> None:
        """Read every field as text. Empty rows are left out, and so is the header where files were joined."""
        types = ", ".join(f"{column}: 'VARCHAR'" for column in columns)
        first_name = layout.names[0] or " "
        # The first field settles most rows, which keeps the test of the whole row off the usual path.
        self.rows(
            f"""CREATE TABLE cells AS SELECT {chosen}
            FROM read_csv(?, columns = {{{types}}}, delim = ?, quote = '"', escape = '"', header = false,
                auto_detect = false, hive_partitioning = false, store_rejects = true, max_line_size = {MAX_LINE_LENGTH})
            WHERE CASE WHEN {has_text("c0")} AND NOT starts_with(c0, ?) THEN true
                ELSE regexp_replace(concat({", ".join(columns)}), '[{_BLANKS}]', '', 'g') NOT IN ('', ?) END""",
            *(str(self._copy), layout.delimiter, first_name, _squeezed(layout.names)),
        )
        faults = f"FROM reject_errors WHERE regexp_matches(csv_line, '[^{_BLANKS},;|]') ORDER BY line LIMIT 1"
        for record, kind, text in self.rows(f"SELECT line, error_type, csv_line {faults}"):
            line = _line(numbered_records(self._copy, layout), record - 1)
            fault = _FAULTS.get(kind, "is malformed").format(width=len(columns), separator=layout.separator)
            raise ValueError(f"{self.path}, line {line}: {text.strip()[:60]!r} {fault}")


def has_text(column: str) -> str:
    """SQL for whether a cell of text holds more than white space. Its first character mostly spares the pattern."""
    return f"coalesce({column} BETWEEN '!' AND '~' OR regexp_matches({column}, '[^{_BLANKS}]'), false)"


def chunks(rows: range) -> list[range]:
    """The rows in stretches that are small enough to fetch. No rows make one empty stretch."""
    return [rows[start : start + CHUNK_ROWS] for start in range(0, max(len(rows), 1), CHUNK_ROWS)]


def within(rows: range) -> str:
    """SQL for a stretch of rows, which DuckDB reads without scanning the rest."""
    return f"rowid >= {rows.start} AND rowid < {rows.stop}"


def _line(records: Iterator[tuple[int, list[str]]], skip: int) -> int | str:
    return next(islice(records, skip, None), ("unknown",))[0]


def _squeezed(fields: Iterable[str]) -> str:
    return "".join("".join(fields).split())
