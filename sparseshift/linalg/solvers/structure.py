"""What a sparse matrix's entries and graph say about how to solve with it."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparseshift.linalg.operators import DenseOperator, Operator, SparseOperator, kernel_arrays, unwrap
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.threads import over_rows

NARROW = 12
"""Past this mean length of a row of L or a column of U, iterating is usually faster than eliminating."""


class Fill(NamedTuple):
    """A forecast of sparse LU, good to a factor of about three on grids, and too high on other graphs."""

    entries: float
    seconds: float


class Layout(NamedTuple):
    """What a sample of the rows shows."""

    scatter: float  # about 0 on a grid and 1 on a random graph
    narrow: float  # the share of entries within `NARROW` places of the diagonal
    depth: float  # the size over a row's reach: on a grid, the length of a side
    leak: float  # a row's sum over the size of its entries, about (1 - γ) / 2: the inverse of the condition number


def layout(operator: Operator) -> Layout:
    """Rank-one updates count toward the leak alone."""
    base, updates = unwrap(operator)
    if not isinstance(base, SparseOperator):
        raise TypeError("only a sparse matrix has a layout")
    step = (base.size // 128) | 1
    rows = np.arange(step // 2, base.size, step)  # not the first row, which is often a target or a boundary
    added = np.zeros(len(rows))
    for update in updates:
        totals = update.runs.sums(update.right, np.ones((base.size, 1)))
        added += update.left[rows] * totals[0 if update.parts is None else update.parts[rows], 0]
    return Layout(*_sample_rows(*base.rows, rows, added))


def drift(operator: SparseOperator) -> float:
    """The share of a row's links that the reverse links do not match: the root mean square over a sample of rows."""
    return _sample_drift(*operator.rows[:4])


