"""Chains from Gymnasium, icu-sepsis, QuantEcon, the gallery and textbooks. The shift's constants were tuned on them."""

from dataclasses import replace

import numpy as np

from sparseshift import gallery

from .models import model_chains
from .tasks import load


def income():
    """Tauchen's discretised autoregression of log income, which is also the reward."""
    from quantecon.markov import tauchen

    process = tauchen(101, 0.95, 0.1)
    return gallery.Chain(process.P, np.exp(process.state_values), 0.96, "Tauchen income")


def queue(room=30):
    """One server, with arrivals a little slower than service. Each waiting customer costs 1."""
    P = 0.3 * np.eye(room, k=1) + 0.4 * np.eye(room, k=-1)
    return gallery.Chain(P + np.diag(1 - P.sum(axis=1)), -np.arange(float(room)), 0.98, "queue")


def known_chains():
    for name in ("ring", "ring-drift", "2d-drift", "3d-drift"):
        chain = gallery.paper_chain(name)
        yield replace(chain, rewards=chain.rewards + 1)
    yield from (gallery.random_graph(100, 4, gamma=0.95), gallery.power_law_graph(120))
    yield gallery.nearly_decomposable(90, 5, leak=0.02, gamma=0.99)
    yield from (gallery.corridor(30, forward=0.5, gamma=0.97), gallery.long_episodes(80), queue(), income())
    for task in map(load, ("FrozenLake", "CliffWalking", "Taxi", "ICU sepsis")):
        yield task.chain(task.policy(0 if task.expert is not None else 0.2))
    yield from model_chains()
