import numpy as np
import pytest

from sparseshift import count_transitions


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def closed(rng):
    """Counts of an irreducible chain of 30 states."""
    counts = rng.poisson(6, (30, 30)) * (rng.random((30, 30)) < 0.15)
    return counts + 3 * np.roll(np.eye(30, dtype=int), 1, axis=1)


@pytest.fixture
def with_actions(rng):
    """A log of 12 states and 2 actions that ends in states 12 and 13, a policy, and its (14, 14) plug-in chain."""
    state, action = rng.integers(12, size=3000), rng.integers(2, size=3000)
    after = (state + rng.integers(-1, 3, size=3000) * (1 + action)) % 14
    policy = rng.dirichlet([1, 1], 14)
    table = np.zeros((14, 2, 14))
    np.add.at(table, (state, action, after), 1)
    P = np.einsum("sa,sat->st", policy, table / np.maximum(table.sum(axis=2, keepdims=True), 1))
    return count_transitions(state, after, action=action, terminated=after >= 12), policy, P
