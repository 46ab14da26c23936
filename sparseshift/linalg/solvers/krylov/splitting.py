"""A relaxed, modified incomplete factorization, laid out for fast sweeps on several threads.

With pivots D, write D⁻¹A = K - L - U - E, where K is diagonal. The preconditioner is (I - L)(I - U).

Rows are cut into *chunks*, and consecutive chunks into *blocks*, one for each thread at most. A sweep takes the
first chunk of every block at once, then the second, and so on: these are its *stages*. L and U are the entries before
and after the diagonal in that order, and E the few that join two chunks of one stage. The cut depends on the size
alone, so the arithmetic is the same for any number of threads.

A triangle is a stream of (link, weight) pairs in the order of its sweep. A link is twice the column, plus one on the
last pair of a row. Short rows are padded to their chunk's usual length, since a mispredicted branch costs more than
ten pairs. The weight of the row just before is kept apart, so that the sweep carries that value in a register.
"""

from typing import NamedTuple

import numpy as np

from sparseshift.linalg.operators import SparseOperator
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.threads import run_all

WIDTH = 16
"""Elements in a pack of the vector loops. Vectors are padded to a multiple of it."""

LOWER, UPPER, DIAGONAL = 0, 1, 2

_ROWS_FOR_THREADS = 12_000
_ROWS_PER_BLOCK = 250_000
_SAMPLED_ROWS = 96
_LONGEST_PADDING = 8


class Splitting(NamedTuple):
    links: np.ndarray  # uint32; columns of E are counted from `stride`
    weights: np.ndarray
    starts: np.ndarray  # (2, chunks): where each chunk's lower and upper streams begin
    bands: np.ndarray  # (3, stride): the weights of the previous row in each sweep, and K - 2
    inverse_pivots: np.ndarray
    shift: int  # a chunk has 2**shift rows
    stages: int
    blocks: int
    stride: int  # rows in a padded vector


