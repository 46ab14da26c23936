"""With γ = 1, a policy has a value only if it ends. These are the searches of a process's graph that see to that.

A policy is *proper* if it can reach an ending from every state (Bertsekas and Tsitsiklis, 1991).
"""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order, connected_components

from sparseshift.chains.control.process import Process


def reaching(process: Process, usable: np.ndarray, goals: np.ndarray) -> np.ndarray:
    """(n,) Whether `usable` pairs lead from each state to one of the `goals`. Both are masks of pairs."""
    return np.isfinite(_ranks(process, usable, goals))


def risky_pairs(process: Process, traps: np.ndarray) -> np.ndarray:
    """(pairs,) Those that may lead to the `traps`, out of states that have a policy which surely never does."""
    doomed = traps
    while True:
        risky = process.scale * (process.counts @ doomed.astype(float)) > 0
        spared = np.repeat(~doomed, process.shape[1])
        safe = reaching(process, process.offered & spared & ~risky, process.ending)
        if (safe == ~doomed).all():
            return risky & spared
        doomed = ~safe


def proper_choice(process: Process) -> np.ndarray:
    """(n,) Actions that head for an ending. Every state must be able to reach one."""
    ranks, counts = _ranks(process, process.offered, process.ending), process.counts
    filled = np.flatnonzero(np.diff(counts.indptr))
    nearest = np.full(len(process.scale), np.inf)
    nearest[filled] = np.minimum.reduceat(ranks[counts.indices], counts.indptr[filled])
    nearer = process.offered & (process.ending | (nearest < np.repeat(ranks, process.shape[1])))
    # Any of these is proper, but one that gets nearer only by a slip could take astronomically long.
    return np.where(nearer, process.expected(ranks), np.inf).reshape(process.shape).argmin(axis=1).astype(np.int32)


def keep_proper(process: Process, old: np.ndarray, new: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """(n,) The `new` choice, less those changes from the proper `old` one that close a loop, least `gains` first."""
    while (changed := new != old).any():
        loops = _closed_classes(process, new)
        suspects = np.flatnonzero(changed & (loops >= 0))
        if not len(suspects):
            break
        suspects = suspects[np.lexsort((gains[suspects], loops[suspects]))]
        first, last = (np.searchsorted(loops[suspects], loops[suspects], side) for side in ("left", "right"))
        undone = suspects[2 * np.arange(len(suspects)) < first + last]  # half of each loop's, so few passes are needed
        new = new.copy()
        new[undone] = old[undone]
    return new


def _closed_classes(process: Process, choice: np.ndarray) -> np.ndarray:
    """(n,) A number for each group of states that the choice never leaves, and -1 elsewhere."""
    moves = process.moves(choice)
    count, classes = connected_components(moves, connection="strong")
    sources = np.repeat(classes, np.diff(moves.indptr))
    left = np.zeros(count, bool)
    left[sources[sources != classes[moves.indices]]] = True
    left[classes[process.ending[process.first_pairs + choice]]] = True
    return np.where(left[classes], -1, classes)


def _ranks(process: Process, usable: np.ndarray, goals: np.ndarray) -> np.ndarray:
    """(n,) Each state's place in a breadth-first search backward from the goals, or infinity."""
    size = process.shape[0]
    arrivals, sources = process.mixed_moves(usable).T.tocsr(), np.flatnonzero(process.by_state(usable & goals))
    pointers = np.append(arrivals.indptr, arrivals.nnz + len(sources)).astype(np.int32)
    columns = np.append(arrivals.indices, sources).astype(np.int32)
    graph = sp.csr_array((np.ones(len(columns)), columns, pointers), shape=(size + 1, size + 1))
    order, ranks = breadth_first_order(graph, size, return_predecessors=False), np.full(size + 1, np.inf)
    ranks[order] = np.arange(len(order))
    return ranks[:-1]
