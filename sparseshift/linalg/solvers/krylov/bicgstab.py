"""BiCGSTAB on a `Splitting`, as one kernel that any number of threads run together.

It iterates on Ã = (I - L)⁻¹ D⁻¹A (I - U)⁻¹. By Eisenstat's identity Ãp = t + w, with t = (I - U)⁻¹p and
w = (I - L)⁻¹(p + (K - 2 - E)t), so a preconditioned product costs one pass over the matrix. Every vector update and
inner product is done on a tile of rows while a sweep has it in cache.

A rank-one update adds D⁻¹ left (right · t) to the forward sweep's right-hand side. The backward sweep sums that inner
product, for each part, as it makes t.

Right-hand sides sit side by side in *lanes*. Vector loops do not know how many: element i belongs to lane
``i % lanes``, and each scalar is stored once for every element of a pack.

Threads claim a block of the current stage, and whoever finishes the stage opens the next. A thread that waits holds
nothing, so one that the system has put aside delays nobody.
"""

from collections.abc import Callable

import numpy as np

from sparseshift.linalg.parts import gather, scatter
from sparseshift.linalg.products import prefetch
from sparseshift.linalg.solvers.krylov.splitting import DIAGONAL, LOWER, UPPER, WIDTH
from sparseshift.runtime.atomics import (
    FLUSH_DENORMALS,
    atomic_increment,
    atomic_read,
    atomic_swap,
    change_float_mode,
    yield_core,
)
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.simd import load, spread, store, zeros

TILE = 1024
"""Elements that pass through the first-level cache together. The shadow residual repeats with this period."""

# Rows of the work array. T follows W, which is how the columns of E reach it.
W, T, R, P, V, Q, Y, VECTORS = range(8)
# Phases: even ones sweep forward and odd ones backward.
START, DIRECTION, FIRST_PRODUCT, HALF_STEP, SECOND_PRODUCT, FINISH, DONE = range(7)
# Rows of the scalars. GOAL comes in as the wanted reduction of the squared norm; NORM is the squared norm.
ALPHA, BETA, OMEGA, RHO, NORM, GOAL, MARK, MARKED_AT, ACTIVE, SCALARS = range(10)
# Inner products, summed for each block.
SHADOW_OUT, SHADOW_IN, OUT_OUT, OUT_IN, IN_IN, SUMS = range(6)
# The board that threads share. Counters that they contend for have a cache line each.
PHASE, STAGE, ITERATION, PAUSE_AT, PATIENCE, GAVE_UP, FETCH = range(7)
EPOCH, PAUSED, FINISHED, CLAIMS = 8, 9, 16, 24
LINE = 8


