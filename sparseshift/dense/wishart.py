"""Draws from the Wishart distribution W_p(ν, Σ), whose mean is νΣ.

With Σ = LLᵀ, a draw is (LA)(LA)ᵀ. Bartlett's factor A is lower trapezoidal, with p rows and as many columns as the draw
has rank. Its entries are independent: A_jj² is chi-square with ν − j degrees of freedom, and those below are normal.
"""

import math
import operator
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
from numpy.typing import ArrayLike

from sparseshift.dense.inputs import cholesky_factor, real_number
from sparseshift.errors import TooLargeError
from sparseshift.runtime.threads import using_workers

MAX_ENTRIES = 2**34
# Draws are made in batches that stay in the cache, so the result is the only large array.
BATCH_ENTRIES = 1 << 15
# Below this p, BLAS spends longer waking its threads than using them, above all on a busy machine.
THREADED_SIZE = 400
# Below this many multiplications, BLAS uses no threads anyway.
UNTHREADED_WORK = 200_000


def wishart_rank(dof: float, p: int) -> int:
    """The rank of a draw, min(p, ν). Refuses degrees of freedom for which there is no distribution."""
    dof = real_number(dof, "dof")
    if dof > p - 1:
        return p
    if dof >= 1 and dof.is_integer():
        return int(dof)
    raise ValueError(f"dof must be a positive integer, or a real number above p - 1 = {p - 1}; got {dof:g}")


def sample_wishart(
    dof: float,
    scale: ArrayLike,
    size: int | Sequence[int] | None = None,
    rng: np.random.Generator | int | None = None,
) -> np.ndarray:
    """Draw Wishart matrices with mean ``dof * scale``.

    Parameters
    ----------
    dof : float
        Any real number above p − 1, or a positive integer. Below p the draws are singular, of rank `dof`.
    scale : (p, p) array_like
        Symmetric positive definite.
    size : int or tuple of int, optional
        The shape of the stack. By default, one draw.
    rng : numpy.random.Generator or int, optional

    Returns
    -------
    (*size, p, p) ndarray
        Exactly symmetric matrices.

    Examples
    --------
    >>> draws = sample_wishart(2, np.eye(3), size=1000, rng=0)
    >>> draws.shape, int(np.linalg.matrix_rank(draws[0]))
    ((1000, 3, 3), 2)
    """
    factor = cholesky_factor(scale, "scale")
    p = len(factor)
    rank = wishart_rank(dof, p)
    shape = _stack_shape(size)
    rng = np.random.default_rng(rng)

    if math.prod(shape) * p * p > MAX_ENTRIES:
        raise TooLargeError(f"size asks for over {MAX_ENTRIES:,} entries, 128 GiB of memory; draw fewer at a time")
    draws = np.empty((math.prod(shape), p, p))
    batch = max(1, BATCH_ENTRIES // p**2)
    serial = p < THREADED_SIZE and draws.size * p > UNTHREADED_WORK
    try:
        with np.errstate(over="raise"), using_workers(1) if serial else nullcontext():
            for start in range(0, len(draws), batch):
                out = draws[start : start + batch]
                roots = _draw_roots(factor, float(dof), rank, len(out), rng)
                np.matmul(roots.transpose(1, 2, 0), roots.transpose(1, 0, 2), out=out)
    except FloatingPointError:
        raise ValueError("dof * scale overflows float64; give scale in larger units") from None
    return draws.reshape(*shape, p, p)


def _draw_roots(factor: np.ndarray, dof: float, rank: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """The (rank, count, p) columns of LA, for `count` draws."""
    p = len(factor)
    diagonal = np.arange(rank)
    roots = np.zeros((rank, count, p))
    below = np.repeat(diagonal[:, None, None] < np.arange(p), count, axis=1)
    roots[below] = rng.standard_normal(np.count_nonzero(below))
    roots[diagonal, :, diagonal] = np.sqrt(rng.chisquare(dof - diagonal[:, None], (rank, count)))
    width = max(32, p // 6)  # a panel at a time skips A's zeros, over half of the work
    for first in range(0, rank, width):
        panel = roots[first : first + width].reshape(-1, p)[:, first:]
        panel[:] = panel @ factor[first:, first:].T
    return roots


def _stack_shape(size: int | Sequence[int] | None) -> tuple[int, ...]:
    if size is None:
        return ()
    try:
        shape = tuple(map(operator.index, size if isinstance(size, Sequence) else [size]))
    except TypeError:
        raise TypeError(f"size must be an integer or a tuple of integers; got {size!r}") from None
    if min(shape, default=0) < 0:
        raise ValueError(f"size must not be negative; got {size!r}")
    return shape
