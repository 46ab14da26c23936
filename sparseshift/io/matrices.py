"""Files of numbers: tables, ``.npy``, SciPy's ``.npz`` and Matrix Market."""

import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from sparseshift.counts.archive import reading
from sparseshift.counts.labels import MAX_ROWS
from sparseshift.errors import TooLargeError, name_some
from sparseshift.io.fields import all_numbers
from sparseshift.io.market import read_market
from sparseshift.io.spelling import is_failed_cell, is_number, is_remark, tidy
from sparseshift.io.tables import open_table
from sparseshift.io.text import SEPARATORS, SPACES, Layout, split

MAX_DENSE_ENTRIES = 2**31

_COMMENT = re.compile(r"[#%]+(\s|$)|sep=.$")
_NO_LETTERS = re.compile(r"[\W\d]+")


def matrix_format(path: str) -> str | None:
    """One of "counts", "npz", "npy" and "mtx", or None for a table."""
    name = Path(path).name.lower()
    if name.endswith((".mtx", ".mtx.gz")):
        return "mtx"
    if not Path(path).is_file():  # a pipe can be read only once
        return None
    with open(path, "rb") as file:
        magic = file.read(32)
    if magic.startswith(b"PK\x03\x04") or name.endswith(".npz"):
        with reading(path, "an .npz archive"), zipfile.ZipFile(path) as archive:
            members = archive.namelist()
        return "counts" if "header.npy" in members else "npz" if any(m.endswith(".npy") for m in members) else None
    return "npy" if magic.startswith(b"\x93NUMPY") else "mtx" if b"%%matrixmarket" in magic.lower() else None


def read_matrix(path: str) -> np.ndarray | scipy.sparse.csr_array:
    """A matrix of finite doubles, sparse if its file is. A vector becomes one column."""
    kind = matrix_format(path)
    if kind is None:
        return _read_table(path)[0]
    if kind == "counts":
        raise ValueError(f"{path} holds saved counts, which only the commands `values` and `count` read")
    matrix = read_market(path) if kind == "mtx" else _read_numpy(path, kind)
    with reading(path, "a matrix"):
        if matrix.dtype.kind not in "biuf" or matrix.ndim not in (1, 2):
            raise ValueError(f"it holds {matrix.dtype} of shape {matrix.shape}, not a real vector or matrix")
        if max(matrix.shape) > MAX_ROWS:
            raise TooLargeError(f"its shape {matrix.shape} is past the limit of {MAX_ROWS:,} rows or columns")
        matrix = matrix.reshape((-1, 1)) if matrix.ndim == 1 else matrix
        sparse = scipy.sparse.issparse(matrix)
        matrix = scipy.sparse.csr_array(matrix.astype(float)) if sparse else np.asarray(matrix, dtype=float)
        if not np.isfinite(matrix.data if sparse else matrix).all():
            entries = scipy.sparse.coo_array(matrix)
            k = np.argmin(np.isfinite(entries.data))
            raise ValueError(f"row {entries.row[k] + 1}, column {entries.col[k] + 1} holds {entries.data[k]}")
    return matrix


def read_numbers(path: str) -> tuple[np.ndarray, list[str] | None]:
    """A dense (rows, columns) array of finite doubles, and the names of its columns if the file has a header."""
    if matrix_format(path) is None:
        return _read_table(path)
    matrix = read_matrix(path)
    if isinstance(matrix, np.ndarray):
        return matrix, None
    if matrix.shape[0] * matrix.shape[1] > MAX_DENSE_ENTRIES:
        raise TooLargeError(f"{path} has shape {matrix.shape}, past the limit of {MAX_DENSE_ENTRIES:,} dense entries")
    return matrix.toarray(), None


def _read_numpy(path: str, kind: str) -> Any:
    with reading(path, f"an .{kind} file"):
        if kind == "npy":
            return np.load(path, allow_pickle=False)
        with np.load(path, allow_pickle=False) as archive:
            if len(archive.files) == 1:
                return np.asarray(archive[archive.files[0]])
            if "format" not in archive:
                raise ValueError(f"it holds the arrays {', '.join(archive.files)}; write it with scipy.sparse.save_npz")
        return _sound(scipy.sparse.load_npz(path))


