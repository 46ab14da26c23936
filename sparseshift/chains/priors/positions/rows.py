"""From the smoothed chances of the moves to a row's pseudo-samples."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from sparseshift.chains.fitted import FittedChain, row_products
from sparseshift.chains.priors.positions import constants
from sparseshift.chains.priors.positions.barriers import convincing
from sparseshift.chains.priors.positions.moves import PRIVATE, STAY, Moves
from sparseshift.chains.priors.positions.pyramid import Pyramid
from sparseshift.chains.priors.positions.rewards import Pay
from sparseshift.chains.samples import Samples
from sparseshift.linalg.operators import as_block, kernel_arrays
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.threads import over_rows

_RAREST_MOVE, _RAREST_ENDING = 1e-4, 1e-9  # below these a chance is only the ripple of the smoothing
_NO_PAY = np.zeros((0, 0, 0))


@dataclass(frozen=True, eq=False)
class Rows:
    """
    Attributes
    ----------
    totals : (n, actions) ndarray of float32
        Each row's samples of the common moves.
    common : (rows,) ndarray
        Their share of its samples; 1 for a row with none.
    private : (rows, n) csr_array
        The chances of its other transitions.
    pay : Pay or None
        The logged rewards.
    """

    samples: Samples
    moves: Moves
    totals: np.ndarray
    common: np.ndarray
    private: sp.csr_array
    pay: Pay | None

    @classmethod
    def of(cls, samples: Samples, moves: Moves, pyramid: Pyramid) -> "Rows":
        counts, entries = samples.counts, np.flatnonzero(moves.of_entries == PRIVATE)
        rows = np.searchsorted(counts.indptr, entries.astype(np.int32), "right") - 1
        chances = counts.data[entries] * samples.inverse_totals[rows]
        private = sp.csr_array((chances, (rows, counts.indices[entries])), shape=counts.shape)
        common = np.maximum(1 - np.bincount(rows, chances, counts.shape[0]), 0)
        pay = None if samples.logged is None else Pay.of(samples, samples.logged, moves, pyramid)
        return cls(samples, moves, np.einsum("ijk->ij", moves.counts), common, private, pay)

    def residuals(self, field: np.ndarray, votes: np.ndarray, out: np.ndarray) -> np.ndarray:
        """What the samples show beyond a field of the chances that each move is tried, times their `votes`."""
        landing = *self.moves.landing[1:], self.moves.mean_room
        over_rows(_find_residuals, len(field), field.size, field, self.moves.counts, self.totals, votes, *landing, out)
        return out

    def land(self, field: np.ndarray) -> np.ndarray:
        """Turn such a field, in place, into the chances of what the log would show. Returns each row's `likeness`.

        That is near 1, (rows,), unless the row's own samples clearly differ from those chances.
        """
        likeness = np.empty(self.totals.shape)
        moves, work = self.moves, (len(field), 2 * field.size)
        over_rows(_land_rows, *work, field, *moves.landing[1:])
        if moves.stays:
            odds = np.zeros(moves.landing.targets.shape, np.float32)
            over_rows(_weigh_walls, *work, field, moves.counts, moves.landing.targets, moves.opposite, odds)
            states, walled = np.nonzero(odds >= convincing(odds, odds[:, 2:].size))
            np.add.at(field[:, :, STAY], states, field[states, :, walled])
            field[states, :, walled] = 0
        over_rows(_find_likeness, *work, field, moves.counts, self.totals, constants.ODD, likeness)
        return likeness.ravel()

    def returns(self, chances: np.ndarray, ahead: np.ndarray) -> np.ndarray:
        """(rows, k) Each row's mean of the logged reward plus `ahead`, (n, k), at the next state."""
        means = self._moments(chances, ahead, False)
        if self.private.nnz:
            means = self.common[:, None] * means + row_products(self.private, np.ones(len(means)), ahead)
        return means if self.pay is None else means + self.pay.private[:, None]

    def variances(self, weights: np.ndarray, ahead: np.ndarray) -> np.ndarray:
        """(rows, k) The variance of that return over the common moves, under `weights` such as their counts."""
        return self._moments(weights, ahead, True)

    def lend(self, chain: FittedChain, share: np.ndarray, chances: np.ndarray) -> FittedChain:
        """The chain with a `share` of each row drawn by these `chances`."""
        rewards = None if self.pay is None else self.returns(chances, np.zeros((len(chances), 1)))[:, 0]
        thinned, rows = chain.thinned(share, rewards), len(share)
        room = chain.counts.nnz + self.private.nnz + chances.size
        pointers, columns, entries = np.zeros(rows + 1, np.int32), np.empty(room, np.int32), np.empty(room)
        kept, private = (*kernel_arrays(chain.counts), thinned.scale), (*kernel_arrays(self.private), share)
        lent = self.moves.landing.targets, chances, share * self.common
        filled = 0
        for begin, end in over_rows(_merge_rows, len(chances), room, kept, private, *lent, pointers, columns, entries):
            for array in (columns, entries):
                array[filled : filled + end - begin] = array[begin:end]
            filled += end - begin
        for array in (columns, entries):
            array.resize(filled, refcheck=False)
        counts = sp.csr_array((entries, columns, np.cumsum(pointers, out=pointers)), shape=chain.counts.shape)
        return replace(
            thinned,
            counts=counts,
            scale=np.ones(rows),
            jumps=tuple(jump for jump in thinned.jumps if jump.chance.any()),
        )

    def _moments(self, weights: np.ndarray, ahead: np.ndarray, variance: bool) -> np.ndarray:
        out, pay = np.empty((*self.totals.shape, ahead.shape[1])), _NO_PAY if self.pay is None else self.pay.table
        arguments = weights, self.moves.landing.targets, as_block(ahead), pay, variance, out
        over_rows(_find_moments, len(weights), weights.size * ahead.shape[1], *arguments)
        return out.reshape(-1, ahead.shape[1])


