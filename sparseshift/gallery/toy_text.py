"""The chain that a policy makes of a Gymnasium toy-text environment."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array

from sparseshift.gallery.chain import Chain


def from_gymnasium(environment: Any, policy: ArrayLike | None = None, *, gamma: float = 0.99) -> Chain:
    """The true chain of FrozenLake, Taxi, CliffWalking or the like. A state's reward is the mean for leaving it.

    Parameters
    ----------
    environment
        An environment, or its table: ``P[state][action]`` lists ``(probability, next_state, reward, terminated)``.
    policy : (n, actions) probabilities or (n,) actions, optional
        By default every action is equally likely.

    Examples
    --------
    >>> table = {0: {0: [(0.5, 0, 0.0, False), (0.5, 1, 2.0, True)]}, 1: {0: [(1.0, 1, 0.0, True)]}}
    >>> chain = from_gymnasium(table)
    >>> chain.P.toarray().tolist(), chain.rewards.tolist()
    ([[0.5, 0.0], [0.0, 0.0]], [1.0, 0.0])
    """
    table = getattr(environment.unwrapped, "P", None) if hasattr(environment, "unwrapped") else environment
    if table is None:
        raise TypeError("environment has no transition table P; only toy-text environments, such as FrozenLake, do")
    size, actions = len(table), len(table[0])
    chances = np.full((size, actions), 1 / actions) if policy is None else np.asarray(policy, dtype=float)
    if chances.ndim == 1:
        chances = (chances[:, None] == np.arange(actions)).astype(float)
    if chances.shape != (size, actions) or not np.allclose(chances.sum(axis=1), 1) or chances.min() < 0:
        raise ValueError(
            f"policy must give each of {size} states an action below {actions}, or {actions} probabilities"
        )
    chances = chances / chances.sum(axis=1, keepdims=True)
    outcomes = [
        (state, chances[state, action] * probability, next_state, reward, terminated)
        for state in range(size)
        for action in range(actions)
        for probability, next_state, reward, terminated in table[state][action]
    ]
    state, weight, next_state, reward, terminated = (np.array(column) for column in zip(*outcomes, strict=True))
    kept = (weight > 0) & ~terminated.astype(bool)
    P = coo_array((weight[kept], (state[kept], next_state[kept])), shape=(size, size)).tocsr()
    name = getattr(getattr(environment, "spec", None), "id", "toy text")
    return Chain(P, np.bincount(state, weight * reward, size), gamma, name)
