"""Samples, changed by what the user declares and by what a question needs."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from sparseshift.chains.samples import Samples
from sparseshift.counts import LoggedRewards
from sparseshift.errors import option
from sparseshift.linalg.operators import kernel_arrays


def declaring(samples: Samples, absorbing: np.ndarray, states: np.ndarray) -> Samples:
    """The samples with a mask of states that are never left. A row of theirs with no sample stays put."""
    absorbing, counts = absorbing & ~samples.terminal, samples.counts
    rows, outside = samples.of_rows(absorbing), samples.partition.with_ghosts(~absorbing * 1.0)
    leaving = samples.of_states(rows * (counts @ outside))
    if names := samples.partition.name_some(states[leaving > 0]):
        times = samples.partition.sum(leaving.sum())
        raise ValueError(
            f"{option('absorbing')} names states {names}, but the log leaves them "
            f"{times:,.12g} times; remove those steps from the log, or do not declare the states absorbing"
        )
    samples = replace(samples, absorbing=absorbing)
    if not len(empty := np.flatnonzero(rows & (samples.totals == 0))):
        return samples
    places, logged = counts.indptr[empty], samples.logged
    pointers = counts.indptr + np.searchsorted(empty, np.arange(len(counts.indptr))).astype(np.int32)
    entries = np.insert(counts.data, places, 1.0), np.insert(counts.indices, places, empty // samples.actions)
    logged = None if logged is None else replace(logged, means=np.insert(logged.means, places, 0.0))
    return replace(samples, counts=sp.csr_array((*entries, pointers), shape=counts.shape), logged=logged)


def entering(samples: Samples, endings: sp.csr_array, final: np.ndarray) -> Samples:
    """The samples with the `endings` that entered `final` states as moves into those, and with no logged rewards."""
    moves = sp.csr_array(endings.multiply(samples.partition.with_ghosts(final)))
    moves.eliminate_zeros()
    ends = samples.ends - moves @ np.ones(moves.shape[1])
    counts = sp.csr_array(samples.counts + moves)
    counts.sort_indices()
    counts.indptr, counts.indices = (part.view(np.int32) for part in kernel_arrays(counts)[:2])
    return replace(samples, counts=counts, ends=ends * (ends > 1e-12 * samples.ends), logged=None)


def restricted(samples: Samples) -> tuple[Samples, np.ndarray | None]:
    """The samples without the states that nothing enters, leaves or declares, and the positions of the others.

    Unused ids then cost nothing, and cannot change the answer. The positions are ``None`` if all states are used.
    """
    partition, counts = samples.partition, samples.counts
    if not partition.any(not samples.visits.all()):
        return samples, None
    kept = (
        (samples.visits > 0) | samples.terminal | samples.absorbing | (samples.arrivals(np.ones(counts.shape[0])) > 0)
    )
    if not partition.any(~kept) or not partition.any(kept):
        return samples, None
    used, smaller = np.flatnonzero(kept), partition.restricted(kept)
    rows = (used[:, None] * samples.actions + np.arange(samples.actions)).ravel()
    columns = (np.cumsum(partition.with_ghosts(kept), dtype=np.int32) - np.int32(1))[counts.indices]
    pointers = np.append(counts.indptr[rows], counts.indptr[-1])
    counts, logged = sp.csr_array((counts.data, columns, pointers), shape=(len(rows), smaller.width)), samples.logged
    if logged is not None:
        logged = LoggedRewards(logged.means, logged.end_means[rows], logged.scatter[rows])
    masks = samples.terminal[used], samples.absorbing[used]
    return Samples(counts, samples.ends[rows], logged, *masks, smaller, samples.actions), used