def _sound(matrix: Any) -> Any:
    """``load_npz`` accepts indices that make SciPy's compiled loops read and write outside their arrays."""
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
        if (matrix.indptr[1:] < matrix.indptr[:-1]).any():  # their differences, which SciPy tests, can overflow
            raise ValueError("its row pointers decrease")
    if matrix.format == "bsr" and np.remainder(matrix.shape, matrix.blocksize).any():
        raise ValueError("its blocks do not fill its shape")
    if matrix.format == "dia" and ((matrix.offsets < -MAX_ROWS) | (matrix.offsets > MAX_ROWS)).any():
        raise ValueError("its diagonals lie outside it")
    return matrix


def _read_table(path: str) -> tuple[np.ndarray, list[str] | None]:
    with open_table(path, lambda lines: _find_numbers(path, lines)) as table:
        has_header = any(table.names)
        # pandas and R write the index as a first column without a name.
        used = [k for k, name in enumerate(table.names) if not (has_header and k == 0 and not name)]
        used = [k for k in used if not table.names[k].startswith("__index_level_")]
        if remarks := [k for k in used if table.layout is not None and k in table.layout.remarks]:
            named = name_some([table.names[k] or k + 1 for k in remarks])
            warnings.warn(f"{path}: the columns {named} hold text or dates, and are not used", stacklevel=1)
            used = [k for k in used if k not in remarks]
        if not used or not len(numbers := all_numbers(table, used)):
            raise ValueError(f"{path} has no rows of numbers")
        return numbers, [tidy(table.names[k]) for k in used] if has_header else None


def _separator(line: str) -> str:
    return next((mark for mark in SEPARATORS if mark in line), SPACES if len(line.split()) > 1 else ",")


def _find_numbers(path: str, lines: list[str]) -> Layout:
    """The first line of nothing but numbers gives the separator and the width. The names, if any, stand above it."""
    filled = [k for k, line in enumerate(lines) if line.strip(' \t;,|"') and not _COMMENT.match(line)]
    separators = {k: _separator(lines[k]) for k in filled}
    rows = {k: split(lines[k], separators[k]) or [""] for k in filled}
    remarks = _remarks(list(rows.values()))
    for above, start in zip([None, *filled], filled, strict=False):
        row = rows[start]
        indexed = above is not None and not rows[above][0] and len(rows[above]) == len(row) > 1
        cells = [field for column, field in enumerate(row) if column >= indexed and column not in remarks]
        if cells and all(map(is_number, cells)):
            break
    else:
        if not filled:
            raise ValueError(f"{path} has only comments")
        k = filled[-1]
        column, field = min(enumerate(rows[k]), key=lambda cell: (is_number(cell[1]), cell[0] in remarks))
        raise ValueError(
            f"{path} has no row of numbers only: line {k + 1} holds {field[:60]!r} in column {column + 1}; "
            "write numbers like -1234.5, and drop any column of text"
        )
    separator, width = separators[start], len(row)
    counting = [str(column) for column in range(width)]  # the names that pandas gives to unnamed columns
    if above is None and width > 1 and row == counting and any("." in lines[k] for k in filled[1:]):
        raise ValueError(f"{path}, line {start + 1} could be names or numbers; delete it, or write its 0 as 0.0")
    for k in reversed([k for k in filled if k < start]):
        fields = split(lines[k], separator)
        # A cell that failed, or a number spelled in a way that is refused, must not pass for a name.
        numeric = [is_number(field) or is_failed_cell(field) or bool(_NO_LETTERS.fullmatch(field)) for field in fields]
        if len(fields) >= width and (not any(numeric) or fields == ["", *counting[:-1]]):
            if k - 1 in rows and len(split(lines[k - 1], separator)) == len(fields):
                raise ValueError(f"{path}, lines {k} and {k + 1} could both name the columns; keep one")
            if len(fields) == width or separator != SPACES:
                return Layout(start, separator, fields, remarks)
        if any(numeric if len(fields) == width else numeric[:1]):
            start = k  # a row with a fault, which will be named
        elif k == start - 1:
            raise ValueError(
                f"{path}, line {k + 1}: {lines[k][:60]!r} does not name the {width} column{'s' * (width > 1)} below it"
            )
    return Layout(start, separator, [""] * width, remarks)


def _remarks(rows: list[list[str]]) -> frozenset[int]:
    """The columns that hold nothing but text or dates, in the rows that are as wide as the last and have a number."""
    data = [row for row in rows if len(row) == len(rows[-1]) and any(map(is_number, row))]
    return frozenset(k for k, column in enumerate(zip(*data, strict=True)) if all(map(is_remark, column)))
