"""Lumping a chain's states into a smaller chain.

A smooth error is about constant on a few strongly linked states, an *aggregate*. The coarse matrix adds up the columns
of each aggregate, and its rows weighted by how often the chain visits them. Sampled chains visit neighbouring states
very unevenly, and with equal weights the coarse chain would drift where the fine one does not.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from sparseshift.linalg.operators import SparseOperator
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.threads import ENTRIES_PER_THREAD, current_workers, run_all

_MEMBERS = 4
_STRONG, _RETURNING = 0.25, 0.15  # of the strongest link of an aggregate's first row
_LEAST_LINKED = 0.3  # rows whose links are a smaller share of the diagonal are solved well enough by sweeps
_MOST_CANDIDATES = 256
_VISIT_SWEEPS, _RESTART = 3, 1e-3
_LARGEST_TRAP = 32

_FREE, _LEFT_OUT = -2, -1
_NEW, _QUEUED, _SETTLED = range(3)


class Coarsening(NamedTuple):
    aggregates: np.ndarray  # int32: each row's aggregate, or -1
    members: np.ndarray  # uint32: the rows of each aggregate in turn
    starts: np.ndarray  # uint32: where each aggregate begins among them
    visits: np.ndarray

    @classmethod
    def of(cls, operator: SparseOperator) -> "Coarsening":
        size, diagonal = operator.size, operator.diagonal()
        links = (*operator.rows[:3], -operator.scale if diagonal[0] >= 0 else operator.scale, np.abs(diagonal))
        aggregates, visits = np.full(size, _FREE, np.int32), np.ones(size)

        members, starts = np.empty(size, np.uint32), np.zeros(size // 2 + 3, np.uint32)

        def group() -> tuple[int, int]:
            queue = np.empty(_MOST_CANDIDATES, np.uint32)
            traps = _find_traps(*links, np.zeros(size, np.uint8), queue, aggregates)
            count = _aggregate(traps, *links, queue, np.zeros(size, np.float32), aggregates)
            _list_members(aggregates, members, starts[: count + 2])
            return traps, count

        weigh = partial(_estimate_visits, *links, np.zeros(size), np.empty(size), visits)
        jobs: list[Callable[[], Any]] = [group, weigh]
        (traps, count), _ = run_all(lambda job: job(), jobs)
        if traps:
            _weigh_traps(traps, *links, members, starts, np.empty((4 * _LARGEST_TRAP,) * 2), visits)
        # With nothing to lump, one empty aggregate spares the cycle a special case.
        return cls(aggregates, members, starts[: max(count, 1) + 1], visits)

    @property
    def size(self) -> int:
        return len(self.starts) - 1

    def lump(self, operator: SparseOperator) -> SparseOperator:
        """The coarse matrix."""
        pieces = min(current_workers(), operator.body.nnz // ENTRIES_PER_THREAD + 1)
        pointers = np.zeros(self.size + 1, np.int32)

        def lump_piece(piece: int) -> tuple[np.ndarray, np.ndarray]:
            first, last = piece * self.size // pieces, (piece + 1) * self.size // pieces
            room = _count_entries(operator.rows[0], self.members[self.starts[first] : self.starts[last]]) + last - first
            columns, entries, places = np.empty(room, np.int32), np.zeros(room), np.full(self.size, -1, np.int32)
            used = _lump(first, last, *operator.rows, *self, places, pointers, columns, entries)
            return entries[:used], columns[:used]

        entries, columns = map(np.concatenate, zip(*run_all(lump_piece, range(pieces)), strict=True))
        return SparseOperator(sp.csr_array((entries, columns, np.cumsum(pointers, out=pointers)), (self.size,) * 2))


@kernel
def _find_traps(
    pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, scale: np.ndarray, diagonal: np.ndarray,
    states: np.ndarray, queue: np.ndarray, aggregates: np.ndarray,
) -> int:  # fmt: skip
    """Make an aggregate of each small set that the chain never leaves. Split between two, it would seem to leak.

    A search ends at the first row that an earlier search has settled, which is mostly a neighbour.
    """
    count = 0
    for start in range(np.uint64(len(scale))):
        linked, closed = 0.0, states[start] == _NEW
        for k in range(pointers[start], pointers[start + np.uint64(1)]):
            link = max(scale[start] * entries[k], 0.0) * (columns[k] != start)
            linked, closed = linked + link, closed & ((states[columns[k]] == _NEW) | (link == 0))
        if not linked > _LEAST_LINKED * diagonal[start] and aggregates[start] == _FREE:
            aggregates[start], closed = _LEFT_OUT, False
        if closed:
            queue[0], states[start], head, tail = start, _QUEUED, 0, 1
            while closed and head < tail:
                row, head = queue[head], head + 1
                for k in range(pointers[row], pointers[row + np.uint32(1)]):
                    if scale[row] * entries[k] > 0 and states[columns[k]] != _QUEUED:
                        closed = states[columns[k]] == _NEW and tail < _LARGEST_TRAP
                        if not closed:
                            break
                        queue[tail], states[columns[k]], tail = columns[k], _QUEUED, tail + 1
            for place in range(tail):
                states[queue[place]] = _SETTLED if closed else _NEW
                aggregates[queue[place]] = count if closed else aggregates[queue[place]]
            count += closed
        states[start] = _SETTLED
    return count


@kernel
def _aggregate(
    count: int, pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, scale: np.ndarray,
    diagonal: np.ndarray, candidates: np.ndarray, scores: np.ndarray, aggregates: np.ndarray,
) -> int:  # fmt: skip
    """Grow an aggregate from each free row, always by the free row that its members lead to most."""
    sinks = 0
    for seed in range(np.uint64(len(scale))):
        if aggregates[seed] != _FREE:
            sinks += aggregates[seed] == _LEFT_OUT
            continue
        aggregates[seed], row, members, known, strongest, partner = count, seed, 1, 0, 0.0, seed
        alone = False
        while members < _MEMBERS:
            factor, back = scale[row] / diagonal[row], 0.0
            for k in range(pointers[row], pointers[row + np.uint64(1)]):
                column, link = columns[k], factor * entries[k]
                if members == 1 and link > strongest and column != row:
                    strongest, partner = link, column
                back += link * ((aggregates[column] == count) & (column != row))
                wanted = (aggregates[column] < 0) & (link > 0) & (known < _MOST_CANDIDATES - 1)
                candidates[known] = column
                known += wanted & (scores[column] == 0)
                scores[column] += link * wanted
            if members > 1 and back < _RETURNING * strongest and not alone:
                # The chain does not come back from this row, so what lies beyond the earlier ones may be far from it.
                for place in range(known):
                    scores[candidates[place]] = 0
                known, alone = 0, True
                continue
            best, chosen = _STRONG * strongest, seed
            for place in range(known):
                column = candidates[place]
                better = scores[column] > best
                best, chosen = (1.0001 * scores[column] if better else best), (column if better else chosen)
            if chosen == seed:
                break
            aggregates[chosen], scores[chosen], row, members, alone = count, 0, chosen, members + 1, False
        for place in range(known):
            scores[candidates[place]] = 0
        if members == 1:  # all its strong links are taken, so it joins the strongest
            aggregates[seed] = _LEFT_OUT if partner == seed else aggregates[partner]
        count += members > 1
    # A row that leads nowhere starts no aggregate. But it may be a trap, whose value sets that of all around it.
    for row in range(np.uint64(len(scale) if sinks else 0)):
        for k in range(pointers[row], pointers[row + np.uint64(1)]):
            if aggregates[columns[k]] < 0 and scale[row] * entries[k] > 0:
                aggregates[columns[k]] = aggregates[row]
    return count


@kernel
def _list_members(aggregates: np.ndarray, members: np.ndarray, starts: np.ndarray) -> None:
    for row in range(len(aggregates)):
        if aggregates[row] >= 0:
            starts[np.uint64(aggregates[row] + 2)] += 1
    for place in range(1, len(starts)):
        starts[place] += starts[place - 1]
    for row in range(len(aggregates)):
        if aggregates[row] >= 0:
            at = np.uint64(aggregates[row] + 1)
            members[starts[at]] = row
            starts[at] += 1


@kernel
def _estimate_visits(
    pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, scale: np.ndarray, diagonal: np.ndarray,
    inflow: np.ndarray, stay: np.ndarray, visits: np.ndarray,
) -> None:  # fmt: skip
    """A few Gauss-Seidel sweeps toward the long-run shares. Only their ratios between neighbours need be right."""
    size = len(scale)
    for sweep in range(_VISIT_SWEEPS + 1):
        for step in range(size):
            row = np.uint64(size - 1 - step if sweep % 2 else step)
            change, outflow = 1.0, 0.0
            if sweep > 0:
                change = inflow[row] * stay[row] - visits[row]
                visits[row] += change
            for k in range(pointers[row], pointers[row + np.uint64(1)]):
                link = max(scale[row] * entries[k], 0.0) * (columns[k] != row)
                inflow[columns[k]] += change * link
                outflow += link
            if sweep == 0:  # what leaks from a state restarts there, which keeps every share above zero
                rate = (1 + _RESTART) * max(diagonal[row], outflow, 1e-300)
                inflow[row] += rate - outflow
                stay[row] = 1 / rate


@kernel
def _weigh_traps(
    traps: int, pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, scale: np.ndarray,
    diagonal: np.ndarray, members: np.ndarray, starts: np.ndarray, system: np.ndarray, visits: np.ndarray,
) -> None:  # fmt: skip
    """Sweeps fill a trap far too slowly, so balance the flows within its aggregate exactly."""
    for aggregate in range(traps):
        begin, size = np.int64(starts[aggregate]), np.int64(starts[aggregate + 1] - starts[aggregate])
        if size >= len(system):
            continue
        for j in range(size):  # equation j: what leaves member j is what enters it, from the others and from outside
            own = members[begin + j]
            outside = diagonal[own] * visits[own]
            for i in range(size):
                row, link = members[begin + i], 0.0
                for k in range(pointers[row], pointers[row + np.uint32(1)]):
                    link += max(scale[row] * entries[k], 0.0) * (columns[k] == own)
                system[j, i] = (1 + 1e-9) * diagonal[own] if i == j else -link
                outside -= link * visits[row] * (i != j)
            system[j, size] = max(outside, _RESTART * diagonal[own] * visits[own])
        for i in range(size):
            for j in range(size):
                factor = system[j, i] / system[i, i] * (i != j)
                for column in range(i, size + 1):
                    system[j, column] -= factor * system[i, column]
        for j in range(size):
            balanced = system[j, size] / system[j, j]
            if 0 < balanced < np.inf:
                visits[members[begin + j]] = balanced


@kernel
def _count_entries(pointers: np.ndarray, rows: np.ndarray) -> np.int64:
    total = np.int64(0)
    for row in rows:
        total += np.int64(pointers[row + np.uint32(1)] - pointers[row])
    return total


@kernel
def _lump(
    first: int, last: int, pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, scale: np.ndarray,
    identity: float, aggregates: np.ndarray, members: np.ndarray, starts: np.ndarray, visits: np.ndarray,
    places: np.ndarray, lengths: np.ndarray, coarse_columns: np.ndarray, coarse_entries: np.ndarray,
) -> int:  # fmt: skip
    """`places` remembers where each column last went, which is in this row if it is past the row's beginning."""
    used = 0
    for aggregate in range(first, last):
        begin = used
        coarse_columns[np.uint64(used)], places[np.uint64(aggregate)], used = aggregate, used, used + 1
        for member in range(starts[aggregate], starts[aggregate + 1]):
            row = members[member]
            coarse_entries[np.uint64(begin)] += identity * visits[row]
            factor = scale[row] * visits[row]
            for k in range(pointers[row], pointers[row + np.uint32(1)]):
                column = aggregates[columns[k]]
                if column >= 0:
                    place = np.int64(places[np.uint64(column)])
                    fresh = place < begin
                    place += fresh * (used - place)
                    places[np.uint64(column)], coarse_columns[np.uint64(place)] = place, column
                    coarse_entries[np.uint64(place)] += factor * entries[k]
                    used += int(fresh)
        lengths[aggregate + 1] = used - begin
    return used
