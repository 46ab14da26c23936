"""The square matrices that systems hand to solvers. A *block* is a C-ordered float64 array of shape (n, k)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparseshift.linalg.parts import Runs
from sparseshift.linalg.products import combine_rows
from sparseshift.linalg.transposing import transposed
from sparseshift.runtime.caching import cached_property
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.simd import load, store
from sparseshift.runtime.threads import over_rows


class Operator(ABC):
    """A real n x n matrix that can be applied to blocks."""

    size: int

    @abstractmethod
    def __matmul__(self, x: np.ndarray) -> np.ndarray: ...

    @property
    @abstractmethod
    def T(self) -> "Operator":
        """The transpose."""

    def residual(self, b: np.ndarray, x: np.ndarray) -> np.ndarray:
        """``b - A @ x``."""
        return b - self @ x

    def norms(self, x: np.ndarray) -> np.ndarray:
        """The length of each column of a block. Like `sum` and `max`, it takes in the rows of other ranks, if any."""
        return column_norms(x)

    def sum(self, partial: Any) -> Any:
        return partial

    def max(self, partial: Any) -> Any:
        return partial

    def toarray(self) -> np.ndarray:
        return self @ np.eye(self.size)

    def diagonal(self) -> np.ndarray:
        return self.explicit().diagonal()

    def explicit(self) -> Any:
        """The matrix as SciPy users know it: a CSR array, a dense array or a ``LinearOperator``."""
        from scipy.sparse.linalg import LinearOperator

        def forward(x: np.ndarray) -> np.ndarray:
            return self @ as_block(x)

        def backward(x: np.ndarray) -> np.ndarray:
            return self.T @ as_block(x)

        return LinearOperator((self.size, self.size), forward, backward, forward, np.float64, backward)


class DenseOperator(Operator):
    def __init__(self, array: np.ndarray) -> None:
        self.array, self.size = array, len(array)

    def __matmul__(self, x: np.ndarray) -> np.ndarray:
        return self.array @ x

    @property
    def T(self) -> "DenseOperator":
        return DenseOperator(self.array.T)

    def toarray(self) -> np.ndarray:
        return self.array

    def explicit(self) -> np.ndarray:
        return self.array


class MatrixFree(Operator):
    """A user's ``LinearOperator``."""

    def __init__(self, action: Any) -> None:
        self.action, self.size = action, action.shape[0]

    def __matmul__(self, x: np.ndarray) -> np.ndarray:
        product = as_block(self.action @ x)
        if not np.isfinite(product).all() and np.isfinite(x).all():
            raise ValueError("the LinearOperator returned NaN or infinity for a finite vector; check its matvec")
        return product

    @cached_property
    def T(self) -> "MatrixFree":
        try:
            self.action.rmatvec(np.zeros(self.size))
        except NotImplementedError:
            raise ValueError(
                "this needs products with the transpose: give the LinearOperator an rmatvec, "
                'or use shift="scalar" with estimator="taylor" or "bootstrap"'
            ) from None
        return MatrixFree(self.action.T)


class SparseOperator(Operator):
    """``identity * I + diag(scale) @ body``, for a CSR `body` with float64 entries and int32 indices.

    In this form I - γP̂ shares its arrays with the counts, and is never assembled.
    """

    def __init__(self, body: sp.csr_array, scale: np.ndarray | None = None, identity: float = 0.0) -> None:
        self.body, self.identity, self.size = body, float(identity), body.shape[0]
        self.scale = np.ones(self.size) if scale is None else scale
        self.rows = (*kernel_arrays(body), self.scale, self.identity)

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseOperator, (self.body, self.scale, self.identity)

    def __matmul__(self, x: np.ndarray) -> np.ndarray:
        return self._combine(0.0, x, 1.0, x)

    def residual(self, b: np.ndarray, x: np.ndarray) -> np.ndarray:
        return self._combine(1.0, b, -1.0, x)

    def _combine(self, keep: float, b: np.ndarray, sign: float, x: np.ndarray) -> np.ndarray:
        # A rank's body, and so x, also has its ghosts.
        if x.shape != (self.body.shape[1], b.shape[-1]) or len(b) not in (self.size, len(x)):
            raise ValueError(f"expected blocks of {self.size} rows, got shapes {x.shape} and {b.shape}")
        out = np.empty((self.size, x.shape[1]))
        factors = np.array([keep, sign, sign * self.identity])
        work = self.body.nnz + x.size
        over_rows(combine_rows, self.size, work, *self.rows[:4], factors, as_block(b), as_block(x), out)
        return out

    @cached_property
    def T(self) -> "SparseOperator":
        return SparseOperator(transposed(*self.rows[:4], self.body.shape[1]), None, self.identity)

    def toarray(self) -> np.ndarray:
        array = np.zeros((self.size, self.size))
        _add_entries(*self.rows, array)
        return array

    def diagonal(self) -> np.ndarray:
        diagonal = np.empty(self.size)
        over_rows(_read_diagonal, self.size, self.body.nnz, *self.rows, diagonal)
        return diagonal

    def explicit(self) -> sp.csr_array:
        scaled = scale_rows(self.body, self.scale)
        return scaled + self.identity * sp.eye_array(self.size, format="csr") if self.identity else scaled.copy()