def split(
    operator: SparseOperator, relaxation: float, dtype: type, serial: bool, inverse_pivots: np.ndarray | None = None
) -> Splitting:
    """Factor the operator. `relaxation` is the share of the dropped fill that moves onto the pivots, unless given."""
    size = operator.size
    blocks = 1 if serial or size < _ROWS_FOR_THREADS else 2 * min(max(size // (2 * _ROWS_PER_BLOCK + 1), 1), 32)
    shift = size.bit_length() if blocks == 1 else (size // (8 * blocks)).bit_length() - 1
    chunks = ((size - 1) >> shift) + 1
    stages = -(-chunks // blocks)
    # The odd extra packs keep the work vectors from sharing cache sets.
    stride = (-(-size // WIDTH) | 7) * WIDTH + 2 * WIDTH
    stage_of = np.arange(chunks) % stages

    widths, starts = np.empty((2, chunks), np.int64), np.empty((2, chunks), np.int64)
    room = _plan_streams(*operator.rows[:2], shift, stage_of, np.empty(_LONGEST_PADDING + 1, np.int64), widths, starts)
    parts = Splitting(
        np.empty(room, np.uint32), np.empty(room, dtype), starts, np.zeros((3, stride), dtype),
        np.zeros(size) if inverse_pivots is None else inverse_pivots, shift, stages, blocks, stride,
    )  # fmt: skip
    onward = np.zeros(size, np.float32)

    def fill(chunk: int) -> None:
        _fill_chunk(chunk, *operator.rows, relaxation, stage_of, widths, onward, *parts[:5], shift)

    if relaxation == 0:
        run_all(fill, range(chunks))
    else:
        for stage in range(stages):
            run_all(fill, range(stage, chunks, stages))
    return parts


@kernel
def _precedence(row: int, column: np.int64, shift: int, stage_of: np.ndarray) -> np.int64:
    """Negative if the sweep takes `column` before `row`, positive if after, zero if neither."""
    own, other = np.uint64(row >> shift), np.uint64(column >> shift)
    return column - row if own == other else stage_of[other] - stage_of[own]


@kernel
def _plan_streams(
    pointers: np.ndarray, columns: np.ndarray, shift: int, stage_of: np.ndarray, longer: np.ndarray,
    widths: np.ndarray, starts: np.ndarray,
) -> int:  # fmt: skip
    """Choose each chunk's padded row lengths from a sample, and reserve room for the worst case."""
    room = 0
    for chunk in range(len(stage_of)):
        first, last = chunk << shift, min((chunk + 1) << shift, len(pointers) - 1)
        step = ((last - first) // _SAMPLED_ROWS) | 1
        for side in range(2):
            rows = 0
            for width in range(len(longer)):
                longer[width] = 0
            for row in range(first, last, step):
                length = 0
                for k in range(pointers[row], min(pointers[row + 1], pointers[row] + 8 * _LONGEST_PADDING)):
                    column = np.int64(columns[k])
                    length += int(abs(column - row) > 1 and (_precedence(row, column, shift, stage_of) > 0) == side)
                for width in range(min(length, len(longer))):
                    longer[width] += 1
                rows += 1
            widths[side, chunk] = 1
            for width in range(_LONGEST_PADDING, 0, -1):
                if longer[width] * 12 <= rows:
                    widths[side, chunk] = width
        # The upper stream is written backward, so the two share their slack. Padding is written one row ahead.
        starts[LOWER, chunk] = room
        room += (last - first + 1) * (widths[LOWER, chunk] + widths[UPPER, chunk])
        room += np.int64(pointers[last] - pointers[first])
        starts[UPPER, chunk] = room - 1
    return room


@kernel
def _fill_chunk(
    chunk: int, pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, scale: np.ndarray, identity: float,
    relaxation: float, stage_of: np.ndarray, widths: np.ndarray, onward: np.ndarray, links: np.ndarray,
    weights: np.ndarray, starts: np.ndarray, bands: np.ndarray, inverse_pivots: np.ndarray, shift: int,
) -> None:  # fmt: skip
    """Compute a chunk's pivots and streams. ``onward[j]`` is the sum of row j of U, which eliminating j passes on."""
    first, last = chunk << shift, min((chunk + 1) << shift, len(scale))
    stride, one = bands.shape[1], np.uint64(1)
    low, high = np.uint64(starts[LOWER, chunk]), np.uint64(starts[UPPER, chunk])
    low_width, high_width = np.uint64(widths[LOWER, chunk]), np.uint64(widths[UPPER, chunk])
    back = 0.0
    for row in range(first, last):
        at = np.uint64(row)
        begin, end = np.uint64(pointers[at]), np.uint64(pointers[at + one])
        before, after = (row - 1 if row > first else -1), (row + 1 if row + 1 < last else -1)
        centre = previous = following = later = passed = 0.0
        k = begin
        while k != end:
            column, entry = np.int64(columns[k]), entries[k]
            centre += entry if column == row else 0.0
            previous += entry if column == before else 0.0
            following += entry if column == after else 0.0
            if relaxation != 0:
                order = _precedence(row, column, shift, stage_of)
                later += entry if order > 0 else 0.0
                passed += entry * onward[np.uint64(column) if order < 0 else at]
            k += one
        diagonal = identity + scale[at] * centre
        # What returns at once from the previous row is not fill: it counts in full, so a path is factored exactly.
        pivot = diagonal + scale[at] * (relaxation * passed + (1 - relaxation) * previous * back)
        if not pivot / diagonal > 1e-10 or diagonal == 0:
            pivot = diagonal if diagonal != 0 else 1.0
        inverse_pivots[at] = inverse = 1 / pivot if inverse_pivots[at] == 0 else inverse_pivots[at]
        factor = -scale[at] * inverse
        onward[at], back = factor * later, factor * following
        bands[LOWER, at], bands[UPPER, at], bands[DIAGONAL, at] = factor * previous, back, diagonal * inverse - 2

        low_first, high_first = low, high
        k = begin
        while k != end:  # write to both streams and advance at most one, which needs no branch
            column, weight = np.int64(columns[k]), factor * entries[k]
            order = _precedence(row, column, shift, stage_of)
            streamed = (column != row) & (column != before) & (column != after)
            links[low], weights[low] = 2 * (column + stride * (order == 0)), -weight if order == 0 else weight
            links[high], weights[high] = 2 * column, weight
            low += np.uint64(streamed & (order <= 0))
            high -= np.uint64(streamed & (order > 0))
            k += one
        for pad in range(low_width):
            links[low + pad], weights[low + pad] = 2 * row, 0
        for pad in range(high_width):
            links[high - pad], weights[high - pad] = 2 * row, 0
        low, high = max(low, low_first + low_width), min(high, high_first - high_width)
        links[low - one] |= 1
        links[high_first] |= 1
    starts[UPPER, chunk] = high + one
