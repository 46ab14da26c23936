"""The noisy Laplacians of Etter and Ying, *Operator Shifting for Noisy Elliptic Systems*.

Each is a true system, whose edge weights an observation multiplies by independent factors of mean 1.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sparseshift.errors import name_some
from sparseshift.gallery.chain import check_counts, check_entries
from sparseshift.systems import DroppedEdges, LaplacianSystem, TwoPointNoise

GROUND = -1


def elliptic_path(edges: int = 128, *, noise: Any = None) -> LaplacianSystem:
    """The second difference on the unit interval with zero ends: ``edges - 1`` unknowns.

    By default each weight is off by 50% one way or the other.

    >>> elliptic_path(3).matrix.toarray()
    array([[18., -9.],
           [-9., 18.]])
    """
    check_counts(edges=edges)
    if edges < 2:
        raise ValueError("edges must be at least 2, to leave an unknown between the ends")
    return _grid(edges - 1, 1, noise)


def elliptic_square(side: int = 128, *, noise: Any = None) -> LaplacianSystem:
    """The five-point Laplacian on the unit square with a zero boundary: ``side ** 2`` unknowns.

    By default each weight is off by 50% one way or the other.

    >>> elliptic_square(10).size
    100
    """
    check_counts(side=side)
    return _grid(side, 2, noise)


def perturbed_graph(
    edges: ArrayLike | None = None, *, grounded: Sequence[int] = (1, 60, 100, 127, 200), noise: Any = None
) -> LaplacianSystem:
    """A graph's Laplacian without the rows and columns of the `grounded` nodes. By default weights are off by 30%.

    `edges` is (m, 2), numbered from 0, and defaults to ``social_graph()``.

    >>> perturbed_graph([[0, 1], [1, 2]], grounded=[0]).matrix.toarray()
    array([[ 2., -1.],
           [-1.,  1.]])
    """
    pairs, size = _checked_graph(edges)
    if outside := [node for node in grounded if not 0 <= node < size]:
        raise ValueError(f"grounded names nodes {name_some(outside)}, but the graph has only 0 to {size - 1}")
    free = ~np.isin(np.arange(size), grounded)
    pairs = np.where(free, np.cumsum(free) - 1, GROUND)[pairs]
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    return LaplacianSystem(pairs, noise=noise or TwoPointNoise(0.3), size=int(free.sum()))


def sparsified_graph(edges: ArrayLike | None = None, *, keep: float = 0.75, diagonal: float = 1.0) -> LaplacianSystem:
    """A graph's Laplacian plus `diagonal` times I, where an observation keeps each edge with probability `keep`.

    `edges` is (m, 2), numbered from 0, and defaults to ``social_graph()``.

    >>> sparsified_graph().size
    620
    """
    pairs, size = _checked_graph(edges)
    return LaplacianSystem(pairs[pairs[:, 0] != pairs[:, 1]], noise=DroppedEdges(keep), size=size, diagonal=diagonal)


def social_graph(size: int = 620, *, rng: Any = 0) -> np.ndarray:
    """(m, 2) The edges of a connected random graph with hubs, and about 3.4 edges a node.

    It stands in for the network of 620 Facebook pages that the published experiments use.

    >>> social_graph().shape[1]
    2
    """
    check_counts(size=size)
    check_entries(8 * size)
    rng = np.random.default_rng(rng)
    newcomers = np.repeat(np.arange(1, size), rng.geometric(1 / 3.6, size - 1))
    # Squaring favours early nodes as preferential attachment does, and needs no loop.
    elders = (newcomers * rng.random(len(newcomers)) ** 2).astype(int)
    return np.column_stack(np.divmod(np.unique(elders * size + newcomers), size))


def _grid(side: int, dim: int, noise: Any) -> LaplacianSystem:
    size = int(side) ** dim
    check_entries((2 * dim + 1) * size)
    nodes = np.arange(size, dtype=np.int32).reshape((side,) * dim)
    lines = [np.moveaxis(nodes, axis, -1).reshape(-1, side) for axis in range(dim)]
    walled = np.pad(np.concatenate(lines), ((0, 0), (1, 1)), constant_values=GROUND)
    pairs = np.column_stack([walled[:, :-1].ravel(), walled[:, 1:].ravel()])
    return LaplacianSystem(pairs, float(side + 1) ** 2, noise=noise or TwoPointNoise(0.5), size=size)


def _checked_graph(edges: ArrayLike | None) -> tuple[np.ndarray, int]:
    pairs = social_graph() if edges is None else np.asarray(edges)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu" or not len(pairs) or pairs.min() < 0:
        raise ValueError(f"edges must be an (m, 2) array of node numbers from 0; got {pairs.dtype} {pairs.shape}")
    check_entries(int(pairs.max()))
    return pairs, int(pairs.max()) + 1
