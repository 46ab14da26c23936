"""Random decision processes, with dense algebra on them."""

from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse as sp

from sparseshift import count_transitions


@dataclass
class World:
    P: np.ndarray  # (n, a, n); what a row lacks of 1 ends the episode
    R: np.ndarray

    @classmethod
    def random(cls, seed, size=12, actions=3, branches=3, ending=0.0):
        rng = np.random.default_rng(seed)
        P = np.zeros((size, actions, size))
        for pair in np.ndindex(size, actions):
            P[pair][rng.choice(size, branches, replace=False)] = rng.dirichlet(np.ones(branches))
        return cls(P * (1 - ending * rng.uniform(0.2, 1, (size, actions, 1))), rng.normal(size=(size, actions)))

    @property
    def matrix(self):
        return sp.csr_array(self.P.reshape(-1, len(self.P)))

    def values(self, policy, gamma):
        P, r = np.einsum("sa,sat->st", policy, self.P), (policy * self.R).sum(axis=1)
        return np.linalg.solve(np.eye(len(r)) - gamma * P, r)

    def steps(self, samples, seed, noise=1.0):
        """The keywords of count_transitions, for so many samples of each pair."""
        rng, (size, actions) = np.random.default_rng(seed), self.R.shape
        pair = np.arange(size * actions).repeat(np.broadcast_to(samples, self.R.shape).ravel())
        after = (rng.random((len(pair), 1)) > self.P.reshape(-1, size).cumsum(axis=1)[pair] + 1e-12).sum(axis=1)
        reward = self.R.ravel()[pair] + noise * rng.normal(size=len(pair))
        state, action = np.divmod(pair, actions)
        return dict(state=state, next_state=after % size, action=action, reward=reward, terminated=after == size)  # noqa: C408

    def log(self, samples, seed, noise=1.0):
        size, actions = self.R.shape
        return count_transitions(**self.steps(samples, seed, noise), n_states=size, n_actions=actions)


@pytest.fixture(name="World")
def world_class():
    return World
