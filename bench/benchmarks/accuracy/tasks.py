"""Decision processes from Gymnasium and icu-sepsis, with their true values and simulated logs."""

import warnings
from dataclasses import dataclass
from functools import cache, cached_property

import gymnasium
import numpy as np
import scipy.sparse as sp

from sparseshift import count_transitions
from sparseshift.gallery import Chain

# The arguments of gymnasium.make, the discount, and the longest episode.
TASKS = {
    "FrozenLake": ({"id": "FrozenLake-v1", "map_name": "8x8"}, 0.99, 200),
    "CliffWalking": ({"id": "CliffWalking-v1", "is_slippery": True}, 0.95, 60),
    "Taxi": ({"id": max(name for name in gymnasium.registry if name.startswith("Taxi-"))}, 0.99, 200),
    "ICU sepsis": ({"id": "icu_sepsis:Sepsis/ICU-Sepsis-v2"}, 0.999, 500),
}


@dataclass(frozen=True, eq=False)
class Task:
    """Every possible outcome of every step, in the order of ``pair = state * actions + action``."""

    name: str
    gamma: float
    longest: int
    start: np.ndarray
    expert: np.ndarray | None
    pair: np.ndarray
    chance: np.ndarray
    next_state: np.ndarray
    reward: np.ndarray
    ended: np.ndarray

    @cached_property
    def shape(self):
        return len(self.start), (self.pair[-1] + 1) // len(self.start)

    def chain(self, policy):
        size, actions = self.shape
        state, weight = self.pair // actions, policy.ravel()[self.pair] * self.chance
        P = sp.csr_array((weight * ~self.ended, (state, self.next_state)), shape=(size, size))
        P.eliminate_zeros()
        return Chain(P, np.bincount(state, weight * self.reward, size), self.gamma, self.name)

    def policy(self, exploration):
        """The clinicians' policy or the optimal one, with this share of random actions."""
        return (1 - exploration) * self._best + exploration / self.shape[1]

    @cached_property
    def _best(self):
        if self.expert is not None:
            return self.expert
        table = np.zeros(self.shape)
        for _ in range(1000):
            returns = self.reward + self.gamma * ~self.ended * table.max(axis=1)[self.next_state]
            table = np.bincount(self.pair, self.chance * returns).reshape(self.shape)
        return np.eye(self.shape[1])[table.round(9).argmax(axis=1)]

    def log(self, policy, steps, rng, with_actions=True):
        """The counts of about so many steps, taken by episodes that run side by side."""
        (size, actions), lanes = self.shape, max(steps // 500, 1)
        choices, outcomes = policy.cumsum(axis=1), np.cumsum(self.chance)
        first, last = (np.searchsorted(self.pair, np.arange(size * actions), side) for side in ("left", "right"))
        state, age, taken = rng.choice(size, lanes, p=self.start), np.zeros(lanes, int), []
        for restarts in rng.choice(size, (steps // lanes, lanes), p=self.start):
            pair = state * actions + (rng.random((lanes, 1)) > choices[state, :-1]).sum(axis=1)
            outcome = np.clip(outcomes.searchsorted(pair + rng.random(lanes)), first[pair], last[pair] - 1)
            taken.append(outcome)
            over = self.ended[outcome] | (age + 1 == self.longest)
            state, age = np.where(over, restarts, self.next_state[outcome]), (age + 1) * ~over
        k = np.concatenate(taken)
        state, action = np.divmod(self.pair[k], actions)
        columns = {"reward": self.reward[k], "terminated": self.ended[k], "action": action if with_actions else None}
        return count_transitions(state, self.next_state[k], **columns, n_states=size)


@cache
def load(name):
    arguments, gamma, longest = TASKS[name]
    with warnings.catch_warnings(action="ignore"):  # icu-sepsis also registers itself with the retired gym
        inner = gymnasium.make(**arguments).unwrapped
    if name == "ICU sepsis":
        chances, rewards = (inner.dynamics[key].reshape(-1, len(inner.expert_policy)) for key in ("tx_mat", "r_mat"))
        pair, after = np.nonzero(chances)
        ended = after >= chances.shape[1] - 3  # death, survival and the state after both
        outcomes = pair, chances[pair, after], after, rewards[pair, after], ended
        expert = inner.expert_policy + ~inner.expert_policy.any(axis=1, keepdims=True) / inner.expert_policy.shape[1]
        return Task(name, gamma, longest, inner.dynamics["d_0"], expert, *outcomes)
    steps = [choices[action] for _, choices in sorted(inner.P.items()) for action in sorted(choices)]
    outcomes = [(pair, *outcome) for pair, possible in enumerate(steps) for outcome in possible]
    return Task(name, gamma, longest, inner.initial_state_distrib, None, *map(np.array, zip(*outcomes, strict=True)))
