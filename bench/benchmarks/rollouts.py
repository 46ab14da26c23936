"""Logs of Gymnasium's classic control tasks under noisy controllers, and Monte Carlo values to judge estimates by."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import gymnasium
import numpy as np

import sparseshift as ss


class Task(NamedTuple):
    environment: str
    policy: Callable
    gamma: float
    time_limit: int
    low: list
    high: list
    periodic: list | bool = False

    def grid(self, bins):
        return ss.Grid(self.low, self.high, bins, self.periodic)


class Log(NamedTuple):
    observation: np.ndarray
    next_observation: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    episode: np.ndarray


def _rock(state, rng):
    return int(3 * rng.random()) if rng.random() < 0.3 else 2 * int(state[1] >= 0)


def _swing_up(state, rng):
    angle, speed = state
    pump = math.copysign(2, speed * (15 - speed**2 / 2 - 15 * math.cos(angle)))
    return np.array([(-8 * angle - 1.5 * speed if math.cos(angle) > 0.8 else pump) + 1.5 * rng.standard_normal()])


def _balance(state, rng):
    return int(2 * rng.random()) if rng.random() < 0.7 else int(state[2] + 0.3 * state[3] > 0)


TASKS = {
    "MountainCar": Task("MountainCar-v0", _rock, 0.99, 400, [-1.2, -0.07], [0.6, 0.07]),
    "Pendulum": Task("Pendulum-v1", _swing_up, 0.95, 100, [-np.pi, -8], [np.pi, 8], [True, False]),
    "CartPole": Task("CartPole-v1", _balance, 0.95, 500, [-2.4, -2.5, -0.21, -2.5], [2.4, 2.5, 0.21, 2.5]),
}


def _steps(name, environment, rng, limit):
    """Observations are the simulator's own state, so that a rollout can restart from any of them."""

    def observed():
        state = [float(each) for each in environment.state]
        return [(state[0] + math.pi) % math.tau - math.pi, state[1]] if name == "Pendulum" else state

    state = observed()
    for _ in range(limit):
        _, reward, terminated, *_ = environment.step(TASKS[name].policy(state, rng))
        yield state, (state := observed()), reward, terminated
        if terminated:
            return


@cache
def logged(name, transitions, seed):
    environment, rng = gymnasium.make(TASKS[name].environment).unwrapped, np.random.default_rng(seed)
    rows = []
    while len(rows) < transitions:
        environment.reset(seed=int(rng.integers(2**31)))
        episode = len(rows)
        rows += [(*step, episode) for step in _steps(name, environment, rng, TASKS[name].time_limit)]
    return Log(*map(np.array, zip(*rows[:transitions], strict=True)))


@cache
def monte_carlo(name, states, rollouts):
    """Some states that the policy visits, the mean return from each, and the mean variance of those means."""
    task, rng = TASKS[name], np.random.default_rng(1)
    environment = gymnasium.make(task.environment).unwrapped
    starts = rng.permutation(logged(name, 100 * states, seed=2**30).observation)[:states]
    returns = np.zeros((states, rollouts))
    for state, rollout in np.ndindex(returns.shape):
        environment.reset()
        environment.state = starts[state].copy()
        steps = _steps(name, environment, rng, round(6 / (1 - task.gamma)))
        returns[state, rollout] = sum(task.gamma**time * step[2] for time, step in enumerate(steps))
    return starts, returns.mean(axis=1), returns.var(axis=1, ddof=1).mean() / rollouts
