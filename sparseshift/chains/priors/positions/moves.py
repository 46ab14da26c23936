"""The log in terms of moves: the common displacements, and where each takes each state.

Move 0 stays put, and the last ends the episode. A transition that is no common move, such as a reset, is *private*: it
is neither lent nor replaced.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sparseshift.chains.lattice import CellIndex, Lattice, find_cell
from sparseshift.chains.priors.positions.barriers import Barriers, convincing
from sparseshift.chains.samples import Samples
from sparseshift.linalg.operators import kernel_arrays
from sparseshift.runtime.caching import cached_property
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.threads import over_rows

STAY = 0
PRIVATE = 255
_MOST_MOVES = 126
_TABLE_ENTRIES = 2**24  # rows times moves; a larger log gets a few times its own entries
_SURVEYED = 50_000
_OUTSIDE, _CLOSED, _PIT = -1, -2, -3  # why a move has no target: the box ends, or it meets a hole or a terminal state
_SLIDE, _END, _REDRAW = range(3)  # what becomes of a move that cannot be made


class Landing(NamedTuple):
    """What becomes of each move from each state. All are (n, moves)."""

    targets: np.ndarray  # the next state; -1 for an ending, or where there is no room
    seen_as: np.ndarray  # the move that the log would show, such as staying put for a step into a wall
    room: np.ndarray  # the states in the cell that it aims at; a move with none is never chosen
    plain: np.ndarray  # (n,): whether every move is seen as itself, with room for one


@dataclass(frozen=True, eq=False)
class Moves:
    """
    Attributes
    ----------
    counts : (n, actions, moves) ndarray of float32
        The samples of the rows that take part.
    of_entries : (nnz,) ndarray of uint8
        The move of each stored transition.
    usual : (moves,) ndarray
        How often each move is tried, over all rows.
    mean_room : (moves,) ndarray
        The mean of `Landing.room` over the samples.
    opposite : (moves - 1,) ndarray
        The move that undoes each, or `STAY` if none does.
    """

    lattice: Lattice
    landing: Landing
    counts: np.ndarray
    of_entries: np.ndarray
    usual: np.ndarray
    mean_room: np.ndarray
    opposite: np.ndarray

    @cached_property
    def stays(self) -> bool:
        """Whether any sample stayed put."""
        return bool((self.of_entries == STAY).any())


def find_moves(samples: Samples, lattice: Lattice, free: np.ndarray, barriers: Barriers) -> Moves | None:
    """``None`` if the transitions are not local. Only the `free` rows take part."""
    counts = samples.counts
    size, actions = samples.size, samples.actions
    entries = np.arange(0, counts.nnz, counts.nnz // _SURVEYED | 1)
    rows = np.searchsorted(counts.indptr, entries.astype(counts.indptr.dtype), "right") - 1
    moved = free[rows] & (counts.indices[entries] != rows // actions)
    sources, targets = rows[moved] // actions, counts.indices[entries[moved]]
    if not len(sources):
        return None
    lattice = _with_seams(lattice, sources, targets)
    if (local := _local(lattice, sources, targets)).mean() <= 0.5:
        return None
    most = int(np.clip(max(_TABLE_ENTRIES, 4 * counts.nnz) // counts.shape[0], 2 * len(lattice.sides), _MOST_MOVES))
    lattice, steps = _common_steps(lattice, sources[local], targets[local], most)

    aimed, room = _aim(lattice, steps)
    tally, of_entries = np.zeros((size, actions, aimed.shape[1]), np.float32), np.empty(counts.nnz, np.uint8)
    arguments = *kernel_arrays(counts), samples.ends, free, lattice.keys, aimed, room
    parts = np.zeros(size, np.int32)
    usual = np.sum(over_rows(_tally, size, counts.nnz, *arguments, parts, tally, of_entries), axis=0)
    if not usual[1:-1].any():
        return None
    visits, blocked = np.einsum("ijk->i", tally), np.empty((2, size), np.float32)
    if (sealed := barriers.parts(lattice, aimed, usual / usual.sum(), visits)) is not None:
        tally.fill(0)
        usual = np.sum(over_rows(_tally, size, counts.nnz, *arguments, parts := sealed, tally, of_entries), axis=0)
    usual /= usual.sum()
    arrivals = _missing_arrivals(*kernel_arrays(counts)[:2], aimed, room, visits, usual)
    closing = np.where(
        samples.terminal & (arrivals >= 0), np.int8(_PIT), np.int8(_CLOSED) * (arrivals >= convincing(arrivals, size))
    )
    tried = np.sum(over_rows(_close, size, aimed.size, aimed, room, closing, parts, usual, visits, blocked), axis=0)
    fates, usual = _fates(tally, visits, blocked, usual, tried / tried[STAY])
    landing = Landing(aimed, np.empty(aimed.shape, np.uint8), room, np.empty(size, bool))
    over_rows(_land, size, aimed.size, lattice.cells, lattice.sides, lattice.periodic, steps, fates, *landing)
    usual = _without_blocked(usual, tally, visits, landing)
    mean_room = np.maximum(visits[:: size // _SURVEYED | 1] @ room[:: size // _SURVEYED | 1], 1e-30)
    mean_room = np.maximum(mean_room / mean_room[STAY], 0.01)
    return Moves(
        lattice, landing, tally, of_entries, usual, mean_room, (steps[:, None] == -steps).all(axis=2).argmax(axis=1)
    )


def _with_seams(lattice: Lattice, sources: np.ndarray, targets: np.ndarray) -> Lattice:
    """An axis is periodic too if steps cross from its last cell to its first about as often as between any two."""
    lengths, sides = abs(lattice.displacements(sources, targets)), lattice.sides
    longest = np.array([np.quantile(axis[axis > 0], 0.5) if axis.any() else 0 for axis in lengths])[:, None]
    short, wrapped = (
        ((lengths > 0) & (lengths <= longest)).sum(axis=1),
        (lengths >= sides[:, None] - longest).sum(axis=1),
    )
    seams = (sides > 3 * longest[:, 0]) & (wrapped * sides > 0.3 * short * longest[:, 0]) & ~lattice.categorical
    return replace(lattice, periodic=lattice.periodic | seams)


def _local(lattice: Lattice, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Which transitions are far shorter than the way from their state to the target of another."""

    def squared_lengths(ends: np.ndarray) -> np.ndarray:
        return np.square(lattice.displacements(sources, ends) / lattice.sides[:, None])[~lattice.categorical].sum(
            axis=0
        )

    return squared_lengths(targets) <= 0.4 * np.median(squared_lengths(np.random.default_rng(0).permutation(targets)))


