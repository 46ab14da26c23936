"""What positions gain and cost. ``python -m benchmarks.positions`` prints the comparison with hand binning."""

import tracemalloc
import warnings
from functools import cache, partial

import numpy as np

import sparseshift as ss
from sparseshift import gallery

from .peers import seconds
from .rollouts import TASKS, logged, monte_carlo
from .workloads import LONG

BINS = {
    "MountainCar": (8, 12, 16, 24, 32, 48, 64, 96),
    "Pendulum": (8, 12, 16, 24, 32, 48, 64, 96),
    "CartPole": (3, 4, 6, 8, 10, 12, 16),
}


def _peak_bytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


class Positions:
    """The demo's 3D walk, with 8 samples a state."""

    params = ([1000, 1_000_000, *[10_000_000] * LONG],)
    param_names = ("states",)
    timeout = 600

    def setup(self, size):
        for side in (10, round(size ** (1 / 3))):
            self.chain = gallery.torus(side, 3, drift=True, gamma=0.9)
            self.default = partial(ss.estimate_values, self.chain.sample(8, 0), self.chain.rewards, gamma=0.9, rng=0)
            self.placed = partial(self.default, positions=np.indices((side,) * 3).reshape(3, -1).T)
            if side == 10:
                self.default(), self.placed()

    def track_time_over_default(self, size):
        budget = min(size / 400_000, 2.5)
        return seconds(self.placed, budget) / seconds(self.default, budget)

    def track_memory_over_default(self, _):
        return _peak_bytes(self.placed) / _peak_bytes(self.default)

    def track_error_over_plugin(self, _):
        estimate, truth = self.placed(), self.chain.values()
        return np.sum((estimate.values - truth) ** 2) / np.sum((estimate.plugin - truth) ** 2)

    track_time_over_default.unit = track_memory_over_default.unit = track_error_over_plugin.unit = "ratio"


@cache
def binning_errors(transitions, name, logs, states, rollouts):
    """For each of `BINS`, squared errors against Monte Carlo values: plug-in, default, and with positions."""
    starts, truth, _ = monte_carlo(name, states, rollouts)
    errors = np.zeros((len(BINS[name]), 3))
    for seed, (row, bins) in ((seed, each) for seed in range(logs) for each in enumerate(BINS[name])):
        log, grid = logged(name, transitions, seed), TASKS[name].grid(bins)
        states = grid(log.observation), grid(log.next_observation)
        counts = ss.count_transitions(*states, reward=log.reward, terminated=log.terminated, n_states=grid.size)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ss.UnsampledWarning)
            estimate = ss.estimate_values(counts, gamma=TASKS[name].gamma, positions=grid, rng=seed)
            default = ss.estimate_values(counts, gamma=TASKS[name].gamma, rng=seed)
        answers = estimate.plugin, default.values, estimate.values
        errors[row] += [np.mean((values[grid(starts)] - truth) ** 2) / logs for values in answers]
    return errors


class Binning:
    params = ([1000, *[10_000] * LONG], ["Pendulum", *["MountainCar", "CartPole"] * LONG])
    param_names = ("transitions", "task")
    timeout = 600

    def track_error_over_best_hand_binning(self, *case):
        """Positions on the finest grid, over the better of the plug-in and the default on their best grid."""
        errors = binning_errors(*case, *((2, 200, 16) if LONG else (1, 20, 4)))
        return errors[-1, 2] / errors[:, :2].min()

    track_error_over_best_hand_binning.unit = "ratio"


if __name__ == "__main__":
    for name in TASKS:
        for transitions in (2000, 20_000):
            errors = binning_errors(transitions, name, 2, 200, 16)
            by_hand, placed = errors[:, :2].min(axis=1), errors[:, 2]
            print(f"{name}, {transitions:,} transitions: by hand, best at {BINS[name][by_hand.argmin()]} bins")
            print(
                "   ", *(f"{b}: {x / by_hand.min():.2f} " for b, x in zip(BINS[name], placed, strict=True)), flush=True
            )
