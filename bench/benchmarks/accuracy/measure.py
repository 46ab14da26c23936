"""Errors and coverage over repeated logs. The plug-in and the default see the same draws."""

import warnings
from typing import NamedTuple

import numpy as np

from sparseshift import UnsampledWarning, count_transitions, estimate_values

DESIGNS = (4, 16, 64, "uneven")


class Score(NamedTuple):
    """The default's squared errors over the plug-in's, and the share of 95% intervals that hold the truth."""

    ratio: float  # all states alike
    weighted: float  # by visits
    start: float
    coverage: float


def score(logs, truth, start=None, **arguments):
    """Over the visited states of each log. Without a `start` distribution, episodes start anywhere."""
    start = np.full(len(truth), 1 / len(truth)) if start is None else start
    squares, covered, intervals = np.zeros((2, 3)), 0, 0
    for seed, counts in enumerate(logs):
        with warnings.catch_warnings(action="ignore", category=UnsampledWarning):
            estimate = estimate_values(counts, rng=seed, **arguments)
        seen, errors = estimate.visits > 0, np.stack([estimate.values, estimate.plugin]) - truth
        squares += np.column_stack([errors**2 @ seen, errors**2 @ estimate.visits, (errors @ start) ** 2])
        missed, stderr, rounding = abs(errors[0, seen]), estimate.stderr[seen], 1e-7 * np.abs(truth).max()
        doubtful = (stderr > rounding) | (missed > rounding)  # an exact value has no interval to judge
        covered, intervals = covered + np.sum(doubtful & (missed <= 1.96 * stderr)), intervals + doubtful.sum()
    return Score(*(squares[0] + 1e-300) / (squares[1] + 1e-300), covered / intervals)


def score_chain(chain, design, trials, rng, logged=False):
    """So many samples a state, or a log-normal number (median 10) that is drawn anew for each log."""

    def draw():
        visits = np.maximum(rng.lognormal(2.3, 1.3, chain.size), 1).astype(int) if design == "uneven" else design
        counts = chain.sample(visits, rng)
        return with_noisy_rewards(chain, counts, rng) if logged else counts

    rewards = None if logged else chain.rewards
    return score((draw() for _ in range(trials)), chain.values(), rewards=rewards, gamma=chain.gamma)


def with_noisy_rewards(chain, counts, rng):
    """The same transitions with logged rewards of the right means: half follows the next state, and noise is added."""
    moves, ending = counts.counts.tocoo(), np.arange(chain.size)
    repeats = np.r_[moves.data, counts.ends].astype(int)
    state, after = (np.r_[edge, ending].repeat(repeats) for edge in (moves.row, moves.col))
    ended = np.arange(len(state)) >= moves.data.sum()
    surprise = chain.rewards[after] * ~ended - (chain.P @ chain.rewards)[state]
    noise = (chain.rewards.std() or 1.0) * rng.standard_normal(len(state))
    reward = chain.rewards[state] + 0.5 * surprise + 0.5 * noise
    return count_transitions(state, after, reward=reward, terminated=ended, n_states=chain.size)


def score_task(task, steps, trials, rng, off_policy):
    """Episodes under 30% random actions. Off policy, the target takes 10%. Only visited states are scored."""
    logging = task.policy(0.3)
    target = task.policy(0.1) if off_policy else None
    truth = task.chain(target if off_policy else logging).values()
    logs = (task.log(logging, steps, rng, with_actions=off_policy) for _ in range(trials))
    return score(logs, truth, task.start, gamma=task.gamma, policy=target)


def score_walk(chain, steps_per_state, trials, rng, episode_length=200):
    """Episodes from random starts, so that visits are as uneven as the chain makes them. Visited states are scored."""

    def draw():
        log = chain.walk(steps_per_state * chain.size, episode_length=episode_length, rng=rng)
        return count_transitions(log["state"], log["next_state"], terminated=log["terminated"], n_states=chain.size)

    return score((draw() for _ in range(trials)), chain.values(), rewards=chain.rewards, gamma=chain.gamma)


def geometric_mean(ratios):
    return float(np.exp(np.mean(np.log(ratios))))