class RankOneUpdate(Operator):
    """``base + outer(left, right)``, which keeps a dense row or column out of a sparse matrix.

    `parts` numbers each row's part from 0, and keeps only the entries of the outer product that lie within one part.
    The base may be an update itself.
    """

    def __init__(self, base: Operator, left: np.ndarray, right: np.ndarray, parts: np.ndarray | None = None) -> None:
        self.base, self.size, self.parts = base, base.size, parts
        self.left, self.right, self.runs = as_block(left).ravel(), as_block(right).ravel(), Runs.of(parts, base.size)
        if not len(self.left) == len(self.right) == self.size:
            raise ValueError(f"expected vectors of {self.size} entries, got shapes {left.shape} and {right.shape}")

    def __matmul__(self, x: np.ndarray) -> np.ndarray:
        product = as_block(self.base @ x)
        self.runs.add(self.left, self.runs.sums(self.right, as_block(x)), product)
        return product

    def residual(self, b: np.ndarray, x: np.ndarray) -> np.ndarray:
        residual = as_block(self.base.residual(b, x))
        self.runs.add(self.left, -self.runs.sums(self.right, as_block(x)), residual)
        return residual

    @cached_property
    def T(self) -> "RankOneUpdate":
        return RankOneUpdate(self.base.T, self.right, self.left, self.parts)

    def toarray(self) -> np.ndarray:
        array = self.left[:, None] * self.right
        if self.runs.parts > 1 and self.parts is not None:
            array *= self.parts[:, None] == self.parts
        array += self.base.toarray()
        return array

    def diagonal(self) -> np.ndarray:
        return self.base.diagonal() + self.left * self.right

    def bordered(self) -> SparseOperator:
        """A sparse matrix with one more unknown for each part: the mean of its rows' unknowns, weighted by `right`.

        Eliminating those gives this matrix. For a chain they are extra states, through which its jumps pass.
        """
        base, updates = unwrap(self)
        matrix = sp.csr_array(base.explicit())
        for update in updates:
            runs, shape = update.runs, (matrix.shape[0], update.runs.parts)
            parts = np.repeat(runs.labels, np.diff(runs.starts))
            totals = np.bincount(parts, abs(update.right))
            totals = np.where(totals > 0, totals, 1.0)[parts]
            sides = update.left * totals, -update.right / totals
            left, right = (sp.csr_array((side, (np.arange(self.size), parts)), shape=shape) for side in sides)
            matrix = sp.block_array([[matrix, left], [right.T, sp.eye_array(runs.parts)]], format="csr")
        matrix.eliminate_zeros()
        return SparseOperator(matrix)


def unwrap(operator: Operator) -> tuple[Operator, list[RankOneUpdate]]:
    """The matrix under all rank-one updates, and those from the innermost out."""
    updates: list[RankOneUpdate] = []
    while isinstance(operator, RankOneUpdate):
        updates.insert(0, operator)
        operator = operator.base
    return operator, updates


def permuted(operator: Operator, order: np.ndarray, base: Operator) -> Operator:
    """The operator's updates with their rows taken in this order, on a `base` that already has it."""
    for update in unwrap(operator)[1]:
        parts = None if update.parts is None else update.parts[order]
        base = RankOneUpdate(base, update.left[order], update.right[order], parts)
    return base


