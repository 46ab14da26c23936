"""Errors and coverage of each question: ``python -m bench.benchmarks.question_accuracy`` from the repository's top.

Each cell is the default's squared error over the plug-in's, on the same logs, and the share of 95% intervals that hold
the truth. A log in which a false trap makes some plug-in answer infinite counts toward the coverage alone.
"""

import argparse
import sys
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from zlib import crc32

import numpy as np
from scipy.sparse.csgraph import connected_components
from threadpoolctl import threadpool_limits

import sparseshift as ss

DESIGNS, HORIZON, DISCOUNT = (4, 16, 64, "uneven"), 20, 0.95


@dataclass
class Truth:
    """A known chain, and what each question asks of it. `outcomes` are final states, if its episodes have any."""

    name: str
    P: np.ndarray
    rewards: np.ndarray
    start: np.ndarray
    outcomes: tuple = ()

    @cached_property
    def ends(self):
        return bool((self.P.sum(axis=1) < 1 - 1e-4).any())

    @cached_property
    def visits(self):
        return self.start @ self.inverse([], 1 if self.ends else DISCOUNT)

    @cached_property
    def shares(self):
        if self.ends:
            return self.visits / self.visits.sum()
        return np.linalg.solve((np.eye(len(self.P)) - self.P + self.start).T, self.start)

    @cached_property
    def targets(self):
        """Among the often visited states, those with the least and the greatest value."""
        if self.outcomes:
            return list(self.outcomes)
        often = np.flatnonzero((self.shares >= np.median(self.shares)) & (self.start < 1) & (self.shares > 1e-9))
        values = (self.inverse([], DISCOUNT) @ self.rewards)[often]
        return often[np.argsort(values, kind="stable")[[-1, 0]]].tolist()

    def inverse(self, stops, gamma=1):
        P = gamma * self.P
        P[stops] = 0
        return np.linalg.inv(np.eye(len(P)) - P)


def absorption(truth):
    chances = truth.inverse(truth.targets)[:, truth.targets]
    return chances, lambda counts, **options: ss.estimate_absorption(counts, truth.targets, **options)


def hitting_times(truth):
    targets = list(truth.outcomes) if truth.ends else truth.targets[:1]
    times = truth.inverse(targets) @ ~np.isin(np.arange(len(truth.P)), targets)
    return times, lambda counts, **options: ss.estimate_hitting_times(
        counts, None if truth.ends else targets, **options
    )


def stationary(truth):
    shares = truth.shares * ~np.isin(np.arange(len(truth.P)), truth.outcomes)
    return shares / shares.sum(), lambda counts, **options: ss.estimate_stationary(
        counts, _start(truth, counts), **options
    )


def occupancy(truth):
    visits, gamma = truth.visits * ~np.isin(np.arange(len(truth.P)), truth.outcomes), 1 if truth.ends else DISCOUNT
    return visits, lambda counts, **options: ss.estimate_occupancy(
        counts, _start(truth, counts), gamma=gamma, **options
    )


def removal(truth):
    target = truth.targets[0]
    G = truth.inverse([target])
    effects = truth.start @ G * G[:, target] / G.diagonal() / (truth.start @ G[:, target])
    return effects, lambda counts, **options: ss.removal_effects(counts, target, _start(truth, counts), **options)


def horizon(truth):
    values = sum(np.linalg.matrix_power(truth.P, step) for step in range(HORIZON)) @ truth.rewards

    def ask(counts, **options):
        rewards = truth.rewards if counts.rewards is None else None
        return ss.estimate_values(counts, rewards, gamma=1, horizon=HORIZON, **options)

    return values, ask


QUESTIONS = {each.__name__: each for each in (absorption, hitting_times, stationary, occupancy, removal, horizon)}


def _start(truth, counts):
    return truth.start if counts.starts is None else None


def score(exact, ask, logs):
    """Over the visited states. A log of which the question cannot be asked, as it has no conversion, is passed over."""
    ours = plugin = held = intervals = 0.0
    for seed, counts in enumerate(logs):
        try:
            with warnings.catch_warnings(action="ignore", category=ss.UnsampledWarning):
                found = ask(counts, rng=seed)
                parts = found.values, found.plugin, found.stderr
        except (ValueError, ss.ConvergenceError) as error:
            if "nothing to lose" not in str(error):
                print(f"refused: {error}", file=sys.stderr)
            continue
        arrays = (x[:, : exact.shape[1]] if x.ndim == 2 else x for x in parts)
        errors, unshifted, stderr = (x[found.visits > 0] for x in (next(arrays) - exact, next(arrays) - exact, *arrays))
        finite, rounding = np.isfinite(errors) & np.isfinite(unshifted).all(), 1e-7 * abs(exact).max()
        ours, plugin = ours + np.sum(errors[finite] ** 2), plugin + np.sum(unshifted[finite] ** 2)
        doubtful = (stderr > rounding) | (abs(errors) > rounding)  # an exact value has no interval to judge
        held, intervals = held + np.sum(doubtful & (abs(errors) <= 1.96 * stderr)), intervals + doubtful.sum()
    return (ours / plugin, held / intervals) if plugin > 1e-20 and intervals else (np.nan, np.nan)


