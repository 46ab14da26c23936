"""Files of numbers: tables, ``.npy``, SciPy's ``.npz`` and Matrix Market."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from sparseshift.counts.archive import reading
from sparseshift.counts.labels import MAX_ROWS
from sparseshift.errors import TooLargeError
from sparseshift.io.market import read_market
from sparseshift.io.numbers import Numbers, read_table, refuse_labels

MAX_DENSE_ENTRIES = 2**31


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
        return read_table(path).values
    if kind == "counts":
        raise ValueError(f"{path} holds saved counts, which only the commands on chains read")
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
        return read_table(path)[:2]
    matrix = read_matrix(path)
    if isinstance(matrix, np.ndarray):
        return matrix, None
    if matrix.shape[0] * matrix.shape[1] > MAX_DENSE_ENTRIES:
        raise TooLargeError(f"{path} has shape {matrix.shape}, past the limit of {MAX_DENSE_ENTRIES:,} dense entries")
    return matrix.toarray(), None


def read_observations(path: str, header: bool | None, skip: Sequence[str]) -> tuple[np.ndarray, list[str] | None]:
    """`read_numbers` for one observation a row, where labels that are numbers must not pass for data."""
    if matrix_format(path) is not None:
        return read_numbers(path)
    table = read_table(path, header=header, skip=skip)
    refuse_labels(path, table, header=header is None, index=not skip)
    return table[:2]


def read_system(matrix_path: str, rhs_path: str, decimal: str | None) -> tuple[Any, np.ndarray, list[str] | None]:
    """A square matrix, its (n, k) right-hand sides, and their names."""

    def read(path: str, otherwise: Any) -> Numbers:
        return (
            Numbers(otherwise(path), None, None)
            if matrix_format(path)
            else read_table(path, decimal_comma=decimal == ",")
        )

    matrix, _, matrix_separator = read(matrix_path, read_matrix)
    b, names, separator = read(rhs_path, lambda path: read_numbers(path)[0])
    size = matrix.shape[0]
    if matrix.shape != (size, size):
        raise ValueError(f"{matrix_path} has shape {matrix.shape}, but must be square")
    if b.shape == (1, size):  # one vector, written along a line
        b, names = b.T, None
    if len(b) != size:
        header = f" below the header {names[0][:40]!r}" if names else ""
        raise ValueError(f"{rhs_path} has {len(b):,} rows of numbers{header}, but {matrix_path} has {size:,}")
    halves = b.shape[1] == 2 and not names and not (b % 1).any() and b[:, 1].min() >= 0
    if halves and decimal is None and separator == "," != matrix_separator:
        raise ValueError(f"{rhs_path} is two columns, or one with decimal commas; add --decimal . or --decimal ,")
    return matrix, b, names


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
