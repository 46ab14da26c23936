"""The random walks of the paper's experiments (§9.3), at any size."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from sparseshift.gallery.chain import Chain, check_counts, check_entries, from_rows


def ring(size: int = 16, steps: Mapping[int, float] | None = None, *, gamma: float = 0.99) -> Chain:
    """A lazy walk around a ring (eqs. 84 and 86), with the reward sin(4πv/size) of eq. 85.

    `steps` gives the probability of each move, by default a quarter each way. Otherwise the walk stays where it is.

    >>> ring(4, {1: 0.25}).P.toarray()[0]
    array([0.75, 0.25, 0.  , 0.  ])
    """
    check_counts(size=size)
    moves = dict({-1: 1 / 4, 1: 1 / 4} if steps is None else steps)
    staying = 1 - sum(moves.values())
    if staying < -1e-12:
        raise ValueError(f"the probabilities in steps must sum to at most 1; got {1 - staying:g}")
    moves[0] = moves.get(0, 0) + (staying if staying > 1e-12 else 0.0)
    check_entries(int(size) * len(moves))
    states = np.arange(size)
    P = from_rows((states[:, None] + list(moves)) % size, np.tile(np.array(list(moves.values()), float), (size, 1)))
    return Chain(P, np.sin(4 * np.pi * states / size), gamma, "ring")


def complete(size: int = 16, *, gamma: float = 0.99) -> Chain:
    """Every state is equally likely to come next (eq. 87). The rewards are those of `ring`.

    >>> complete(4)
    <Chain 'complete': 4 states, 16 entries, gamma 0.99>
    """
    check_counts(size=size)
    check_entries(int(size) ** 2)
    return replace(ring(size, dict.fromkeys(range(size), 1 / size), gamma=gamma), name="complete")


def torus(side: int, dim: int = 2, *, drift: bool = False, gamma: float | None = None) -> Chain:
    """A walk on a periodic grid of ``side ** dim`` states (eqs. 89 to 96).

    With `drift`, the chances of the two moves along an axis differ by a sine wave. The reward is minus the product of
    those waves. `gamma` defaults to the paper's: 0.9 in three dimensions and 0.99 in fewer.

    >>> torus(8, 3, drift=True)
    <Chain 'torus': 512 states, 3,072 entries, gamma 0.9>
    """
    check_counts(side=side, dim=dim)
    if drift and dim > 4:
        raise ValueError(f"drift needs dim of at most 4, or some probabilities would be negative; got {dim}")
    size, shape = int(side) ** int(dim), (side,) * dim
    check_entries(2 * dim * size)
    line = np.arange(side, dtype=np.int32)
    wave = np.sin(2 * np.pi * line / side)
    # Offsets and chances vary along one axis each, so the only large arrays are the two that the matrix keeps.
    columns, probabilities = np.empty((*shape, 2 * dim), np.int32), np.empty((*shape, 2 * dim))
    states = np.arange(size, dtype=np.int32).reshape(shape)
    for axis in range(dim):
        along = (side,) + (1,) * (dim - 1 - axis)
        for slot, step in ((axis, -1), (2 * dim - 1 - axis, 1)):  # sorted, but for the rows that wrap around
            offset = ((line + step) % side - line) * side ** (dim - 1 - axis)
            np.add(states, offset.reshape(along), out=columns[..., slot])
            probabilities[..., slot] = (1 / (2 * dim) - drift * step * wave / 8).reshape(along)
    P = from_rows(columns.reshape(size, -1), probabilities.reshape(size, -1))
    rewards = reduce(np.multiply.outer, [wave] * (dim - 1), -wave).ravel()
    return Chain(P, rewards, (0.9 if dim >= 3 else 0.99) if gamma is None else gamma, "torus")


# For each chain of Tables 1 and 2: how to build it from its side, the paper's side, and the paper's sample counts.
_PAPER: dict[str, tuple[Callable[[int], Chain], int, tuple[int, int, int]]] = {
    "ring": (ring, 16, (16, 32, 64)),
    "ring-drift": (partial(ring, steps={-1: 1 / 6, 1: 2 / 6}), 16, (16, 32, 64)),
    "ring-one-way": (partial(ring, steps={1: 1 / 2}), 16, (16, 32, 64)),
    "ring-skip": (partial(ring, steps=dict.fromkeys((-2, -1, 1, 2), 1 / 8)), 16, (16, 32, 64)),
    "complete": (complete, 16, (16, 32, 64)),
    "2d": (partial(torus, dim=2), 16, (12, 24, 48)),
    "2d-drift": (partial(torus, dim=2, drift=True), 16, (12, 24, 48)),
    "3d": (partial(torus, dim=3), 8, (4, 8, 16)),
    "3d-drift": (partial(torus, dim=3, drift=True), 8, (4, 8, 16)),
}
PAPER_CHAINS = {name: visits for name, (_, _, visits) in _PAPER.items()}
"""The names of the paper's nine chains, each with the three numbers of samples a state that it was tried with."""


def paper_chain(name: str, side: int | None = None) -> Chain:
    """One of `PAPER_CHAINS`, with `side` states along each axis; by default as many as in the paper.

    >>> paper_chain("2d-drift", side=100)
    <Chain '2d-drift': 10,000 states, 40,000 entries, gamma 0.99>
    """
    if name not in _PAPER:
        raise ValueError(f"name must be one of {', '.join(_PAPER)}; got {name!r}")
    build, papers_side, _ = _PAPER[name]
    return replace(build(papers_side if side is None else side), name=name)
