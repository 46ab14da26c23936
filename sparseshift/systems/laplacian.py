"""Graph Laplacians whose edge weights are each multiplied by an independent factor of mean one."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
import scipy.sparse as sp

from sparseshift.errors import SingularMatrixError, TooLargeError, name_some
from sparseshift.inputs import MOST_ENTRIES, MOST_UNKNOWNS, real_array, real_number, sparse_matrix
from sparseshift.linalg.operators import SparseOperator, as_block
from sparseshift.runtime.caching import cached_property
from sparseshift.systems.edges import GROUND, add_edges, apply_edges, lay_out
from sparseshift.systems.stacked import STACKED_DRAWS, StackableSystem, StackedDraws


class EdgeNoise(Protocol):
    """The law of the factor on an edge's weight."""

    @property
    def variance(self) -> float: ...

    @property
    def largest(self) -> float | None: ...

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray: ...


@dataclass(frozen=True)
class TwoPointNoise:
    """The factor is 1 + `sigma` or 1 - `sigma`, equally likely."""

    sigma: float

    def __post_init__(self) -> None:
        real_number(self.sigma, "sigma", 0, 1)

    @property
    def variance(self) -> float:
        return self.sigma**2

    @property
    def largest(self) -> float:
        return 1 + self.sigma

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return 1 - self.sigma + 2.0 * self.sigma * rng.integers(2, size=count, dtype=bool)


@dataclass(frozen=True)
class GammaNoise:
    """The factor has a gamma law with standard deviation `sigma`."""

    sigma: float
    largest = None

    def __post_init__(self) -> None:
        real_number(self.sigma, "sigma", 1e-100, 100)

    @property
    def variance(self) -> float:
        return self.sigma**2

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.gamma(1 / self.variance, self.variance, count)


@dataclass(frozen=True)
class DroppedEdges:
    """The factor is 1/`keep` with probability `keep`, and otherwise 0."""

    keep: float

    def __post_init__(self) -> None:
        real_number(self.keep, "keep", 1e-9, 1)

    @property
    def variance(self) -> float:
        return 1 / self.keep - 1

    @property
    def largest(self) -> float:
        return 1 / self.keep

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return (rng.random(count) < self.keep) / self.keep


class LaplacianSystem(StackableSystem):
    """A weighted graph's Laplacian, plus a noiseless diagonal.

    Parameters
    ----------
    edges : (m, 2) array of int
        The two ends of each undirected edge. The end -1 is a node held at zero: a Dirichlet boundary.
    weights : float or (m,) array
        The observed weights.
    noise : TwoPointNoise, GammaNoise or DroppedEdges
    size : int, optional
        The number of unknowns; by default one more than the largest end.
    diagonal : float or (n,) array

    Examples
    --------
    >>> LaplacianSystem([(-1, 0), (0, 1), (1, -1)], noise=TwoPointNoise(0.5)).matrix.toarray()
    array([[ 2., -1.],
           [-1.,  2.]])
    """

    def __init__(
        self, edges: Any, weights: Any = 1.0, *, noise: EdgeNoise, size: int | None = None, diagonal: Any = 0.0
    ) -> None:
        if not hasattr(noise, "draw"):
            raise TypeError(
                f"noise must be TwoPointNoise(sigma), GammaNoise(sigma) or DroppedEdges(keep); got {noise!r}"
            )
        self.edges, size = _checked_edges(edges, size)
        self.noise = noise
        self.weights = _one_each(weights, "weights", len(self.edges), "edge")
        self.diagonal = _one_each(diagonal, "diagonal", size, "node")
        self._pattern, self._slots = lay_out(self.edges, size)
        self.operator = self._assembled(self.weights)
        self._require_grounded()

    @classmethod
    def from_adjacency(cls, adjacency: Any, *, noise: EdgeNoise, diagonal: Any = 0.0) -> Self:
        """From a symmetric matrix of observed weights. With no boundary, each part of the graph needs a `diagonal`.

        >>> LaplacianSystem.from_adjacency([[0, 2], [2, 0]], noise=GammaNoise(0.1), diagonal=1).matrix.toarray()
        array([[ 3., -2.],
               [-2.,  3.]])
        """
        weights = sparse_matrix(adjacency, "adjacency", nonnegative=True)
        excess = abs(weights - weights.T).tocoo()
        if excess.data.max(initial=0) > 1e-12 * weights.data.max(initial=0):
            i, j = (index[excess.data.argmax()] for index in excess.coords)
            raise ValueError(f"adjacency must be symmetric, but entries ({i}, {j}) and ({j}, {i}) differ")
        upper = sp.triu(weights, 1, format="coo")
        return cls(np.column_stack(upper.coords), upper.data, noise=noise, size=weights.shape[0], diagonal=diagonal)

    def redraw(self, rng: Any = None) -> Self:
        return self.with_factors(self.noise.draw(len(self.weights), np.random.default_rng(rng)))

    def redraw_stacked(self, rng: np.random.Generator) -> StackedDraws:
        factors = self.noise.draw(len(self.weights) * STACKED_DRAWS, rng)
        return _StackedLaplacians(self, as_block(factors.reshape(-1, STACKED_DRAWS)))

    def with_factors(self, factors: np.ndarray) -> Self:
        """The system with each edge's weight multiplied by its factor."""
        weights = self.weights * factors
        return self._changed(weights=weights, operator=self._assembled(weights))

    @cached_property
    def moments(self) -> "_EdgeMoments":
        return _EdgeMoments(self.edges, self.noise.variance * self.weights**2, self.size)

    @property
    def largest_ratio(self) -> float | None:
        return self.noise.largest

    def _assembled(self, weights: np.ndarray) -> SparseOperator:
        entries = np.zeros(self._pattern.nnz + 1)  # the last takes what belongs to the ground
        add_edges(self._slots, weights, self.diagonal, entries)
        pattern = self._pattern
        return SparseOperator(sp.csr_array((entries[:-1], pattern.indices, pattern.indptr), shape=pattern.shape))

    def _require_grounded(self) -> None:
        from scipy.sparse.csgraph import connected_components

        graph = self.operator.explicit()
        graph.eliminate_zeros()
        _, parts = connected_components(graph, connection="strong")  # symmetric, so this spares a transpose
        anchors = self.edges[(self.edges.min(axis=1) == GROUND) & (self.weights > 0)].max(axis=1)
        anchored = np.zeros(parts.max() + 1, bool)
        anchored[parts[anchors[anchors != GROUND]]] = anchored[parts[self.diagonal > 0]] = True
        if not anchored.all():
            raise SingularMatrixError(
                f"the Laplacian is singular: nodes {name_some(np.flatnonzero(~anchored[parts]))} have no path to a "
                "boundary. Join one node of each such part to -1, or pass a positive diagonal."
            )