def _common_steps(lattice: Lattice, sources: np.ndarray, targets: np.ndarray, most: int) -> tuple[Lattice, np.ndarray]:
    """The finest lattice on which `most` displacements cover enough of the transitions, and those, (moves - 1, d)."""
    ends = replace(lattice, cells=lattice.cells[:, np.append(sources, targets)])
    first, second = np.split(np.arange(2 * len(sources)), 2)
    lengths = abs(ends.displacements(first, second)).mean(axis=1) * ~lattice.categorical
    halvings = np.log2(np.maximum(lengths / most, 1)).astype(np.int64)
    while True:
        coarse = ends.coarser(halvings)
        steps = coarse.displacements(first, second)
        mixed = np.random.default_rng(0).integers(2**62, size=len(steps)) @ steps
        _, examples, seen = np.unique(mixed, return_index=True, return_counts=True)
        common = np.argsort(-seen, kind="stable")[: min(most, (seen > max(1, 2e-4 * len(mixed))).sum())]
        lengths = abs(steps).mean(axis=1) * ~lattice.categorical
        if seen[common].sum() >= (0.95 if lattice.scattered else 0.5) * len(mixed) or not lengths.any():
            ordered = np.unique(steps[:, examples[common]].T, axis=0)
            return lattice.coarser(halvings), np.vstack([0 * lattice.sides, ordered])
        halvings[lengths.argmax()] += 1


