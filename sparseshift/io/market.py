"""Matrix Market files, read as tables.

``scipy.io.mmread`` stops at the first character of a number that it does not know, so that Fortran's 1.5D+02 becomes
1.5, and it can crash the process on a last line that is cut short.
"""

import re

import numpy as np
from scipy.sparse import coo_array

from sparseshift.io.numbers import all_numbers
from sparseshift.io.tables import open_table
from sparseshift.io.text import SPACES, Layout

_BANNER = re.compile(
    r"%%MatrixMarket\s+matrix\s+(coordinate|array)\s+(real|double|(?:unsigned-)?integer|pattern)\s+"
    r"(general|symmetric|skew-symmetric)",
    re.IGNORECASE,
)
_MIRROR = {"general": 0, "symmetric": 1, "skew-symmetric": -1}


def read_market(path: str) -> np.ndarray | coo_array:
    """A real matrix: sparse from the coordinate form, dense from the array form."""
    heading = _Heading()
    with open_table([path], heading.read) as table:
        numbers = all_numbers(table, range(len(table.parts[0].names)))
        if len(numbers) != heading.entries:
            raise ValueError(f"{path} announces {heading.entries:,} entries, but has {len(numbers):,}")
        if heading.dense:
            return _dense(numbers.ravel(), heading.shape, heading.mirror)
        for axis, (name, size) in enumerate(zip(table.types, heading.shape, strict=False)):
            index = numbers[:, axis]
            table.check((index < 1) | (index > size) | (index % 1 != 0), name, f"is not an index from 1 to {size}")
    row, column = numbers[:, :2].T.astype(np.int64) - 1
    value = numbers[:, 2] if numbers.shape[1] == 3 else np.ones(len(numbers))
    if heading.mirror:
        if (row < column).any() and (row > column).any():
            raise ValueError(f"{path} lists both triangles, so its first line must say general")
        off = row != column
        row, column, value = np.r_[row, column[off]], np.r_[column, row[off]], np.r_[value, heading.mirror * value[off]]
    return coo_array((value, (row, column)), shape=heading.shape)


class _Heading:
    """What the lines above the entries say."""

    def read(self, path: str, lines: list[str]) -> Layout:
        (_, first), *rest = [(number, line.strip()) for number, line in enumerate(lines, start=1) if line.strip()]
        if not (banner := _BANNER.fullmatch(first)):
            raise ValueError(f"{path} starts with {first[:80]!r}, not the banner of a real Matrix Market matrix")
        form, field, symmetry = (word.lower() for word in banner.groups())
        self.dense, self.mirror = form == "array", _MIRROR[symmetry]
        number, line = next((pair for pair in rest if not pair[1].startswith("%")), (len(lines), ""))
        sizes = [int(word) if word.isdecimal() and len(word) < 19 else -1 for word in line.split()]
        if len(sizes) != 3 - self.dense or min(sizes) < 0 or (self.mirror and sizes[0] != sizes[1]):
            raise ValueError(f"{path}, line {number}: {line[:60]!r} is not the size of a {symmetry} matrix")
        self.shape = rows, columns = sizes[0], sizes[1]
        if self.dense:
            self.entries = rows * (rows + self.mirror) // 2 if self.mirror else rows * columns
            return Layout(number, SPACES, ["value"])
        self.entries = sizes[2]
        return Layout(number, SPACES, ["row", "column"] if field == "pattern" else ["row", "column", "value"])


def _dense(values: np.ndarray, shape: tuple[int, int], mirror: int) -> np.ndarray:
    """The array form lists columns, and only their part in the lower triangle if the matrix has a symmetry."""
    if not mirror:
        return values.reshape(shape, order="F")
    matrix = np.zeros(shape)
    matrix.T[np.triu_indices(shape[0], int(mirror < 0))] = values
    return matrix + mirror * np.tril(matrix, -1).T
