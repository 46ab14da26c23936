"""The default's squared error over the plug-in's, and its error bars' coverage. asv tracks these cells."""

import numpy as np

from sparseshift import gallery

from ..workloads import LONG
from . import measure, systems
from .known import queue
from .tasks import load
from .unseen import unseen_chains


class UnseenChains:
    params = ([1, 100] if LONG else [1, 8], [4, "uneven"])
    param_names = ("trials", "samples")

    def setup(self, trials, samples):
        rng = np.random.default_rng(0)
        self.ratios, self.weighted, self.starts, self.coverages = np.transpose(
            [measure.score_chain(c, samples, trials, rng) for c in unseen_chains()]
        )

    def track_geometric_mean(self, *_):
        return measure.geometric_mean(self.ratios)

    def track_worst(self, *_):
        return self.ratios.max()

    def track_weighted_by_visits(self, *_):
        return measure.geometric_mean(self.weighted)

    def track_start(self, *_):
        return measure.geometric_mean(self.starts)

    def track_least_coverage(self, *_):
        return self.coverages.min()


class Logs:
    params = ([2, 100],)
    param_names = ("trials",)

    def track_logged_rewards(self, trials):
        return measure.score_chain(queue(), "uneven", trials, np.random.default_rng(0), logged=True).ratio

    def track_another_policy(self, trials):
        return measure.score_task(load("FrozenLake"), 6_000, trials, np.random.default_rng(0), off_policy=True).ratio


class Trajectories:
    params = ([10, 47, 100] if LONG else [10, 47],)
    param_names = ("side",)

    def track_ratio(self, side):
        return measure.score_walk(gallery.torus(side, 3, drift=True), 16, 1, np.random.default_rng(0)).ratio


class ResidualNorm:
    params = ([0.01, 1] if LONG else [0.01],)
    param_names = ("effort",)

    def track_share_of_the_papers_error(self, effort):
        return measure.geometric_mean([ratio for *_, ratio in systems.table_one(effort, seed=0)])