def _sweeper(lanes: int) -> Callable[..., np.int64]:
    @kernel
    def sweep(
        forward: bool, first: int, last: int, position: int, source: int, links: np.ndarray, weights: np.ndarray,
        bands: np.ndarray, work: np.ndarray, continues: bool,
    ) -> np.int64:  # fmt: skip
        """Substitute through rows first to last of W or T, and return the stream's next position."""
        stride, length = bands.shape[1], work.shape[1]
        if forward:
            for i in range(first * lanes, last * lanes, WIDTH):
                centre = spread(bands, DIAGONAL * stride + i // lanes, lanes, WIDTH)
                store(work, i, load(work, source * length + i, WIDTH) + centre * load(work, T * length + i, WIDTH))
        row, step, base, band = (first, 1, 0, LOWER * stride) if forward else (last - 1, -1, T * length, UPPER * stride)
        value = load(work, base + (row - step) * lanes, lanes) if continues else zeros(work, lanes)
        k = np.uint64(position)
        for _ in range(last - first):
            total = load(work, base + row * lanes, lanes)
            while True:
                link = np.int64(links[k])
                total = total + spread(weights, k, lanes, lanes) * load(work, base + (link >> 1) * lanes, lanes)
                k += np.uint64(1)
                if link & 1:
                    break
            value = total + spread(bands, band + row, lanes, lanes) * value
            store(work, base + row * lanes, value)
            row += step
        return np.int64(k)

    return sweep


LANES = (1, 4, 8)
SWEEPS = {lanes: _sweeper(lanes) for lanes in LANES}
_sweep_one, _sweep_four, _sweep_eight = SWEEPS.values()


@kernel
def _fetch(rows: int, position: int, base: int, lanes: int, links: np.ndarray, work: np.ndarray) -> None:
    """Ask for all that the next rows will read. The sweep itself mispredicts too often to keep many reads in flight."""
    k, left = np.uint64(position), np.int64(rows)
    while left > 0:
        link = np.int64(links[k])
        prefetch(work, base + (link >> 1) * lanes)
        left, k = left - (link & 1), k + np.uint64(1)


@kernel
def _update(phase: int, begin: int, end: int, work: np.ndarray, steps: np.ndarray) -> None:
    """The vector updates ahead of a backward sweep, which leave its right-hand side in T."""
    n = work.shape[1]
    alpha, beta = load(steps, ALPHA * WIDTH, WIDTH), load(steps, BETA * WIDTH, WIDTH)
    omega = load(steps, OMEGA * WIDTH, WIDTH)
    # Tiles come last to first, so going the same way lets the processor fetch across them.
    for i in range((end - 1) // WIDTH * WIDTH, begin - 1, -WIDTH):
        r, v = load(work, R * n + i, WIDTH), load(work, V * n + i, WIDTH)
        if phase == HALF_STEP:
            out = r - alpha * v
            store(work, R * n + i, out)
        else:
            p = load(work, P * n + i, WIDTH)
            out = load(work, Y * n + i, WIDTH) + alpha * p + omega * r
            if phase == DIRECTION:
                store(work, Y * n + i, out)
                r = r - omega * load(work, Q * n + i, WIDTH)
                out = r + beta * (p - omega * v)
                store(work, R * n + i, r)
                store(work, P * n + i, out)
        store(work, T * n + i, out)


@kernel
def _collect(
    source: int, target: int, begin: int, end: int, work: np.ndarray, shadow: np.ndarray, sums: np.ndarray, block: int
) -> None:
    """Complete a product after its forward sweep, and add up its inner products."""
    n = work.shape[1]
    shadow_out = shadow_in = out_out = out_in = in_in = zeros(work, WIDTH)
    for i in range(begin, end, WIDTH):
        given, probe = load(work, source * n + i, WIDTH), load(shadow, i & (TILE - 1), WIDTH)
        out = load(work, i, WIDTH) + load(work, T * n + i, WIDTH)
        store(work, target * n + i, out)
        shadow_out, shadow_in = shadow_out + probe * out, shadow_in + probe * given
        out_out, out_in, in_in = out_out + out * out, out_in + out * given, in_in + given * given
    # The tile's sums wait behind the shadow, to join the totals in double precision.
    scratch = TILE + block * SUMS * WIDTH
    store(shadow, scratch + SHADOW_OUT * WIDTH, shadow_out)
    store(shadow, scratch + SHADOW_IN * WIDTH, shadow_in)
    store(shadow, scratch + OUT_OUT * WIDTH, out_out)
    store(shadow, scratch + OUT_IN * WIDTH, out_in)
    store(shadow, scratch + IN_IN * WIDTH, in_in)
    for i in range(SUMS * WIDTH):
        sums[block, i] += shadow[np.uint64(scratch + i)]


@kernel
def _add_updates(
    source: int, target: int, first: int, last: int, lanes: int, runs: np.ndarray, sides: np.ndarray,
    amounts: np.ndarray, work: np.ndarray,
) -> None:  # fmt: skip
    """Put a tile of the source plus the updates' product with t in the target, which is free until `_collect`."""
    n = work.shape[1]
    for i in range(first * lanes, last * lanes, WIDTH):
        store(work, target * n + i, load(work, source * n + i, WIDTH))
    for update in range(len(runs)):
        scatter(first, last, runs[update, 0], runs[update, 1], sides[update, 0], amounts, lanes, work[target])


@kernel
def _take_steps(phase: int, lanes: int, board: np.ndarray, sums: np.ndarray, scalars: np.ndarray) -> bool:
    """Turn a forward sweep's inner products into step lengths. False once no lane has work left."""
    for block in range(len(sums)):
        for i in range(SUMS * WIDTH):
            if block > 0 or i % WIDTH >= lanes:
                sums[0, i - i % WIDTH + i % lanes] += sums[block, i]
    busy = False
    for lane in range(lanes):
        shadow_out, out_out = sums[0, SHADOW_OUT * WIDTH + lane], sums[0, OUT_OUT * WIDTH + lane]
        if phase == START:
            scalars[RHO, lane], scalars[NORM, lane], scalars[MARK, lane] = shadow_out, out_out, out_out
            scalars[GOAL, lane] *= out_out
            scalars[ACTIVE, lane] = out_out > 0
        elif not scalars[ACTIVE, lane]:
            scalars[ALPHA, lane] = scalars[BETA, lane] = scalars[OMEGA, lane] = 0
        elif phase == FIRST_PRODUCT:
            alpha = scalars[RHO, lane] / shadow_out
            scalars[ALPHA, lane] = alpha if abs(alpha) < 1e15 else 0.0
        else:
            out_in, in_in = sums[0, OUT_IN * WIDTH + lane], sums[0, IN_IN * WIDTH + lane]
            omega = out_in / out_out if out_out > 0 else 0.0
            norm = max(in_in - omega * out_in, 1e-7 * in_in)  # less than that is cancellation
            rho = sums[0, SHADOW_IN * WIDTH + lane] - omega * shadow_out
            beta = rho / scalars[RHO, lane] * scalars[ALPHA, lane] / omega
            if norm < 0.01 * scalars[MARK, lane]:
                scalars[MARK, lane], scalars[MARKED_AT, lane] = norm, board[ITERATION]
            stalled = board[ITERATION] - scalars[MARKED_AT, lane] > board[PATIENCE] or norm > 1e16 * scalars[MARK, lane]
            board[GAVE_UP] |= stalled
            # After a breakdown the caller restarts from the true residual.
            active = norm > scalars[GOAL, lane] and 0 < abs(beta) < 1e15 and not stalled
            scalars[OMEGA, lane], scalars[BETA, lane] = omega, beta if active else 0.0
            scalars[RHO, lane], scalars[NORM, lane], scalars[ACTIVE, lane] = rho, norm, active
        busy |= scalars[ACTIVE, lane] != 0
    for block in range(len(sums)):
        for i in range(SUMS * WIDTH):
            sums[block, i] = 0
    return busy


@kernel
def _open_next_stage(
    stages: int, lanes: int, board: np.ndarray, sums: np.ndarray, scalars: np.ndarray, steps: np.ndarray,
    overlaps: np.ndarray, amounts: np.ndarray,
) -> None:  # fmt: skip
    board[STAGE] += 1
    if board[STAGE] == stages:
        phase = board[PHASE]
        board[STAGE], board[PHASE] = 0, phase + 1
        if phase % 2 == 0:
            board[ITERATION] += phase == SECOND_PRODUCT
            busy = _take_steps(phase, lanes, board, sums, scalars)
            for i in range((OMEGA + 1) * WIDTH):
                steps[i] = scalars[i // WIDTH, i % lanes]
            if phase != FIRST_PRODUCT:
                board[PHASE] = DIRECTION if busy else FINISH
        else:
            for i in range(len(amounts)):
                total = 0.0
                for block in range(len(overlaps)):
                    total, overlaps[block, i] = total + overlaps[block, i], 0
                amounts[i] = total
        if board[PHASE] == DONE or (board[PHASE] == DIRECTION and board[ITERATION] >= board[PAUSE_AT]):
            board[PAUSED] = 1
    atomic_increment(board, EPOCH)


@kernel
def iterate(
    thread: int, links: np.ndarray, weights: np.ndarray, starts: np.ndarray, bands: np.ndarray, size: int, shift: int,
    stages: int, lanes: int, work: np.ndarray, shadow: np.ndarray, board: np.ndarray, sums: np.ndarray,
    scalars: np.ndarray, steps: np.ndarray, runs: np.ndarray, sides: np.ndarray, overlaps: np.ndarray,
    amounts: np.ndarray,
) -> None:  # fmt: skip
    """Work on the solve until it is done or pauses. R holds D⁻¹b at the start, and T the solution at the end."""
    mode = change_float_mode(-1, FLUSH_DENORMALS)
    blocks, tile_rows, idle, fetch = len(sums), TILE // lanes, 0, board[FETCH]
    while True:
        epoch = atomic_read(board, EPOCH)
        if atomic_read(board, PAUSED):
            break
        idle += 1
        for offset in range(blocks):
            block = (thread + offset) % blocks
            claim = CLAIMS + LINE * block
            if atomic_read(board, claim) != epoch or not atomic_swap(board, claim, epoch, epoch + 1):
                continue
            phase, idle = board[PHASE], 0
            forward = phase % 2 == 0
            chunk = block * stages + (board[STAGE] if forward else stages - 1 - board[STAGE])
            source, target = (P, V) if phase == FIRST_PRODUCT else (R, R if phase == START else Q)
            top, bottom = chunk << shift, min((chunk + 1) << shift, size)
            tiles = (bottom - top + tile_rows - 1) // tile_rows
            position = starts[LOWER if forward else UPPER, chunk] if tiles > 0 else 0
            for tile in range(tiles):
                first = top + tile_rows * (tile if forward else tiles - 1 - tile)
                last = min(first + tile_rows, bottom)
                given, onward = source, tile > 0
                if fetch:
                    _fetch(last - first, position, 0 if forward else T * work.shape[1], lanes, links, work)
                if not forward:
                    _update(phase, first * lanes, last * lanes, work, steps)
                elif len(runs) and phase != START:
                    _add_updates(source, target, first, last, lanes, runs, sides, amounts, work)
                    given = target
                if lanes == 1:
                    position = _sweep_one(forward, first, last, position, given, links, weights, bands, work, onward)
                elif lanes == 4:
                    position = _sweep_four(forward, first, last, position, given, links, weights, bands, work, onward)
                else:
                    position = _sweep_eight(forward, first, last, position, given, links, weights, bands, work, onward)
                if forward:
                    _collect(source, target, first * lanes, last * lanes, work, shadow, sums, block)
                for update in range(0 if forward else len(runs)):
                    ends, labels, scratch = runs[update, 0], runs[update, 1], shadow[TILE + block * SUMS * WIDTH :]
                    gather(first, last, ends, labels, sides[update, 1], work[T], lanes, scratch, overlaps[block])
            if atomic_increment(board, FINISHED) == (epoch + 1) * blocks:
                _open_next_stage(stages, lanes, board, sums, scalars, steps, overlaps, amounts)
                break
        if idle > 2000:
            yield_core()
    change_float_mode(0, mode)
