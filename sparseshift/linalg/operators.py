"""The square matrices that systems hand to solvers. A *block* is a C-ordered float64 array of shape (n, k)."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparseshift.runtime.jit import kernel
from sparseshift.runtime.simd import load, spread, store, zeros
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

    def toarray(self) -> np.ndarray:
        return self @ np.eye(self.size)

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
        if not x.shape == b.shape == (self.size, x.shape[-1]):
            raise ValueError(f"expected blocks of {self.size} rows, got shapes {x.shape} and {b.shape}")
        out = np.empty(x.shape)
        factors = np.array([keep, sign, sign * self.identity])
        work = self.body.nnz + x.size
        over_rows(_combine_rows, self.size, work, *self.rows[:4], factors, as_block(b), as_block(x), out)
        return out

    @cached_property
    def T(self) -> "SparseOperator":
        return SparseOperator(self._scaled_body().T.tocsr(), None, self.identity)

    def _scaled_body(self) -> sp.csr_array:
        return scale_rows(self.body, self.scale)

    def toarray(self) -> np.ndarray:
        array = self.body.toarray() * self.scale[:, None]
        array.flat[:: self.size + 1] += self.identity
        return array

    def explicit(self) -> sp.csr_array:
        scaled = self._scaled_body()
        return scaled + self.identity * sp.eye_array(self.size, format="csr") if self.identity else scaled.copy()


class RankOneUpdate(Operator):
    """``base + outer(left, right)``, which keeps a dense row or column out of a sparse matrix."""

    def __init__(self, base: Operator, left: np.ndarray, right: np.ndarray) -> None:
        self.base, self.left, self.right, self.size = base, left, right, base.size

    def __matmul__(self, x: np.ndarray) -> np.ndarray:
        product = self.base @ x
        product += self.left[:, None] * (self.right @ x)
        return product

    def residual(self, b: np.ndarray, x: np.ndarray) -> np.ndarray:
        residual = self.base.residual(b, x)
        residual -= self.left[:, None] * (self.right @ x)
        return residual

    @cached_property
    def T(self) -> "RankOneUpdate":
        return RankOneUpdate(self.base.T, self.right, self.left)

    def toarray(self) -> np.ndarray:
        return self.base.toarray() + np.outer(self.left, self.right)


def as_block(x: np.ndarray) -> np.ndarray:
    """A vector or matrix as a block, without a copy if it is one. Kernels compile anew for read-only arrays."""
    block = np.ascontiguousarray(x, dtype=np.float64).reshape(len(x), -1)
    return block if block.flags.writeable else block.copy()


def column_dots(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The inner product of each column of `x` with that of `y`, shape (k,). One column may stand for all."""
    if x.shape != y.shape:
        return (x.T @ y).ravel()
    dots = np.zeros(x.shape[1])
    _add_dots(as_block(x), as_block(y), dots)
    return dots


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
    return np.ldexp(0.5, np.frexp(np.abs(x).max(axis=0))[1])


def scale_rows(matrix: sp.csr_array, scale: np.ndarray) -> sp.csr_array:
    """``diag(scale) @ matrix``, sharing the index arrays."""
    data = np.repeat(scale, np.diff(matrix.indptr))
    data *= matrix.data
    return sp.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def kernel_arrays(matrix: sp.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Row pointers, columns and entries. Unsigned indices spare kernels the test for counting from the end."""
    pointers, columns = (part.astype(np.int32, copy=False).view(np.uint32) for part in (matrix.indptr, matrix.indices))
    return pointers, columns, matrix.data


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


def _row_combiner(lanes: int) -> Callable[..., None]:
    @kernel
    def combine(
        start: int, stop: int, column: int, pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray,
        scale: np.ndarray, factors: np.ndarray, b: np.ndarray, x: np.ndarray, out: np.ndarray,
    ) -> None:  # fmt: skip
        width = x.shape[1]
        keep, sign = spread(factors, 0, lanes, lanes), spread(factors, 1, lanes, lanes)
        identity = spread(factors, 2, lanes, lanes)
        for row in range(start, stop):
            total = zeros(x, lanes)
            for k in range(pointers[row], pointers[row + 1]):
                total = total + spread(entries, k, lanes, lanes) * load(x, columns[k] * width + column, lanes)
            at = row * width + column
            product = identity * load(x, at, lanes) + sign * spread(scale, row, lanes, lanes) * total
            store(out, at, keep * load(b, at, lanes) + product)

    return combine


_combine_one, _combine_four = _row_combiner(1), _row_combiner(4)


@kernel
def _combine_rows(
    start: int, stop: int, pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, scale: np.ndarray,
    factors: np.ndarray, b: np.ndarray, x: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    width = x.shape[1]
    for first in range(start, stop, 256):  # these rows stay in cache from one group of columns to the next
        last = min(first + 256, stop)
        for column in range(0, width - 3, 4):
            _combine_four(first, last, column, pointers, columns, entries, scale, factors, b, x, out)
        for column in range(width - width % 4, width):
            _combine_one(first, last, column, pointers, columns, entries, scale, factors, b, x, out)