def as_block(x: np.ndarray) -> np.ndarray:
    """A vector or matrix as a block, without a copy if it is one. Kernels compile anew for read-only arrays."""
    block = np.ascontiguousarray(x, dtype=np.float64)
    if block.ndim != 2:
        block = block.reshape(len(x), math.prod(block.shape[1:]))
    return block if block.flags.writeable else block.copy()


def side_by_side(blocks: Sequence[np.ndarray]) -> np.ndarray:
    """The columns of all the blocks as one block. Narrow ones are copied in pieces that stay in cache."""
    if len(blocks) == 1:
        return blocks[0]
    joined = np.empty((len(blocks[0]), sum(block.shape[1] for block in blocks)))

    def join(start: int, stop: int) -> None:
        np.concatenate([block[start:stop] for block in blocks], axis=1, out=joined[start:stop])

    over_rows(join, len(joined), joined.size)
    return joined


def column_dots(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The inner product of each column of `x` with that of `y`, shape (k,). One column may stand for all."""
    if x.shape != y.shape:
        return (x.T @ y).ravel()
    x, y = as_block(x), as_block(y)

    def piece(start: int, stop: int) -> np.ndarray:
        _add_dots(x[start:stop], y[start:stop], dots := np.zeros(x.shape[1]))
        return dots

    first, *others = over_rows(piece, len(x), x.size // 8)
    return sum(others, first)


def column_norms(x: np.ndarray) -> np.ndarray:
    """The length of each column, shape (k,), even where its square is out of range."""
    squares = column_dots(x, x)
    if all(1e-250 < square < 1e250 for square in squares.tolist()):
        return np.sqrt(squares)
    with np.errstate(all="ignore"):
        unit = column_units(x)
        return unit * np.sqrt(column_dots(x / unit, x / unit))


def column_units(x: np.ndarray) -> np.ndarray:
    """A power of two near each column's largest entry, shape (k,). Dividing by it is exact."""
    return np.ldexp(0.5, np.frexp(np.abs(x).max(axis=0, initial=0.0))[1])


def scale_rows(matrix: sp.csr_array, scale: np.ndarray) -> sp.csr_array:
    """``diag(scale) @ matrix``, sharing the index arrays."""
    data = np.repeat(scale, np.diff(matrix.indptr))
    data *= matrix.data
    return sp.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def kernel_arrays(matrix: sp.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Row pointers, columns and entries. Unsigned indices spare kernels the test for counting from the end."""
    pointers, columns = matrix.indptr.astype(np.int32, copy=False), matrix.indices.astype(np.int32, copy=False)
    return pointers.view(np.uint32), columns.view(np.uint32), matrix.data


@kernel
def _add_entries(
    pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, scale: np.ndarray, identity: float,
    array: np.ndarray,
) -> None:  # fmt: skip
    for row in range(len(scale)):
        for k in range(pointers[row], pointers[row + 1]):
            array[row, columns[k]] += scale[row] * entries[k]
        array[row, row] += identity


@kernel
def _read_diagonal(
    start: int, stop: int, pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, scale: np.ndarray,
    identity: float, diagonal: np.ndarray,
) -> None:  # fmt: skip
    for row in range(start, stop):
        total = 0.0
        for k in range(pointers[row], pointers[row + 1]):
            if columns[k] == row:
                total += entries[k]
        diagonal[row] = identity + scale[row] * total


@kernel
def _add_dots(x: np.ndarray, y: np.ndarray, dots: np.ndarray) -> None:
    rows, width = x.shape
    for first in range(0, rows, 256):  # these rows stay in cache from one group of columns to the next
        last = min(first + 256, rows)
        for column in range(0, width - 3, 4):
            pack = load(dots, column, 4)
            for row in range(first, last):
                pack = pack + load(x, row * width + column, 4) * load(y, row * width + column, 4)
            store(dots, column, pack)
        for column in range(width - width % 4, width):
            total = 0.0
            for row in range(np.uint64(first), np.uint64(last)):
                total += x[row, column] * y[row, column]
            dots[column] += total
