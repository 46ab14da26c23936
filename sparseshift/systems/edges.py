"""A graph's Laplacian from its list of edges: assembling it, and applying it without assembly."""

import numpy as np
import scipy.sparse as sp

from sparseshift.runtime.jit import kernel
from sparseshift.runtime.simd import load, spread, store
from sparseshift.systems.stacked import STACKED_DRAWS

GROUND = -1


def lay_out(edges: np.ndarray, size: int) -> tuple[sp.csr_array, np.ndarray]:
    """The matrix's pattern, and each edge's places in it: (i, i), (j, j), (i, j) and (j, i). Then the diagonal's."""
    inner = (edges != GROUND).all(axis=1)
    i, j, nodes = edges[inner, 0], edges[inner, 1], np.arange(size, dtype=np.int32)
    rows, columns = np.concatenate([i, j, nodes]), np.concatenate([j, i, nodes])
    pattern = sp.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=(size, size))
    pattern.data = np.arange(pattern.nnz, dtype=np.int32)
    forward, backward, centres = np.split(pattern[rows, columns], [len(i), 2 * len(i)])
    slots = np.full((len(edges), 4), pattern.nnz, np.int32)
    slots[:, :2] = np.append(centres, pattern.nnz)[edges]
    slots[inner, 2], slots[inner, 3] = forward, backward
    slots[edges[:, 0] == edges[:, 1]] = pattern.nnz  # a loop adds nothing
    return pattern, np.concatenate([slots.ravel(), centres])


@kernel
def add_edges(slots: np.ndarray, weights: np.ndarray, diagonal: np.ndarray, entries: np.ndarray) -> None:
    """Assemble the matrix's entries, at the places that `lay_out` gave."""
    for edge in range(len(weights)):
        for place in range(4):
            entries[slots[4 * edge + place]] += weights[edge] if place < 2 else -weights[edge]
    for node in range(len(diagonal)):
        entries[slots[4 * len(weights) + node]] += diagonal[node]


@kernel
def apply_edges(
    edges: np.ndarray, weights: np.ndarray, diagonal: np.ndarray, factors: np.ndarray, x: np.ndarray, out: np.ndarray
) -> None:
    """Multiply each column of x by its draw of the matrix. `factors` has a row an edge and a column a draw."""
    lanes, width = STACKED_DRAWS, x.shape[1]
    for node in range(len(diagonal)):
        for at in range(node * width, (node + 1) * width, lanes):
            store(out, at, spread(diagonal, node, lanes, lanes) * load(x, at, lanes))
    for edge in range(len(weights)):
        low, high = min(edges[edge, 0], edges[edge, 1]), max(edges[edge, 0], edges[edge, 1])
        if low == high:  # a loop adds nothing
            continue
        weight = spread(weights, edge, lanes, lanes) * load(factors, edge * lanes, lanes)
        for column in range(0, width, lanes):
            here, there = high * width + column, low * width + column
            if low == GROUND:
                flow = weight * load(x, here, lanes)
            else:
                flow = weight * (load(x, here, lanes) - load(x, there, lanes))
                store(out, there, load(out, there, lanes) - flow)
            store(out, here, load(out, here, lanes) + flow)
