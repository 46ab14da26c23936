"""Sampled chains of a given size, from the ordinary to the awkward."""

import os
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

import sparseshift as ss
from sparseshift import gallery

LONG = bool(os.environ.get("SPARSESHIFT_BENCH_LONG"))  # `make bench-long` adds the cases that take minutes
_ALWAYS_FACTORS = 3000


def _grid(dim, gamma):
    return lambda size: gallery.torus(round(size ** (1 / dim)), dim, drift=True, gamma=gamma)


HEADLINE = {
    "2D 0.99": _grid(2, 0.99),
    "2D 0.9999": _grid(2, 0.9999),
    "3D 0.9": _grid(3, 0.9),
    "3D 0.999": _grid(3, 0.999),
    "random graph": gallery.random_graph,
}
AWKWARD = {
    "renumbered 2D": lambda size: _grid(2, 0.99)(size).renumbered(0),
    "renumbered 3D": lambda size: _grid(3, 0.9)(size).renumbered(0),
    "power law": gallery.power_law_graph,
    "long rows": lambda size: gallery.random_graph(max(size // 10, 500), 300),
    "nearly decomposable": gallery.nearly_decomposable,
    "long episodes": gallery.long_episodes,
    "renumbered episodes": lambda size: gallery.long_episodes(size).renumbered(0),
    "corridor": gallery.corridor,
    "ring": gallery.ring,
    "star": gallery.star,
    "uneven visits": _grid(2, 0.99),
    "100 right-hand sides": _grid(2, 0.99),
}
STIFF = {
    "2D": lambda size: gallery.torus(round(size ** (1 / 2)), 2),
    "3D": lambda size: gallery.torus(round(size ** (1 / 3)), 3),
    "random graph": gallery.random_graph,
    "nearly decomposable": gallery.nearly_decomposable,
}
_THIN = ("long episodes", "renumbered episodes", "corridor", "ring", "star", "100 right-hand sides")


@dataclass
class Workload:
    counts: sp.csr_array
    ends: np.ndarray
    rewards: np.ndarray
    gamma: float
    factors: bool  # whether LU ends in reasonable time
    coarsens: bool  # whether multigrid does

    def estimate(self, **options):
        return ss.estimate_values(self.counts, self.rewards, gamma=self.gamma, ends=self.ends, rng=0, **options)


def workload(name, size):
    chain, rng = (HEADLINE | AWKWARD)[name](size), np.random.default_rng(0)
    visits = 600 if name == "long rows" else 12 if "2D" in name else 8
    if name == "uneven visits":
        visits = np.ceil(rng.pareto(1.0, chain.size)).clip(1, 10_000)
    sampled = chain.sample(visits, rng)
    rewards = chain.rewards + rng.random(chain.size)
    if name == "100 right-hand sides":
        rewards = rng.standard_normal((chain.size, 100))
    factors = chain.size <= _ALWAYS_FACTORS or name in _THIN
    return Workload(sampled.counts, sampled.ends, rewards, chain.gamma, factors, "2D" in name or "3D" in name)


def absorbed(name, size):
    """γ = 1, and one state of each closed class ends the episode: the system of hitting times and long-run shares."""
    counts = sp.csr_array(STIFF[name](size).sample(12 if name == "2D" else 8, rng=0).counts)
    classes = connected_components(counts, connection="strong")[1]
    sources, targets = (classes[states] for states in counts.nonzero())
    closed = np.setdiff1d(classes, sources[sources != targets])
    ends = np.zeros(len(classes))
    ends[np.unique(classes, return_index=True)[1][closed]] = 1
    counts = sp.csr_array(sp.diags_array(1 - ends) @ counts)
    return Workload(counts, ends, np.ones(len(ends)), 1.0, len(ends) <= _ALWAYS_FACTORS, name in ("2D", "3D"))
