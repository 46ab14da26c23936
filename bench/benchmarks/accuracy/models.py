"""Textbook models that are among the known chains."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy import stats

from sparseshift.gallery import Chain


def machine_replacement(levels=40):
    """Wear grows at random and a worn machine is likely to be replaced, after Rust's bus engines."""
    wear, P = np.arange(levels), np.zeros((levels, levels))
    replaced = 1 / (1 + np.exp((28 - wear) / 3))
    for step, chance in enumerate((0.35, 0.6, 0.05)):
        np.add.at(P, (wear, np.minimum(wear + step, levels - 1)), chance * (1 - replaced))
        P[:, step] += chance * replaced
    return Chain(P, -0.05 * wear - 10 * replaced, 0.98, "machine replacement")


def wright_fisher(copies=40, mutation=0.02):
    """Genetic drift with mutation. The reward is the heterozygosity."""
    share = np.arange(copies + 1) / copies
    P = stats.binom.pmf(np.arange(copies + 1), copies, (share + mutation * (1 - 2 * share))[:, None])
    return Chain(P, 2 * share * (1 - share), 0.97, "Wright-Fisher")


def epidemic(people=50):
    """A chain-binomial SIS epidemic, which ends when nobody is ill. Each sick day costs 1."""
    P = np.zeros((people, people))
    for ill in range(1, people + 1):
        caught = stats.binom.pmf(np.arange(people - ill + 1), people - ill, 1 - np.exp(-0.3 * ill / people))
        P[ill - 1] = np.convolve(caught, stats.binom.pmf(np.arange(ill + 1), ill, 0.75))[1:]
    return Chain(P, -np.arange(1.0, people + 1), 0.98, "epidemic")


def tandem_queue(room=9):
    """Two queues in series. Each waiting customer costs 1."""
    P = np.zeros((room, room, room, room))
    for first, second in product(range(room), repeat=2):
        passed = first > 0 and second < room - 1
        P[first, second, min(first + 1, room - 1), second] += 0.3
        P[first, second, first - passed, second + passed] += 0.36
        P[first, second, first, max(second - 1, 0)] += 0.34
    return Chain(P.reshape(room**2, -1), -np.indices((room, room)).sum(axis=0).ravel(), 0.99, "tandem queue")


def board_game(squares=100, jumps=16):
    """Roll a die along a track with random snakes and ladders. The value is the number of turns left."""
    rng, landing = np.random.default_rng(0), np.arange(squares + 6)
    starts, stops = rng.choice(np.arange(1, squares), (2, jumps), replace=False)
    landing[starts] = stops
    P = np.zeros((squares, squares + 6))
    for roll in range(1, 7):
        P[np.arange(squares), landing[roll : squares + roll]] += 1 / 6
    return Chain(P[:, :squares], np.ones(squares), 0.999, "board game")


def web_surfer(pages=150):
    """Follow one of a few links, which favour popular pages, or leave. A tenth of the pages earn money."""
    rng, P = np.random.default_rng(0), np.zeros((pages, pages))
    popularity = 1 / np.arange(3, pages + 3)
    for page in range(pages):
        links = rng.choice(pages, rng.integers(2, 9), replace=False, p=popularity / popularity.sum())
        P[page, links] = rng.dirichlet(np.full(len(links), 2.0)) * rng.beta(8, 1)
    return Chain(P, rng.exponential(size=pages) * (rng.random(pages) < 0.1), 0.99, "web surfer")


def river_swim(reaches=12):
    """Swim against a current toward a reward at the far end."""
    P = 0.35 * np.eye(reaches, k=1) + 0.05 * np.eye(reaches, k=-1)
    P[-1, -2] = 0.4
    return Chain(P + np.diag(1 - P.sum(axis=1)), np.r_[0.005, np.zeros(reaches - 2), 1], 0.95, "river swim")


def reservoir(levels=30, seasons=4):
    """A dam with seasonal inflow and a steady release. Running low is costly."""
    P = np.zeros((seasons, levels, seasons, levels))
    for season, level, inflow in product(range(seasons), range(levels), range(25)):
        after = np.clip(level + inflow - 4, 0, levels - 1)
        P[season, level, (season + 1) % seasons, after] += stats.poisson.pmf(inflow, (7, 4, 1, 4)[season])
    rewards = np.tile(np.minimum(np.arange(levels) - 5.0, 0) + 0.05 * np.arange(levels), seasons)
    return Chain(P.reshape(seasons * levels, -1), rewards, 0.97, "reservoir")


def mountain_car(cells=14):
    """The mountain car on a grid, pushing the way it moves four times in five. Each step of four ticks costs 1."""
    rng, P = np.random.default_rng(0), np.zeros((cells**2, cells**2 + 1))
    cell = np.repeat(np.arange(cells**2), 400)
    x = -1.2 + 1.7 * (cell // cells + rng.random(len(cell))) / cells
    v = -0.07 + 0.14 * (cell % cells + rng.random(len(cell))) / cells
    push = np.sign(v) * rng.choice([1, -1], len(cell), p=[0.8, 0.2])
    for _ in range(4):
        v = np.clip(v + 0.001 * push - 0.0025 * np.cos(3 * x), -0.07, 0.0699)
        v, x = v * (x + v > -1.2), np.maximum(x + v, -1.2)
    after = ((x + 1.2) / 1.7 * cells).astype(int) * cells + ((v + 0.07) / 0.14 * cells).astype(int)
    np.add.at(P, (cell, np.minimum(after, cells**2)), 1 / 400)
    return Chain(P[:, :-1], -np.ones(cells**2), 0.99, "mountain car")


def spin_glass(spins=7):
    """Glauber dynamics of a few randomly coupled spins. The reward is minus the energy."""
    rng, states = np.random.default_rng(0), np.arange(2**spins)
    signs = 1 - 2 * (states[:, None] >> np.arange(spins) & 1)
    energy = np.einsum("si,ij,sj->s", signs, np.triu(rng.normal(size=(spins, spins)), 1), signs) / np.sqrt(spins)
    P = np.zeros((2**spins, 2**spins))
    for flipped in (states ^ 1 << spin for spin in range(spins)):
        P[states, flipped] = 1 / (1 + np.exp(energy[flipped] - energy)) / spins
    return Chain(P + np.diag(1 - P.sum(axis=1)), -energy, 0.98, "spin glass")


def model_chains() -> Iterator[Chain]:
    kinds = (machine_replacement, wright_fisher, epidemic, tandem_queue, board_game)
    return (kind() for kind in (*kinds, web_surfer, river_swim, reservoir, mountain_car, spin_glass))