def chain_cases(trials, seed):
    """The accuracy suite's chains of up to 300 states that end or have one closed class, sampled state by state."""
    from .accuracy.known import known_chains
    from .accuracy.unseen import unseen_chains

    for chain in (*known_chains(), *unseen_chains()):
        truth = Truth(chain.name, chain.P.toarray(), chain.rewards, np.eye(chain.size)[0])
        if chain.size > 300 or _closed_classes(truth.P) != (not truth.ends):
            continue
        if truth.visits[1:].sum() < 3:  # state 0 is next to the end
            truth = Truth(chain.name, truth.P, chain.rewards, np.full(chain.size, 1 / chain.size))

        def logs(design, chain=chain):
            rng = np.random.default_rng([seed, crc32(f"{chain.name} {design}".encode())])
            for _ in range(trials):
                uneven = np.maximum(rng.lognormal(2.3, 1.3, chain.size), 1).astype(int)
                yield chain.sample(uneven if design == "uneven" else design, rng)

        yield truth, [list(logs(design)) for design in DESIGNS]


def episode_cases(folder, trials, seed):
    """Episodes drawn from the chains of real logs. An ending that pays over the median is one outcome of two."""
    for path in sorted(Path(folder).glob("*.npz")):
        with np.load(path) as file:
            log = dict(file)
        size, state, ended, count = len(log["starts"]) + 2, log["state"], log["terminated"], log["count"]
        good = log["reward"] > log["reward"][ended].min() if np.ptp(log["reward"][ended]) else state % 2 == 0
        after, visits = np.where(ended, size - 1 - good, log["next_state"]), np.bincount(state, count, size).astype(int)
        P, start = np.zeros((size, size)), np.r_[log["starts"], 0, 0] / log["starts"].sum()
        np.add.at(P, (state, after), count / visits[state])
        rewards = np.bincount(state, count / visits[state] * log["reward"], size)
        rng, rows, first = np.random.default_rng(seed), np.arange(len(count)).repeat(count), visits.cumsum() - visits
        cells = []
        for episodes in log["episodes"]:
            cells.append([])
            for _ in range(trials):
                at, taken = rng.choice(size, episodes, p=start), []
                starts = np.bincount(at, minlength=size) * 1.0
                while len(at):
                    taken.append(step := rows[first[at] + rng.integers(visits[at])])
                    at = after[step][~ended[step]]
                k = np.concatenate(taken)
                columns = {"reward": log["reward"][k], "terminated": ended[k], "n_states": size}
                cells[-1].append(replace(ss.count_transitions(state[k], after[k], **columns), starts=starts))
        yield Truth(path.stem, P, rewards, start, (size - 2, size - 1)), cells


def _closed_classes(P):
    count, labels = connected_components(P > 0, connection="strong")
    return sum(np.allclose(P[labels == k][:, labels == k].sum(axis=1), 1, rtol=1e-4) for k in range(count))


def print_table(name, cases):
    print(f"\n## {name}\n")
    cells = []
    for truth, designs in cases:
        if name == "removal" and not truth.ends:  # every episode converts, through the start
            continue
        exact, ask = QUESTIONS[name](truth)
        row = [score(exact, ask, logs) for logs in designs]
        print(f"| {truth.name:28} |", " | ".join(f"{ratio:5.2f} ({held:4.0%})" for ratio, held in row), "|", flush=True)
        cells += row
    ratios, held = np.array(cells)[np.isfinite(cells).all(axis=1)].T
    print(
        f"\n{name}, {len(ratios)} cells: geometric mean {np.exp(np.log(ratios).mean()):.2f}, median "
        f"{np.median(ratios):.2f}, worst {ratios.max():.2f}, {np.sum(ratios > 1.15)} above 1.15; coverage "
        f"{held.mean():.1%}, from {held.min():.0%} to {held.max():.0%}, {np.sum(held < 0.9)} under 90%"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.benchmarks.question_accuracy", description=__doc__)
    parser.add_argument("questions", nargs="*", metavar="QUESTION", help=f"{', '.join(QUESTIONS)}; by default all")
    parser.add_argument("--episodes", metavar="FOLDER", help="score episodes of the logs in these .npz files")
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        drawn = arguments.trials, arguments.seed
        found = list(episode_cases(arguments.episodes, *drawn) if arguments.episodes else chain_cases(*drawn))
        for question in arguments.questions or QUESTIONS:
            print_table(question, found)