@kernel
def _find_residuals(
    start: int, stop: int, field: np.ndarray, counts: np.ndarray, totals: np.ndarray, votes: np.ndarray,
    seen_as: np.ndarray, room: np.ndarray, plain: np.ndarray, mean_room: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """Moves that look alike in the log share their samples by their chances, as in a step of the EM algorithm."""
    _, actions, moves = field.shape
    shown = np.empty(moves)
    for state in range(np.uint64(start), np.uint64(stop)):
        for action in range(actions):
            weight = votes[state, action]
            each = weight / max(totals[state, action], np.float32(1e-30))
            if plain[state] or weight == 0:
                for move in range(moves):
                    out[state, action, move] = each * counts[state, action, move] - weight * field[state, action, move]
                continue
            total = 0.0
            for move in range(moves):
                shown[move] = 1e-30
            for move in range(moves):
                out[state, action, move] = max(field[state, action, move], 1e-12) * room[state, move]
                shown[seen_as[state, move]] += out[state, action, move]
                total += out[state, action, move]
            for move in range(moves):
                seen = seen_as[state, move]
                surplus = each * counts[state, action, seen] * total / shown[seen] - weight
                out[state, action, move] *= surplus / mean_room[move]


@kernel
def _land_rows(
    start: int, stop: int, field: np.ndarray, seen_as: np.ndarray, room: np.ndarray, plain: np.ndarray
) -> None:
    _, actions, moves = field.shape
    for state in range(np.uint64(start), np.uint64(stop)):
        for action in range(actions):
            total = np.float32(1e-30)
            if not plain[state]:
                for move in range(moves):
                    field[state, action, move] = max(field[state, action, move], 0) * room[state, move]
                for move in range(moves):
                    if seen_as[state, move] != move:
                        field[state, action, seen_as[state, move]] += field[state, action, move]
                        field[state, action, move] = 0
            for move in range(moves):
                chance, rarest = field[state, action, move], _RAREST_MOVE if move < moves - 1 else _RAREST_ENDING
                field[state, action, move] = chance if chance >= rarest else np.float32(0)
                total += field[state, action, move]
            for move in range(moves):
                field[state, action, move] *= np.float32(1) / total


@kernel
def _weigh_walls(
    start: int, stop: int, chances: np.ndarray, counts: np.ndarray, targets: np.ndarray, opposite: np.ndarray,
    odds: np.ndarray,
) -> None:  # fmt: skip
    """The log odds for a thin wall between two states, if neither entered the other and both stayed put instead."""
    _, actions, moves = chances.shape
    for state in range(start, stop):
        for move in range(1, moves - 1):
            other, back = targets[state, move], opposite[move]
            if other < 0 or back == STAY:
                continue
            crossed = here = there = log_odds = 0.0
            for action in range(actions):
                crossed += counts[state, action, move] + counts[other, action, back]
                here, there = here + counts[state, action, STAY], there + counts[other, action, STAY]
            if crossed > 0 or here == 0 or there == 0:
                continue
            for action in range(actions):
                stay = chances[state, action, STAY] + 0.01
                log_odds += counts[state, action, STAY] * np.log1p(chances[state, action, move] / stay)
                log_odds += counts[other, action, STAY] * np.log1p(chances[state, action, back] / stay)
            odds[state, move] = log_odds


@kernel
def _find_likeness(
    start: int, stop: int, chances: np.ndarray, counts: np.ndarray, totals: np.ndarray, odd: float, likeness: np.ndarray
) -> None:
    _, actions, moves = chances.shape
    for state in range(np.uint64(start), np.uint64(stop)):
        for action in range(actions):
            total = misfit = freedom = np.float32(0)
            for move in range(moves):
                seen, expected = counts[state, action, move], totals[state, action] * chances[state, action, move]
                # Near the deviance, which one rare outcome cannot swell as it does Pearson's χ².
                misfit += np.float32(3) * (seen - expected) ** 2 / (seen + expected + expected + np.float32(0.75))
                freedom, total = freedom + min(expected, np.float32(1)), total + chances[state, action, move]
            excess = misfit / (freedom + odd * np.sqrt(2 * freedom) + 1)
            likeness[state, action] = (total > 0) / (1 + excess**4)


@kernel
def _find_moments(
    start: int, stop: int, weights: np.ndarray, targets: np.ndarray, ahead: np.ndarray, pay: np.ndarray,
    variance: bool, out: np.ndarray,
) -> None:  # fmt: skip
    _, actions, moves = weights.shape
    for state in range(np.uint64(start), np.uint64(stop)):
        for action in range(actions):
            for column in range(ahead.shape[1]):
                here, total, first, second = ahead[state, column], 1e-300, 0.0, 0.0
                for move in range(moves):
                    target, weight = targets[state, move], weights[state, action, move]
                    change = (ahead[np.uint64(target), column] if target >= 0 else 0.0) - here
                    change += pay[state, action, move] if len(pay) else 0.0
                    total, first, second = total + weight, first + weight * change, second + weight * change * change
                mean = first / total
                out[state, action, column] = max(second / total - mean * mean, 0.0) if variance else here + mean


@kernel
def _merge_rows(
    start: int, stop: int, kept: tuple, private: tuple, targets: np.ndarray, chances: np.ndarray, share: np.ndarray,
    lengths: np.ndarray, columns: np.ndarray, entries: np.ndarray,
) -> tuple[int, int]:  # fmt: skip
    """Add two scaled CSR matrices to the chances of the moves. Returns the stretch of the output that it filled."""
    (pointers, indices, data, scale), (private_pointers, private_indices, private_data, private_scale) = kept, private
    (_, actions, moves), one = chances.shape, np.uint64(1)
    first_row = start * actions
    begin = end = np.uint64(np.int64(pointers[first_row]) + np.int64(private_pointers[first_row]) + first_row * moves)
    for state in range(start, stop):
        for action in range(actions):
            row, first, last, total = state * actions + action, end, end, 1e-300
            for move in range(moves):  # single precision must not leak into an ending
                total += chances[state, action, move]
            for move in range(moves - 1):
                columns[last], entries[last] = targets[state, move], chances[state, action, move] * (share[row] / total)
                last += np.uint64(entries[last] > 0)
            for k in range(pointers[row], pointers[row + 1]):
                columns[last], entries[last] = indices[k], scale[row] * data[k]
                last += np.uint64(entries[last] > 0)
            for k in range(private_pointers[row], private_pointers[row + 1]):
                columns[last], entries[last] = private_indices[k], private_scale[row] * private_data[k]
                last += np.uint64(entries[last] > 0)
            for item in range(first, last):  # an insertion sort that adds up repeats; counting needs no branch
                column, entry, place = columns[item], entries[item], first
                for k in range(first, end):
                    place += np.uint64(columns[k] < column)
                if place < end and columns[place] == column:
                    entries[place] += entry
                    continue
                slot = end
                while slot > place:
                    columns[slot], entries[slot] = columns[slot - one], entries[slot - one]
                    slot -= one
                columns[place], entries[place], end = column, entry, end + one
            lengths[row + 1] = end - first
    return int(begin), int(end)
