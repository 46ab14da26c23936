"""A Markov decision process, and its Bellman operator (TV)(s) = max_a Q(s, a).

Row ``state * actions + action`` is a *pair*. Its own value is q = r + γ(P V), and Q is q unless there is a `Blend`.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparseshift.linalg.operators import Operator, RankOneUpdate, SparseOperator, kernel_arrays
from sparseshift.runtime.caching import cached_property
from sparseshift.runtime.jit import kernel
from sparseshift.runtime.simd import load, store, zeros
from sparseshift.runtime.threads import over_rows

NOT_OFFERED = -np.inf
"""The reward of a pair that may not be chosen."""

_TIE = 8 * np.finfo(np.float64).eps  # a gain below this share of the value is rounding
_NOTHING, _NO_STATES, _NO_PAIRS = np.zeros(0), np.zeros(0, np.int32), np.zeros(0, bool)


class Blend(NamedTuple):
    """Makes each pair a mixture of its state's pairs: Q = own · q + (1 - own) · m + |tilt| · (q[anchor] - m).

    The state's mean is m = Σ share · q. The anchor is its `best` action where the tilt is positive, and else its
    `worst`. Since |tilt| ≤ 1 - own, no weight is negative, and the blend is again a decision process.
    """

    own: np.ndarray
    tilt: np.ndarray
    share: np.ndarray
    best: np.ndarray
    worst: np.ndarray


_NO_BLEND = Blend(_NOTHING, _NOTHING, _NOTHING, _NO_STATES, _NO_STATES)


class Backup(NamedTuple):
    """TV, an action that attains it in each state, and how many of those differ from the ones before."""

    values: np.ndarray
    choice: np.ndarray
    changes: int


@dataclass(frozen=True, eq=False)
class Process:
    """P = diag(scale) @ counts + outer(lost, average). What a row lacks of 1 ends the episode.

    Attributes
    ----------
    counts : (pairs, n) csr_array
    scale, rewards : (pairs,) ndarray
        Every state has a pair whose reward is not `NOT_OFFERED`.
    ending : (pairs,) ndarray of bool
        Whether a pair may end the episode, or be lost. Rounding would blur this if it were read from the row's sum.
    lost : (pairs,) ndarray
        The chance of a step that no sample describes. Empty if there is none.
    average : (n,) ndarray
        Where such steps lead. Empty likewise.
    barred : (pairs,) ndarray of bool, or None
        Offered pairs that may not be chosen after all, though they stay in the blend.
    """

    counts: sp.csr_array
    scale: np.ndarray
    rewards: np.ndarray
    ending: np.ndarray
    gamma: float
    lost: np.ndarray
    average: np.ndarray
    blend: Blend | None = None
    barred: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of states and of actions."""
        pairs, size = self.counts.shape
        return size, pairs // size

    @property
    def offered(self) -> np.ndarray:
        """(pairs,) Whether each may be chosen."""
        return self.rewards > NOT_OFFERED

    @cached_property
    def first_pairs(self) -> np.ndarray:
        """(n,) Adding a choice of actions gives its pairs."""
        return np.arange(0, len(self.scale), self.shape[1])

    def blended(self, blend: Blend | None) -> "Process":
        return replace(self, blend=blend)

    def without(self, pairs: np.ndarray) -> "Process":
        """The same process with these pairs barred too."""
        barred = np.zeros(len(self.scale), bool) if self.barred is None else self.barred.copy()
        barred[pairs] = True
        return replace(self, barred=barred)

    def back_up(self, values: np.ndarray, choice: np.ndarray, margin: float = 0.0) -> Backup:
        """One greedy step. A state keeps its `choice` unless another action gains more than `margin`."""
        return self._back_up(values, choice, margin, _NOTHING)

    def action_values(self, values: np.ndarray) -> np.ndarray:
        """(n, a) Q, with -inf for pairs that are not offered."""
        table = np.empty(len(self.scale))
        self._back_up(values, np.zeros(len(values), np.int32), 0.0, table)
        return table.reshape(self.shape)

    def sweep(self, values: np.ndarray, choice: np.ndarray, order: np.ndarray, margin: float) -> int:
        """A greedy step in place, in which each state sees the new values of those before it. Returns the changes."""
        arguments: tuple = order, *self._arguments(values, in_place=True), margin, values, values, choice, _NOTHING
        return _back_up(0, len(order), *arguments)

    def expected(self, values: np.ndarray) -> np.ndarray:
        """(pairs,) P V, without the blend."""
        means = self.scale * (self.counts @ values)
        return means + self.lost * (self.average @ values) if len(self.lost) else means

    def moves(self, choice: np.ndarray) -> sp.csr_array:
        """(n, n) The rows of `counts` that a choice of actions takes."""
        pairs, (pointers, columns, entries) = self.first_pairs + choice, kernel_arrays(self.counts)
        sources, bounds = pointers[pairs], np.zeros(len(pairs) + 1, np.int32)
        np.cumsum(pointers[pairs + 1] - sources, out=bounds[1:])
        indices, data = np.empty(bounds[-1], np.uint32), np.empty(bounds[-1])
        over_rows(_take_rows, len(pairs), len(data), sources, columns, entries, bounds, indices, data)
        return sp.csr_array((data, indices.view(np.int32), bounds), shape=(len(pairs), len(pairs)))

    def operator(self, choice: np.ndarray) -> Operator:
        """I - γP under a choice of actions."""
        if self.blend is not None:
            return self.mixed_operator(self.weights(choice))
        pairs = self.first_pairs + choice
        sampled = SparseOperator(self.moves(choice), -self.gamma * self.scale[pairs], 1.0)
        return self._with_lost(sampled, self.lost[pairs] if len(self.lost) else _NOTHING)

    def mixed_moves(self, weights: np.ndarray) -> sp.csr_array:
        """(n, n) P without its lost steps, where each state mixes its pairs, unblended, by (pairs,) `weights`."""
        size, actions = self.shape
        pairs, bounds = np.arange(len(weights), dtype=np.int32), np.arange(size + 1, dtype=np.int32) * actions
        mixer = sp.csr_array((weights * self.scale, pairs, bounds), shape=(size, len(weights)))
        mixer.eliminate_zeros()
        return mixer @ self.counts

    def mixed_operator(self, weights: np.ndarray) -> Operator:
        """I - γP for such a mixture."""
        moves = self.mixed_moves(weights)
        moves.sort_indices()
        lost = self.by_state(weights * self.lost) if len(self.lost) else _NOTHING
        return self._with_lost(SparseOperator(moves, np.full(moves.shape[0], -self.gamma), 1.0), lost)

    def by_state(self, by_pair: np.ndarray) -> np.ndarray:
        """(n,) The sum over each state's pairs."""
        return by_pair.reshape(self.shape) @ np.ones(self.shape[1])

    def earnings(self, choice: np.ndarray) -> np.ndarray:
        """(n,) The rewards under a choice of actions."""
        if self.blend is None:
            return self.rewards[self.first_pairs + choice]
        return self.by_state(self.weights(choice) * np.where(self.offered, self.rewards, 0))

    def weights(self, choice: np.ndarray) -> np.ndarray:
        """(pairs,) How much of each pair's own row is in the blended row that its state has chosen."""
        pairs = self.first_pairs + choice
        if self.blend is None:
            return np.bincount(pairs, minlength=len(self.scale)).astype(float)
        own, tilt = self.blend.own[pairs], self.blend.tilt[pairs]
        weights = self.blend.share * np.repeat(np.maximum(1 - own - abs(tilt), 0), self.shape[1])
        weights[pairs] += own
        weights[self.first_pairs + np.where(tilt > 0, self.blend.best, self.blend.worst)] += abs(tilt)
        return weights

    def _with_lost(self, sampled: Operator, lost: np.ndarray) -> Operator:
        return RankOneUpdate(sampled, -self.gamma * lost, self.average) if lost.any() else sampled

    def _back_up(self, values: np.ndarray, choice: np.ndarray, margin: float, table: np.ndarray) -> Backup:
        backed, choice = np.empty(len(values)), choice.copy()
        arguments = _NO_STATES, *self._arguments(values), margin, values, backed, choice, table
        return Backup(backed, choice, sum(over_rows(_back_up, len(values), self.counts.nnz // 4, *arguments)))

    def _arguments(self, values: np.ndarray, in_place: bool = False) -> tuple:
        guess = float(self.average @ values) if len(self.lost) else 0.0
        pointers, columns, entries = kernel_arrays(self.counts)
        if not (in_place or values[0] or values.any()):  # at a cold start the rows need not be read
            pointers = np.zeros(len(pointers), pointers.dtype)
        rows = pointers, columns, entries, self.scale, self.rewards, self.lost
        return *rows, *(self.blend or _NO_BLEND), _NO_PAIRS if self.barred is None else self.barred, self.gamma, guess


@kernel
def _back_up(
    start: int, stop: int, order: np.ndarray, pointers: np.ndarray, columns: np.ndarray, entries: np.ndarray,
    scale: np.ndarray, rewards: np.ndarray, lost: np.ndarray, own: np.ndarray, tilt: np.ndarray, share: np.ndarray,
    best: np.ndarray, worst: np.ndarray, barred: np.ndarray, gamma: float, guess: float, margin: float,
    values: np.ndarray, backed: np.ndarray, choice: np.ndarray, table: np.ndarray,
) -> int:  # fmt: skip
    actions, one, changes = np.uint64(len(scale) // len(values)), np.uint64(1), 0
    q = np.empty(actions)
    for position in range(np.uint64(start), np.uint64(stop)):
        state = np.uint64(order[position]) if len(order) else position
        first = state * actions
        for action in range(actions):
            pair, dot = first + action, zeros(values, 1)
            for k in range(pointers[pair], pointers[pair + one]):
                dot = dot + load(entries, k, 1) * load(values, columns[k], 1)
            store(q, action, dot)
            total = scale[pair] * q[action]
            if len(lost):
                total += lost[pair] * guess
            q[action] = rewards[pair] + gamma * total
        if len(own):
            mean = 0.0
            for action in range(actions):
                mean += share[first + action] * q[action] if share[first + action] > 0 else 0.0
            rise, fall = q[best[state]] - mean, q[worst[state]] - mean
            for action in range(actions):
                pair = first + action
                q[action] = own[pair] * q[action] + (1 - own[pair]) * mean
                q[action] += max(tilt[pair], 0.0) * rise - min(tilt[pair], 0.0) * fall
        if len(barred):
            for action in range(actions):
                q[action] = -np.inf if barred[first + action] else q[action]
        top = q[0]
        for action in range(one, actions):
            top = max(top, q[action])
        if top - q[choice[state]] > margin + _TIE * abs(top):
            changes += 1
            for action in range(actions):
                if q[action] == top:
                    choice[state] = action
                    break
        backed[state] = top
        if len(table):
            for action in range(actions):
                table[first + action] = q[action]
    return changes


@kernel
def _take_rows(
    start: int, stop: int, sources: np.ndarray, columns: np.ndarray, entries: np.ndarray, bounds: np.ndarray,
    indices: np.ndarray, data: np.ndarray,
) -> None:  # fmt: skip
    for row in range(start, stop):
        offset = sources[row] - bounds[row]
        for k in range(bounds[row], bounds[row + 1]):
            store(indices, k, load(columns, k + offset, 1))
            store(data, k, load(entries, k + offset, 1))