def _aim(lattice: Lattice, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(n, moves) A state in the cell that each move aims at, or -1, and the number of states there."""
    index, size = CellIndex.of(lattice.keys, lattice.size), len(lattice.keys)
    numbers = index.numbers(lattice.keys)
    members, firsts = np.empty(size, np.int32), np.zeros(len(index.keys) + 1, np.int32)
    _list_members(numbers, firsts, members)
    aimed, room = np.empty((size, len(steps) + 1), np.int32), np.empty((size, len(steps) + 1), np.uint8)
    offsets = steps @ np.append(np.cumprod(lattice.sides[:0:-1])[::-1], 1).astype(np.int64)
    geometry = lattice.cells, lattice.keys, lattice.sides, lattice.periodic, steps, offsets, abs(steps).max(axis=0)
    over_rows(_aim_rows, size, aimed.size, *geometry, *index, firsts, members, aimed, room)
    return aimed, room


def _fates(
    tally: np.ndarray, visits: np.ndarray, blocked: np.ndarray, seen: np.ndarray, open_share: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What moves turn into at the edge of the box and at obstacles inside it, and how often each move is then tried.

    The states with more of their moves `blocked`, (2, n), either stay put more, or end more, or take their other moves.
    """
    usual, fates, sinks = seen / np.maximum(open_share, 0.01), np.full(2, _REDRAW), [STAY, -1]
    for kind, share in enumerate(blocked):
        if not 0 < (mean := visits @ share / visits.sum()) < 0.5:  # with more, the lattice is merely thinly filled
            continue
        # If all states are alike in that, the slopes tend to those of lines through the origin.
        contrast = share - 0.99 * mean
        slopes = [contrast @ tally[:, :, sink].sum(axis=1) / ((contrast * visits) @ share) for sink in sinks]
        if max(slopes) > 0.5:
            fates[kind] = best = np.argmax(slopes)
            usual[sinks[best]] = max(usual[sinks[best]] - mean * usual[1:-1].sum() / seen[1:-1].sum(), 0.0)
    return fates, usual / usual.sum()


def _without_blocked(usual: np.ndarray, tally: np.ndarray, visits: np.ndarray, landing: Landing) -> np.ndarray:
    """Staying and ending are tried no more often than in the states where no blocked move looks like them."""
    usual, special = usual.copy(), np.flatnonzero(~landing.plain)
    for sink in (STAY, len(usual) - 1):
        unclear = special[(landing.seen_as[special, 1:-1] == sink).any(axis=1)]
        if len(unclear) and (clear := visits.sum(dtype=float) - visits[unclear].sum(dtype=float)) > 0.1 * visits.sum():
            seen = tally[:, :, sink].sum(dtype=float) - tally[unclear, :, sink].sum(dtype=float)
            usual[sink] = min(usual[sink], max(seen, 0) / clear)
    return usual / usual.sum()


@kernel
def _list_members(numbers: np.ndarray, firsts: np.ndarray, members: np.ndarray) -> None:
    for number in numbers:
        firsts[number] += 1
    for number in range(1, len(firsts)):
        firsts[number] += firsts[number - 1]
    for state in range(len(numbers)):
        firsts[numbers[state]] -= 1
        members[firsts[numbers[state]]] = state


@kernel
def _aim_rows(
    start: int, stop: int, cells: np.ndarray, keys: np.ndarray, sides: np.ndarray, periodic: np.ndarray,
    steps: np.ndarray, offsets: np.ndarray, reach: np.ndarray, filled: np.ndarray, table: np.ndarray,
    firsts: np.ndarray, members: np.ndarray, aimed: np.ndarray, room: np.ndarray,
) -> None:  # fmt: skip
    for state in range(np.uint64(start), np.uint64(stop)):
        inner = True
        for axis in range(len(sides)):
            inner &= reach[axis] <= cells[axis, state] < sides[axis] - reach[axis]
        aimed[state, STAY], room[state, STAY], aimed[state, len(steps)], room[state, len(steps)] = state, 1, -1, 1
        for move in range(1, len(steps)):
            key, inside = keys[state] + offsets[move], True
            if not inner:
                key = 0
                for axis in range(len(sides)):
                    place = cells[axis, state] + steps[move, axis]
                    place = place % sides[axis] if periodic[axis] else place
                    key, inside = key * sides[axis] + place, inside and 0 <= place < sides[axis]
            cell = find_cell(filled, table, key) if inside else -1
            aimed[state, move], room[state, move] = _CLOSED if inside else _OUTSIDE, 0
            if cell >= 0:
                first, count = firsts[np.uint64(cell)], firsts[np.uint64(cell + 1)] - firsts[np.uint64(cell)]
                # One state stands for its cell, so that rows stay short; each row picks another.
                aimed[state, move] = members[np.uint64(first + (np.int64(state) % count if count > 1 else 0))]
                room[state, move] = min(count, 255)


@kernel
def _tally(
    start: int, stop: int, pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray, ends: np.ndarray,
    free: np.ndarray, keys: np.ndarray, aimed: np.ndarray, room: np.ndarray, parts: np.ndarray, tally: np.ndarray,
    of_entries: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Returns the samples of each move."""
    _, actions, moves = tally.shape
    totals = np.zeros(moves)
    for state in range(start, stop):
        for action in range(actions):
            row = state * actions + action
            for k in range(pointers[row], pointers[row + 1]):
                target, found = columns[k], PRIVATE
                for move in range(moves - 2, -1, -1):
                    found = move if aimed[state, move] == target else found
                if found == PRIVATE:
                    for move in range(1, moves - 1):
                        if room[state, move] > 1 and keys[aimed[state, move]] == keys[target]:
                            found = move
                found = found if free[row] and parts[target] == parts[state] else PRIVATE
                of_entries[k] = found
                if found != PRIVATE:
                    tally[state, action, found] += entries[k]
                    totals[found] += entries[k]
            tally[state, action, moves - 1] = ends[row] * free[row]
            totals[moves - 1] += ends[row] * free[row]
    return totals


@kernel
def _missing_arrivals(
    pointers: np.ndarray,
    columns: np.ndarray,
    aimed: np.ndarray,
    room: np.ndarray,
    visits: np.ndarray,
    usual: np.ndarray,
) -> np.ndarray:
    """(n,) The arrivals to expect at each state that was never entered, and a negative number for the others."""
    expected, actions = np.zeros(len(aimed), np.float32), (len(pointers) - 1) // len(aimed)
    for state in range(len(aimed)):
        for k in range(pointers[state * actions], pointers[(state + 1) * actions]):
            if columns[k] != state:
                expected[columns[k]] = -np.inf
        for move in range(1, aimed.shape[1] - 1):
            if room[state, move] == 1:
                expected[np.uint64(aimed[state, move])] += visits[state] * usual[move]
    return expected


@kernel
def _close(
    start: int, stop: int, aimed: np.ndarray, room: np.ndarray, closing: np.ndarray, parts: np.ndarray,
    usual: np.ndarray, visits: np.ndarray, blocked: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Mark the moves that cannot be made, and add up their chances. Returns the samples that could try each move."""
    tried = np.zeros(len(usual))
    for state in range(start, stop):
        blocked[0, state] = blocked[1, state] = 0
        tried[STAY] += visits[state]
        tried[-1] += visits[state]
        for move in range(1, len(usual) - 1):
            target = aimed[state, move]
            if target >= 0 and (closing[target] != 0 or parts[target] != parts[state]):
                aimed[state, move] = min(closing[target], _CLOSED)
            blocked[0, state] += usual[move] * (aimed[state, move] == _OUTSIDE)
            blocked[1, state] += usual[move] * (aimed[state, move] == _CLOSED)
            tried[move] += visits[state] * (aimed[state, move] >= 0) * room[state, move]
    return tried


@kernel
def _land(
    start: int, stop: int, cells: np.ndarray, sides: np.ndarray, periodic: np.ndarray, steps: np.ndarray,
    fates: np.ndarray, targets: np.ndarray, seen_as: np.ndarray, room: np.ndarray, plain: np.ndarray,
) -> None:  # fmt: skip
    ending = len(steps)
    for state in range(start, stop):
        plain[state], seen_as[state, ending] = True, ending
        for move in range(ending):
            seen_as[state, move] = move
            plain[state] &= targets[state, move] >= 0 and room[state, move] == 1
            if targets[state, move] >= 0:
                continue
            fate = _END if targets[state, move] == _PIT else fates[-1 - targets[state, move]]
            targets[state, move], room[state, move] = -1, fate != _REDRAW
            if fate != _REDRAW:
                seen_as[state, move] = ending if fate == _END else STAY
            for other in range(1, ending if fate == _SLIDE else 0):  # along an edge, as far as it can
                same = targets[state, other] >= 0
                for axis in range(len(sides)):
                    place, step = np.int64(cells[axis, state]), steps[move, axis]
                    reached = step if periodic[axis] else min(max(step, -place), sides[axis] - 1 - place)
                    same &= steps[other, axis] == reached
                seen_as[state, move] = other if same else seen_as[state, move]
