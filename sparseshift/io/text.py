"""The lines of a text table: where its rows start, and which line a row came from."""

import csv
import gzip
import io
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from sparseshift.errors import TooLargeError

SEPARATORS = ("\t", ";", ",", "|")
SPACES = " "
HEAD_LINES = 1000
MAX_LINE_LENGTH = 2**21


@dataclass(frozen=True)
class Layout:
    """How many lines precede the rows, what separates fields (``SPACES``: any white space), and the columns' names."""

    lines_above: int
    separator: str
    names: Sequence[str]
    remarks: frozenset[int] = frozenset()  # in a table of numbers, the columns of text

    @property
    def delimiter(self) -> str:
        """The separator in the copy that `copy_rows` makes."""
        return "\t" if self.separator == SPACES else self.separator


FindLayout = Callable[[str, list[str]], Layout]  # from the path and the first lines


def split(line: str, separator: str, *, trim: bool = True) -> list[str]:
    """The trimmed fields of one line, without the empty ones that a spreadsheet leaves at its end."""
    raw = line.split() if separator == SPACES else next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    fields = [field.strip() for field in raw]
    while trim and fields and not fields[-1]:
        fields.pop()
    return fields


def copy_rows(path: str, file: io.BufferedReader, copy: Path, find_layout: FindLayout) -> Layout:
    """Write the lines below the header to `copy`, unzipped and with one kind of line end.

    On its own, DuckDB passes a gzip file whose checksum is wrong, and fails on mixed line ends or a quote in a title.
    """
    stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    try:
        with io.TextIOWrapper(stream, encoding="utf-8-sig") as text, copy.open("w", encoding="utf-8") as rows:
            head = list(islice(iter(lambda: text.readline(MAX_LINE_LENGTH), ""), HEAD_LINES))
            if not any(map(str.strip, head)):
                raise ValueError(f"{path} is empty")
            if max(map(len, head)) == MAX_LINE_LENGTH:
                raise TooLargeError(f"{path} has a line past the limit of {MAX_LINE_LENGTH:,} characters")
            layout = find_layout(path, [line.rstrip("\n") for line in head])
            if layout.separator == SPACES:
                for lines in (head[layout.lines_above :], text):
                    rows.writelines("\t".join(line.split()) + "\n" for line in lines)
            else:
                rows.writelines(head[layout.lines_above :])
                shutil.copyfileobj(text, rows, 2**20)
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end + 20]
        raise ValueError(f"{path} is not UTF-8 text, near {near!r}; save it as UTF-8 CSV") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is a damaged gzip file: {error}") from None
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror}, while copying it into TMPDIR", path) from error
    return layout


def numbered_records(copy: Path, layout: Layout) -> Iterator[tuple[int, list[str]]]:
    """Each record of the copy, and the line of the user's file on which it starts. Slow: only for messages."""
    with copy.open(encoding="utf-8", newline="") as text:
        records = csv.reader(text, delimiter=layout.delimiter, skipinitialspace=True)
        while True:
            line = layout.lines_above + records.line_num + 1
            try:
                yield line, [field.strip() for field in next(records)]
            except StopIteration:
                return
            except csv.Error:  # a field too long for the csv module, as an unclosed quote makes
                yield line, ["..."]