def is_expander(operator: SparseOperator) -> bool:
    """Whether a few steps reach many nodes, as they do on a random graph and do not on a grid in any numbering."""
    goal = min(operator.size // 3, 5000)
    steps = int(0.7 * goal ** (1 / 3)) + 1  # in three dimensions it takes more
    return _reaches(*operator.rows[:2], steps, np.zeros(operator.size, bool), np.empty(goal + 2, np.int64))


def is_dominant(operator: SparseOperator) -> bool:
    """Whether each diagonal entry is positive and, to rounding, as large as the rest of its row."""
    return all(over_rows(_rows_dominant, operator.size, operator.body.nnz, *operator.rows))


def asymmetry(operator: Operator) -> str | None:
    """Say where the matrix differs from its transpose beyond rounding, or return ``None``."""
    if isinstance(operator, SparseOperator | DenseOperator):
        matrix = operator.explicit()
        excess = sp.coo_array(abs(matrix - matrix.T))
        if excess.nnz == 0 or excess.data.max() <= 1e-12 * abs(matrix).max():
            return None
        i, j = (int(index[excess.data.argmax()]) for index in excess.coords)
        return f"entry ({i}, {j}) is {matrix[i, j]:g} but entry ({j}, {i}) is {matrix[j, i]:g}"
    probes = np.random.default_rng(0).standard_normal((operator.size, 2))
    form = probes.T @ (operator @ probes)
    return None if abs(form[0, 1] - form[1, 0]) <= 1e-8 * np.abs(form).max() else "xᵀAy differs from yᵀAx"


def hubs(graph: sp.csr_array) -> np.ndarray:
    """Mask of the nodes with so many neighbours that minimum-degree orderings take quadratic time on them."""
    degrees = np.diff(graph.indptr) + np.bincount(graph.indices, minlength=graph.shape[0])
    return degrees > max(10 * np.sqrt(len(degrees)), 10 * degrees.mean())


def component_ranks(graph: sp.csr_array) -> np.ndarray:
    """Number the strongly connected components so that no entry points to a higher number."""
    from scipy.sparse.csgraph import connected_components

    # Pearce's algorithm labels a component when it completes, which is after all that it leads to.
    return connected_components(graph, connection="strong")[1]


def flow_order(graph: sp.csr_array) -> np.ndarray:
    """A numbering that follows the flow between strongly connected parts, and keeps neighbours together in each."""
    ranks = component_ranks(graph)
    order, _ = _level_structure(graph, np.zeros(len(ranks), bool), peel=False)
    # Stray states around one giant component are better left beside their neighbours.
    return order if np.bincount(ranks).max() > len(ranks) / 2 else order[np.argsort(ranks[order], kind="stable")]


def forecast_fill(graph: sp.csr_array) -> Fill:
    """Trees and hubs add no fill. For the rest, the widest level of a breadth-first search is the top separator."""
    size = graph.shape[0]
    _, widths = _level_structure(graph, hubs(graph), peel=True)
    core, widest = widths.sum(), widths.max(initial=1.0)
    separator = min(3.5 * widest, 0.5 * core)
    dissected = separator**2 + 6 * core * np.log2(widest + 1)
    entries = graph.nnz + size + min(dissected, 2 * widths @ widths)
    return Fill(entries, 6e-8 * (entries + 8 * size) + 5e-11 * min(separator**3, entries**1.5))


def _level_structure(graph: sp.csr_array, skipped: np.ndarray, peel: bool) -> tuple[np.ndarray, np.ndarray]:
    """Breadth-first order of the undirected graph, and the width of each level."""
    pattern = sp.csr_array((np.ones(graph.nnz, bool), graph.indices, graph.indptr), shape=graph.shape)
    pointers, columns, _ = kernel_arrays(pattern + pattern.T)
    order, widths = np.empty(len(skipped), np.int64), np.zeros(len(skipped))
    if peel:
        _peel_trees(pointers, columns, skipped, np.empty_like(order), order)
    return order, widths[: _search(pointers, columns, skipped, order, widths)]


@kernel
def _sample_rows(
    pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, scale: np.ndarray, identity: float,
    sample: np.ndarray, added: np.ndarray,
) -> tuple[float, float, float, float]:  # fmt: skip
    size = len(scale)
    rows = far = near = reaches = leak = leakiest = 0.0
    for place in range(len(sample)):
        row, total = sample[place], identity + added[place]
        reach, weight, share = 1, abs(identity) + abs(added[place]), 1 / max(pointers[row + 1] - pointers[row], 1)
        for k in range(pointers[row], pointers[row + 1]):
            distance = abs(np.int64(columns[k]) - row)
            reach = max(reach, int(distance if 2 * distance < size else size - distance))
            far, near = far + share * (size < 4 * distance < 3 * size), near - share * (distance > NARROW)
            total, weight = total + scale[row] * entries[k], weight + abs(scale[row] * entries[k])
        rows, near, reaches = rows + 1, near + 1, reaches + reach
        own = abs(total) / weight if weight > 0 else 0.0
        leak, leakiest = leak + own, max(leakiest, own)
    # One ending among the sampled rows says little of how many there are.
    return min(1.0, 2 * far / rows), near / rows, size * rows / reaches, max(leak - leakiest, 0.0) / max(rows - 1, 1)


@kernel
def _sample_drift(pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, scale: np.ndarray) -> float:
    rows = squares = 0.0
    for row in range(0, len(scale), (len(scale) // 256) | 1):
        unmatched, both = 0.0, 1e-300
        for k in range(pointers[row], min(pointers[row + 1], pointers[row] + 32)):
            other, there, back = columns[k], scale[row] * entries[k], 0.0
            for j in range(pointers[other], min(pointers[other + 1], pointers[other] + 1000)):
                back += scale[other] * entries[j] * (columns[j] == row)
            if other != row:
                unmatched, both = unmatched + abs(there - back), both + abs(there) + abs(back)
        rows, squares = rows + 1, squares + (unmatched / both) ** 2
    return (squares / rows) ** 0.5


@kernel
def _reaches(pointers: np.ndarray, columns: np.ndarray, steps: int, seen: np.ndarray, queue: np.ndarray) -> bool:
    """Whether so many steps from two nodes fill the queue."""
    queue[0], queue[1], head, tail = columns[0], columns[len(columns) // 2], 0, 2
    for _ in range(steps):
        level_end = tail
        for node in queue[head:level_end]:
            for k in range(pointers[node], pointers[node + 1]):
                if tail == len(queue):
                    return True
                if not seen[columns[k]]:
                    seen[columns[k]], queue[tail] = True, columns[k]
                    tail += 1
        head = level_end
    return False


@kernel
def _rows_dominant(
    start: int, stop: int, pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, scale: np.ndarray,
    identity: float,
) -> bool:  # fmt: skip
    for row in range(start, stop):
        diagonal, rest = identity, 0.0
        for k in range(pointers[row], pointers[row + 1]):
            if columns[k] == row:
                diagonal += scale[row] * entries[k]
            else:
                rest += abs(scale[row] * entries[k])
        if diagonal <= 0 or rest > diagonal + 1e-12 * (diagonal + identity):
            return False
    return True


@kernel
def _peel_trees(
    pointers: np.ndarray, columns: np.ndarray, gone: np.ndarray, degrees: np.ndarray, stack: np.ndarray
) -> None:
    """Mark as gone, again and again, the nodes that have at most one neighbour left."""
    top = 0
    for node in range(len(gone)):
        degrees[node] = 0
        for k in range(pointers[node], pointers[node + 1]):
            degrees[node] += columns[k] != node and not gone[columns[k]]
        if degrees[node] <= 1 and not gone[node]:
            stack[top] = node
            top += 1
    while top:
        top -= 1
        node = stack[top]
        gone[node] = True
        for k in range(pointers[node], pointers[node + 1]):
            degrees[columns[k]] -= 1
            if degrees[columns[k]] == 1 and not gone[columns[k]]:
                stack[top] = columns[k]
                top += 1


@kernel
def _search(pointers: np.ndarray, columns: np.ndarray, seen: np.ndarray, order: np.ndarray, widths: np.ndarray) -> int:
    head = tail = levels = 0
    for root in range(len(seen)):
        if not seen[root]:
            seen[root], order[tail] = True, root
            tail += 1
        while head < tail:
            level_end = tail
            widths[levels] = level_end - head
            levels += 1
            for node in order[head:level_end]:
                for k in range(pointers[node], pointers[node + 1]):
                    if not seen[columns[k]]:
                        seen[columns[k]], order[tail] = True, columns[k]
                        tail += 1
            head = level_end
    return levels
