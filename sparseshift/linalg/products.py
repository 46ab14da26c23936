"""The product of a sparse matrix and a block."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from sparseshift.runtime.jit import kernel
from sparseshift.runtime.simd import element_pointer, intrinsic, load, spread, store, zeros

_MOST_PRODUCTS = 4096


@intrinsic
def _sum_first(_: Any, array: Any, index: Any, count: Any) -> Any:
    """The sum of ``array[index : index + min(count, 8)]``. It reads all eight doubles, and takes no branch."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def lanes(values: Any, width: int = 32) -> Any:
            return ir.Constant(ir.VectorType(ir.IntType(width), len(values)), list(values))

        pack, first = ir.VectorType(ir.DoubleType(), 8), ir.IntType(32)(0)
        pointer = builder.bitcast(element_pointer(context, builder, signature, arguments), pack.as_pointer())
        limit = builder.insert_element(lanes([0], 64), arguments[2], first)
        within = builder.icmp_signed("<", lanes(range(8), 64), builder.shuffle_vector(limit, limit, lanes([0] * 8)))
        terms = builder.select(within, builder.load(pointer, align=8, typ=pack), ir.Constant(pack, None))
        for half in (4, 2, 1):
            halves = (builder.shuffle_vector(terms, terms, lanes(range(at, at + half))) for at in (0, half))
            terms = builder.fadd(*halves)
        return builder.extract_element(terms, first)

    return types.float64(array, index, types.int64), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring ``array[index]`` into the cache."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        byte, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte, word, word, word])
        address = builder.bitcast(element_pointer(context, builder, signature, arguments), byte)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(2), word(1)])  # to read, in the second level, as data

    return types.void(array, index), emit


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
def _combine_column(
    start: int, stop: int, pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, scale: np.ndarray,
    factors: np.ndarray, b: np.ndarray, x: np.ndarray, out: np.ndarray, products: np.ndarray,
) -> None:  # fmt: skip
    """All products first, then each row's sum eight at a time, which spares short rows a mispredicted branch."""
    keep, sign, identity, base = factors[0], factors[1], factors[2], np.uint64(pointers[start])
    for k in range(base, np.uint64(pointers[stop])):
        products[k - base] = entries[k] * x[columns[k], 0]
    for row in range(np.uint64(start), np.uint64(stop)):
        at, end, total = np.uint64(pointers[row]) - base, np.uint64(pointers[row + np.uint64(1)]) - base, 0.0
        while True:
            total += _sum_first(products, at, np.int64(end - at))
            at += np.uint64(8)
            if at >= end:
                break
        out[row, 0] = keep * b[row, 0] + (identity * x[row, 0] + sign * scale[row] * total)


@kernel
def combine_rows(
    start: int, stop: int, pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, scale: np.ndarray,
    factors: np.ndarray, b: np.ndarray, x: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """``out = keep * b + identity * x + sign * scale * (body @ x)``, with `factors` keep, sign and identity."""
    width, products = x.shape[1], np.empty(_MOST_PRODUCTS + 8)
    for first in range(start, stop, 256):  # these rows stay in cache from one group of columns to the next
        last = min(first + 256, stop)
        if width == 1 and pointers[last] - pointers[first] <= _MOST_PRODUCTS:
            _combine_column(first, last, pointers, columns, entries, scale, factors, b, x, out, products)
            continue
        for column in range(0, width - 3, 4):
            _combine_four(first, last, column, pointers, columns, entries, scale, factors, b, x, out)
        for column in range(width - width % 4, width):
            _combine_one(first, last, column, pointers, columns, entries, scale, factors, b, x, out)