class _StackedLaplacians(StackedDraws):
    """The draws are applied edge by edge, and never assembled."""

    def __init__(self, system: LaplacianSystem, factors: np.ndarray) -> None:
        self._system, self._factors, self.size = system, factors, system.size

    def __matmul__(self, x: np.ndarray) -> np.ndarray:
        if len(x) != self.size or x.shape[1] % STACKED_DRAWS:
            raise ValueError(f"expected {self.size} rows and a multiple of {STACKED_DRAWS} columns; got {x.shape}")
        system, product = self._system, np.empty(x.shape)
        apply_edges(system.edges, system.weights, system.diagonal, self._factors, as_block(x), product)
        return product

    @property
    def T(self) -> Self:
        return self

    def draw(self, number: int) -> LaplacianSystem:
        return self._system.with_factors(self._factors[:, number])


class _EdgeMoments:
    """Z = Dᵀ diag(ξ) D, for the incidence matrix D and independent ξ."""

    independent_rows = False

    def __init__(self, edges: np.ndarray, variances: np.ndarray, size: int) -> None:
        counted = (edges != GROUND) & (edges[:, :1] != edges[:, 1:])
        signs = (counted * np.array([1.0, -1.0])).ravel()
        arrays = signs, np.maximum(edges, 0).ravel(), np.arange(0, edges.size + 1, 2, dtype=np.int32)
        self._D = sp.csr_array(arrays, shape=(len(edges), size))
        self._variances, self._ends = variances[:, None], counted.sum(axis=1, keepdims=True)

    def covariance(self, x: np.ndarray, y: np.ndarray, q: np.ndarray, with_rhs: object = None) -> np.ndarray:
        return self._D.T @ (self._variances * (self._D @ x) * (self._D @ y) * (self._D @ q))

    def gram(self, x: np.ndarray, with_rhs: object = None) -> np.ndarray:
        return self._D.T @ (self._variances * self._ends * (self._D @ x))


def _checked_edges(edges: Any, size: int | None) -> tuple[np.ndarray, int]:
    ends = np.asarray(edges)
    if ends.ndim != 2 or ends.shape[1] != 2 or ends.dtype.kind not in "iu" or not len(ends):
        raise ValueError(f"edges must be integers of shape (m, 2); got {ends.dtype} of shape {ends.shape}")
    size = int(ends.max()) + 1 if size is None else int(real_number(size, "size", 1, np.inf))
    if ends.min() < GROUND or ends.max() >= size or size == 0:
        edge = np.argmax(((ends < GROUND) | (ends >= size)).any(axis=1))
        raise ValueError(f"edge {edge} is {ends[edge].tolist()}, but ends must be -1 (the boundary) or 0 to {size - 1}")
    if size > MOST_UNKNOWNS or size + ends.size > MOST_ENTRIES:
        raise TooLargeError(f"{size:,} nodes and {len(ends):,} edges are past the limit of {MOST_ENTRIES:,} entries")
    return ends.astype(np.int32, order="C"), size


def _one_each(value: Any, name: str, count: int, item: str) -> np.ndarray:
    array = real_array(value, name, item=item, nonnegative=True)
    if array.shape not in ((), (count,)):
        raise ValueError(f"{name} must be one number, or one for each of the {count} {item}s; got shape {array.shape}")
    return array if array.ndim else np.full(count, array)
