"""LSTD beside ridge LSTD and beside SciPy. ``python -m benchmarks.linear_values`` prints the table of errors."""

import itertools
from functools import cache

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import bicgstab

import sparseshift as ss

from .peers import seconds
from .rollouts import TASKS, logged, monte_carlo
from .workloads import LONG

RIDGES = 10 ** np.arange(-4, 3.1, 0.5)
FOLDS = 5


def tile_coding(points, bins, tilings=8):
    """Of points in the unit cube."""
    size, axes = points.shape
    offsets = np.outer(range(tilings), 2 * np.arange(axes) + 1) % tilings / tilings
    tiling = ss.Grid(0, bins + 1, [bins + 1] * axes)
    columns = np.column_stack([k * tiling.size + tiling(points * bins + offset) for k, offset in enumerate(offsets)])
    entries = np.ones(columns.size), columns.ravel(), np.arange(size + 1) * tilings
    return sp.csr_array(entries, shape=(size, tilings * tiling.size))


def fourier_basis(points, order):
    return np.cos(np.pi * points @ np.transpose(list(itertools.product(range(order + 1), repeat=points.shape[1]))))


def _features(name, kind, observations):
    task = TASKS[name]
    points = np.clip((observations - task.low) / np.subtract(task.high, task.low), 0, 1)
    flat = points.shape[1] == 2
    return tile_coding(points, 8 if flat else 2) if kind == "tiles" else fourier_basis(points, 8 if flat else 2)


def _ridge_weights(here, there, reward):
    matrix = here.T @ (here - there)
    matrix = matrix.toarray() if sp.issparse(matrix) else matrix
    return np.column_stack([np.linalg.solve(matrix + ridge * np.eye(len(matrix)), here.T @ reward) for ridge in RIDGES])


@cache
def error_ratios(transitions, name, kind, logs, states, rollouts):
    """Our squared error over that of the cross-validated ridge, and over that of the best ridge in hindsight.

    Folds are whole episodes. They are scored both by the temporal differences and by the residual of the equations,
    and the better score in hindsight counts.
    """
    starts, truth, _ = monte_carlo(name, states, rollouts)
    gamma, asked, errors = TASKS[name].gamma, _features(name, kind, starts), []
    for seed in range(logs):
        log = logged(name, transitions, seed)
        here, there = _features(name, kind, log.observation), _features(name, kind, log.next_observation)
        ours = ss.estimate_linear_values(
            here, there, log.reward, gamma=gamma, terminated=log.terminated, episode=log.episode
        )
        there, scores = sp.diags_array(gamma * ~log.terminated) @ there, np.zeros((2, len(RIDGES)))
        fold = np.unique(log.episode, return_inverse=True)[1] % FOLDS
        for held in (fold == each for each in range(FOLDS)):
            weights = _ridge_weights(here[~held], there[~held], log.reward[~held])
            differences = log.reward[held, None] + (there[held] - here[held]) @ weights
            scores += [(differences**2).sum(axis=0), ((here[held].T @ differences) ** 2).sum(axis=0)]
        ridges = _ridge_weights(here, there, log.reward)
        weights = np.column_stack([ours.weights, ridges[:, scores.argmin(axis=1)], ridges])
        errors.append(((asked @ weights - truth[:, None]) ** 2).mean(axis=0))
    ours, *others = np.mean(errors, axis=0)
    return ours / min(others[:2]), ours / min(others[2:])


class LinearAccuracy:
    params = ([1000, *[10_000] * LONG], ["MountainCar", *["CartPole", "Pendulum"] * LONG], ["tiles", "Fourier"])
    param_names = ("transitions", "task", "features")
    effort = (10, 300, 40) if LONG else (2, 30, 8)

    def track_error_over_cross_validated_ridge(self, *case):
        return error_ratios(*case, *self.effort)[0]

    def track_error_over_best_ridge(self, *case):
        return error_ratios(*case, *self.effort)[1]

    track_error_over_cross_validated_ridge.unit = track_error_over_best_ridge.unit = "ratio"


class LinearSpeed:
    """Independent transitions in the unit square, with a tenth as many features in 8 tilings."""

    params = ([20_000, 1_000_000], ["diffusion", *["flow"] * LONG])
    param_names = ("transitions", "motion")
    timeout = 600

    def setup(self, transitions, motion):
        rng, bins = np.random.default_rng(0), round((transitions / 80) ** 0.5)
        points = rng.random((transitions, 2))
        current = np.sin(2 * np.pi * points[:, ::-1]) * {"diffusion": 0.3, "flow": 2}[motion]
        after = np.clip(points + (current + 0.5 * rng.standard_normal(points.shape)) / bins, 0, 1)
        reward = 1 + np.sin(2 * np.pi * points).prod(axis=1) + 0.5 * rng.standard_normal(transitions)
        self.log = tile_coding(points, bins), tile_coding(after, bins), reward
        ss.estimate_linear_values(*(column[:2000] for column in self.log), gamma=0.95)

    def track_time_over_scipy(self, *_):
        """SciPy iterates, as factoring is far slower. It stops at 1,000 iterations, converged or not."""
        here, there, reward = self.log

        def plain():
            matrix = (here.T @ (here - 0.95 * there)).tocsr() + 1e-6 * sp.eye_array(here.shape[1])
            bicgstab(matrix, here.T @ reward, rtol=1e-6, maxiter=1000, M=sp.diags_array(1 / matrix.diagonal()))

        return seconds(lambda: ss.estimate_linear_values(*self.log, gamma=0.95), 0.2) / seconds(plain, 0.2)

    track_time_over_scipy.unit = "ratio"


if __name__ == "__main__":
    for case in itertools.product([1000, 10_000], TASKS, ["tiles", "Fourier"]):
        print(*case, *(f"{ratio:.2f}" for ratio in error_ratios(*case, 10, 300, 40)), flush=True)
