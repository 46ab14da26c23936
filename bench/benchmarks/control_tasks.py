"""Decision processes on which policies are learned from logs, and the rules that ours is compared with."""

from functools import cache

import numpy as np
import scipy.sparse as sp
from scipy.stats import binom

import sparseshift as ss

from .accuracy import tasks


def _task(name, gamma, chances, rewards):
    """From (n, a, n + 1) chances, whose last column ends the episode, and rewards that broadcast to them."""
    size = len(chances)
    rewards, chances = np.broadcast_to(rewards, chances.shape).reshape(-1, size + 1), chances.reshape(-1, size + 1)
    pair, after = np.nonzero(chances > 1e-9)
    chance = chances[pair, after] / np.bincount(pair, chances[pair, after])[pair]
    outcomes = pair, chance, after % size, rewards[pair, after], after == size
    return tasks.Task(name, gamma, 100, np.full(size, 1 / size), None, *outcomes)


def _random(size=60, actions=4):
    """Each action leads to six states, and each state pays on arrival."""
    rng, chances = np.random.default_rng(7), np.zeros((size, actions, size + 1))
    for pair in np.ndindex(size, actions):
        chances[pair][rng.choice(size, 6, replace=False)] = rng.dirichlet(np.ones(6))
    return _task("random", 0.9, chances, rng.exponential(size=size + 1))


def _reservoir(size=24, actions=5):
    """Rain fills it, released water is sold at a falling price, and a spill does damage."""
    chances, rewards = np.zeros((2, size, actions, size + 1))
    for level, gate in np.ndindex(size, actions):
        released = min(2 * gate, level)
        np.add.at(
            chances[level, gate], (level - released + np.arange(9)).clip(0, size - 1), binom.pmf(range(9), 8, 0.4)
        )
        rewards[level, gate] = np.sqrt(released) * (1 + level / size) - 6 * (np.arange(size + 1) == size - 1)
    return _task("reservoir", 0.95, chances, rewards)


def _funnel(size=30, actions=6):
    """Each message moves a customer toward a purchase or away from it, a little better or worse than the others."""
    rng, chances = np.random.default_rng(8), np.zeros((size, actions, size + 1))
    for stage, message in np.ndindex(size, actions):
        weights = np.array([1, 2, 3, 2, 0.5]) * np.exp(0.4 * rng.normal(size=5))
        np.add.at(
            chances[stage, message], np.append((stage + np.array([-2, 0, 1, 3])).clip(0, size - 1), size), weights
        )
    chances[-1] = np.arange(size + 1) == size
    return _task("funnel", 0.99, chances, (np.arange(size) == size - 1)[:, None, None] * 1.0)


_BUILT = {"random": _random, "reservoir": _reservoir, "funnel": _funnel}
STEPS = {
    "random": (1000, 8000),
    "reservoir": (500, 4000),
    "funnel": (2000, 16_000),
    "FrozenLake": (20_000,),
    "CliffWalking": (5000,),
    "Taxi": (20_000,),
    "ICU sepsis": (20_000, 200_000),
}


class Judge:
    """A task's true start values, and its loggers."""

    def __init__(self, name):
        self.task = task = _BUILT[name]() if name in _BUILT else tasks.load(name)
        (size, actions), pairs = task.shape, task.pair[-1] + 1
        moves = sp.csr_array((task.chance * ~task.ended, (task.pair, task.next_state)), shape=(pairs, size))
        rewards = np.bincount(task.pair, task.chance * task.reward).reshape(task.shape)
        best, uniform = (
            ss.improve_policy(moves, rewards, gamma=task.gamma, shift="none").policy,
            np.full(task.shape, 1 / actions),
        )
        habit = np.eye(actions)[np.random.default_rng(0).integers(actions, size=size)]
        self.loggers = {"competent": (best + uniform) / 2, "uniform": uniform, "habitual": (habit + uniform) / 2}
        if task.expert is not None:
            self.loggers = {"clinicians": task.expert}
        self.optimum = self.value(best)
        self._unit = self.optimum - self.value(uniform)

    def value(self, policy):
        return self.task.start @ self.task.chain(policy).values()

    def regret(self, policy):
        """The start value that a policy gives up, as a share of what a uniform one does."""
        return (self.optimum - self.value(policy)) / self._unit

    def log(self, logger, steps, rng):
        return self.task.log(self.loggers[logger], steps, rng).with_actions(np.arange(self.task.shape[1]))


judge = cache(Judge)


def spibb(counts, gamma, threshold):
    """Laroche, Trichelair and Tachet des Combes (2019): keep the logger's share of each action with few samples."""
    samples = _samples(counts)
    kept = np.where(samples < threshold, samples / np.maximum(samples.sum(axis=1, keepdims=True), 1), 0)

    def improve(table, _):
        best = np.where(samples >= threshold, table, -np.inf).argmax(axis=1)
        return kept + np.eye(table.shape[1])[best] * (1 - kept.sum(axis=1, keepdims=True)).clip(0), table

    return _value_iteration(counts, gamma, improve)


def lower_bound(counts, gamma):
    """The best action after each has lost one standard error, from its state's spread of returns."""
    samples = _samples(counts)

    def improve(table, spread):
        table = table - spread[:, None] / np.sqrt(np.maximum(samples, 1))
        return np.eye(table.shape[1])[np.where(samples > 0, table, -np.inf).argmax(axis=1)], table

    return _value_iteration(counts, gamma, improve)


def _samples(counts):
    return (counts.counts.sum(axis=1) + counts.ends).reshape(len(counts.states), -1)


def _value_iteration(counts, gamma, improve):
    samples, visits, matrix = _samples(counts), counts.visits, counts.counts
    rows, values = np.arange(samples.size).repeat(np.diff(matrix.indptr)), np.zeros(len(visits))
    for _ in range(500):
        returns = counts.rewards.means + gamma * values[matrix.indices]
        first, second = (
            (np.bincount(rows, matrix.data * returns**p, samples.size) + counts.ends * counts.rewards.end_means**p)
            for p in (1, 2)
        )
        table = first.reshape(samples.shape) / np.maximum(samples, 1)
        scatter = (second.reshape(samples.shape) - samples * table**2).sum(axis=1).clip(0)
        policy, table = improve(table, np.sqrt(scatter / np.maximum(np.maximum(samples - 1, 0).sum(axis=1), 1)))
        before, values = values, (policy * table).sum(axis=1)
        values[visits == 0] = visits @ values / visits.sum()
        if abs(values - before).max() <= 1e-5 * np.ptp(values):
            break
    return np.where(visits[:, None] > 0, policy, 1 / samples.shape[1])
