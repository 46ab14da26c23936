"""Chains that each defeat some solver. The random ones are the same from call to call unless `rng` says otherwise."""

from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array

from sparseshift.gallery.chain import Chain, check_counts, check_entries, from_rows
from sparseshift.inputs import real_number


def corridor(size: int, *, forward: float = 1.0, gamma: float = 0.99) -> Chain:
    """A one-way corridor whose last state pays 1 and ends the episode. BiCGSTAB breaks down on it.

    Each step moves on with probability `forward`, and otherwise stays.

    >>> corridor(3).P.toarray()
    array([[0., 1., 0.],
           [0., 0., 1.],
           [0., 0., 0.]])
    """
    _check_shape(size, 2)
    real_number(forward, "forward", 0, 1)
    states = np.arange(size)
    probabilities = np.tile([1.0 - forward, forward], (size, 1))
    probabilities[-1] = 0
    P = from_rows(np.c_[states, (states + 1) % size], probabilities)
    return Chain(P, (states == size - 1).astype(float), gamma, "corridor")


def star(size: int, *, gamma: float = 0.99, rng: Any = 0) -> Chain:
    """State 0 leads to every state, and every other state returns to it or stays. One row and column are full.

    >>> star(100)
    <Chain 'star': 100 states, 298 entries, gamma 0.99>
    """
    _check_shape(size, 3)
    leaves, hub = np.arange(1, size), np.zeros(size - 1, int)
    P = _normalised(np.r_[0, hub, leaves, leaves], np.r_[0, leaves, hub, leaves], size)
    return Chain(P, np.random.default_rng(rng).random(size), gamma, "star")


def random_graph(size: int, degree: int = 5, *, gamma: float = 0.99, rng: Any = 0) -> Chain:
    """Each state leads to `degree` states anywhere, with random chances. LU fills in, and multigrid cannot coarsen.

    A `degree` in the hundreds gives wide rows.

    >>> random_graph(1000).size
    1000
    """
    _check_shape(size, degree)
    rng = np.random.default_rng(rng)
    P = from_rows(rng.integers(size, size=(size, degree), dtype=np.int32), rng.dirichlet(np.ones(degree), size))
    return Chain(P, rng.random(size), gamma, "random graph")


def power_law_graph(size: int, degree: int = 6, *, exponent: float = 2.2, gamma: float = 0.99, rng: Any = 0) -> Chain:
    """A walk on an undirected graph of mean `degree`, whose degrees have a tail ``d ** -exponent``: a few huge hubs.

    >>> int(np.diff(power_law_graph(10_000).P.indptr).max()) > 1000
    True
    """
    _check_shape(size, degree + 1)
    if not exponent > 1:
        raise ValueError(f"exponent must be above 1; got {exponent!r}")
    rng = np.random.default_rng(rng)
    popularity = rng.permutation(np.arange(1.0, size + 1) ** (-1 / (exponent - 1)))
    tails = np.resize(np.arange(size), max(size, size * degree // 2))  # every state has an edge
    heads = rng.permutation(np.repeat(np.arange(size), rng.multinomial(len(tails), popularity / popularity.sum())))
    P = _normalised(np.r_[tails, heads], np.r_[heads, tails], size)
    return Chain(P, rng.random(size), gamma, "power-law graph")


def nearly_decomposable(
    size: int, blocks: int = 10, *, leak: float = 1e-3, degree: int = 5, gamma: float = 0.9999, rng: Any = 0
) -> Chain:
    """Random graphs that a step leaves only with probability `leak`. Each block adds an eigenvalue close to 1.

    >>> bool(nearly_decomposable(100, blocks=2).P[:50, 50:].sum(axis=1).max() <= 1e-3)
    True
    """
    check_counts(blocks=blocks, degree=degree)
    real_number(leak, "leak", 0, 1)
    _check_shape(size, degree + 1)
    rng = np.random.default_rng(rng)
    block = np.arange(size) * blocks // size
    first, stop = (np.searchsorted(block, block, side)[:, None] for side in ("left", "right"))
    columns = np.c_[rng.integers(first, stop, size=(size, degree)), rng.integers(size, size=size)]
    P = from_rows(columns, np.c_[(1 - leak) * rng.dirichlet(np.ones(degree), size), np.full(size, leak)])
    return Chain(P, rng.random(blocks)[block] + rng.random(size), gamma, "nearly decomposable")


def long_episodes(size: int, *, reach: int = 4, gamma: float = 1.0, rng: Any = 0) -> Chain:
    """Each step moves on by 1 to `reach` states, and stepping past the last ends the episode. No state recurs.

    >>> long_episodes(1000)
    <Chain 'long episodes': 1,000 states, 3,990 entries, gamma 1>
    """
    check_counts(reach=reach)
    _check_shape(size, reach)
    rng = np.random.default_rng(rng)
    columns = np.arange(size)[:, None] + np.arange(1, reach + 1)
    P = from_rows(columns % size, rng.dirichlet(np.ones(reach), size) * (columns < size))
    return Chain(P, rng.random(size), gamma, "long episodes")


def _check_shape(size: int, degree: int) -> None:
    check_counts(size=size, degree=degree)
    check_entries(int(size) * int(degree))


def _normalised(tails: np.ndarray, heads: np.ndarray, size: int) -> csr_array:
    """The walk that takes each of a state's edges with equal probability."""
    chances = 1 / np.bincount(tails, minlength=size)[tails]
    return coo_array((chances, (tails.astype(np.int32), heads.astype(np.int32))), shape=(size, size)).tocsr()
