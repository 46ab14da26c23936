"""From real rollouts to values, against the true values that each environment's own tables give."""

import warnings
from dataclasses import dataclass
from functools import cache

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

from sparseshift import UnsampledWarning, count_episodes, count_transitions, estimate_values

pytestmark = pytest.mark.filterwarnings("ignore::sparseshift.UnsampledWarning")

# The arguments of gymnasium.make, and the discount.
TASKS = {
    "FrozenLake": ({"id": "FrozenLake-v1", "map_name": "8x8"}, 0.99),
    "CliffWalking": ({"id": "CliffWalking-v1", "is_slippery": True, "max_episode_steps": 60}, 0.95),
    "Taxi": ({"id": max(name for name in gymnasium.registry if name.startswith("Taxi-"))}, 0.99),
    "Sepsis": ({"id": "icu_sepsis:Sepsis/ICU-Sepsis-v2"}, 1.0),
}


@dataclass(frozen=True, eq=False)
class Task:
    """An environment, with the chances (n, a, n) of going on, the mean rewards (n, a) and the law of the start."""

    environment: gymnasium.Env
    gamma: float
    P: np.ndarray
    R: np.ndarray
    start: np.ndarray

    def values(self, policy):
        chain = np.einsum("sa,sat->st", policy, self.P)
        return np.linalg.solve(np.eye(len(chain)) - self.gamma * chain, (policy * self.R).sum(axis=1))

    def action_values(self, policy):
        return self.R + self.gamma * self.P @ self.values(policy)

    def policy(self, exploration):
        """The experts' policy or the optimal one, with this share of random actions."""
        actions = self.R.shape[1]
        best = getattr(self.environment.unwrapped, "expert_policy", None)
        if best is None:
            best = np.full(self.R.shape, 1 / actions)
            for _ in range(25):
                best = np.eye(actions)[self.action_values(best).round(9).argmax(axis=1)]
        return (1 - exploration) * best + exploration / actions

    def roll_out(self, policy, steps, seed=0):
        rng, thresholds, rows = np.random.default_rng(seed), policy.cumsum(axis=1), []
        state, _ = self.environment.reset(seed=seed)
        for draw in rng.random(steps):
            action = int(thresholds[state].searchsorted(draw * thresholds[state, -1]))
            next_state, reward, terminated, truncated, _ = self.environment.step(action)
            rows.append((state, action, next_state, reward, terminated, truncated))
            state = self.environment.reset()[0] if terminated or truncated else next_state
        names = "state", "action", "next_state", "reward", "terminated", "truncated"
        return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))

    def count(self, log, **changes):
        columns = {name: column for name, column in log.items() if name != "truncated"}
        return count_transitions(**columns | changes, n_states=len(self.R))


@cache
def load(name):
    arguments, gamma = TASKS[name]
    with warnings.catch_warnings(action="ignore"):  # icu-sepsis also registers itself with the retired gym
        environment = gymnasium.make(**arguments)
    inner = environment.unwrapped
    if name == "Sepsis":
        P, R = inner.dynamics["tx_mat"].copy(), (inner.dynamics["tx_mat"] * inner.dynamics["r_mat"]).sum(axis=2)
        P[:, :, -3:] = 0  # death, survival and the state after both
        return Task(environment, gamma, P, R, inner.dynamics["d_0"])
    shape = environment.observation_space.n, environment.action_space.n
    P, R = np.zeros((*shape, shape[0])), np.zeros(shape)
    for state, action in np.ndindex(shape):
        for chance, next_state, reward, terminated in inner.P[state][action]:
            P[state, action, next_state] += chance * (not terminated)
            R[state, action] += chance * reward
    return Task(environment, gamma, P, R, inner.initial_state_distrib)


@cache
def logged(name):
    """A task, the policy that explores it, and 60,000 of its steps."""
    task = load(name)
    policy = task.policy(0.3)
    return task, policy, task.roll_out(policy, 60_000)


def assert_near(estimate, task, policy):
    """The start's value is within its error bar and 10% of the values' range, and so are the well-visited states."""
    truth, seen = task.values(policy), estimate.visits >= 50
    span, error = np.ptp(truth[seen]), (estimate.values - truth)[seen]
    assert np.sqrt(np.mean(error**2)) < 0.1 * span
    assert np.mean(abs(error) < 3 * estimate.stderr[seen]) > 0.9
    value, stderr, *_ = estimate.value_of(task.start)
    assert abs(value - task.start @ truth) < 4 * stderr < 0.2 * span


@pytest.mark.parametrize("name", TASKS)
def test_the_logging_policy_is_valued_as_it_truly_is(name):
    task, policy, log = logged(name)
    estimate = estimate_values(task.count(log, action=None), gamma=task.gamma, rng=0)
    assert_near(estimate, task, policy)
    never_left = np.setdiff1d(log["next_state"][log["terminated"]], log["state"])
    assert len(never_left)
    assert not estimate.values[never_left].any()


@pytest.mark.parametrize("name", TASKS)
def test_another_policy_is_valued_from_the_same_log(name):
    task, _, log = logged(name)
    tries = np.histogram2d(log["state"], log["action"], [np.arange(size + 1) for size in task.R.shape])[0]
    # No log can tell what an action does that it never tried, so the target keeps to the others.
    target = task.policy(0.1) * ((tries > 0) | ~tries.any(axis=1, keepdims=True))
    target /= target.sum(axis=1, keepdims=True)
    estimate = estimate_values(task.count(log), gamma=task.gamma, policy=target, rng=0)
    assert_near(estimate, task, target)
    truth = task.action_values(target)
    # One sample deviates by half the range at most, so the mean of 50 by a fourteenth of it.
    assert np.sqrt(np.mean((estimate.action_values - truth)[tries >= 50] ** 2)) < np.ptp(truth) / 14


def test_taxi_marks_its_endings_only_in_the_flag():
    task, _, log = logged("Taxi")
    best = task.policy(0)
    with pytest.warns(UnsampledWarning, match="no sample leaves states"):
        estimate = estimate_values(task.count(log), gamma=task.gamma, policy=best, rng=0)
    assert estimate.plugin.max() == pytest.approx(20)
    assert estimate.values.max() == pytest.approx(20, rel=0.01)
    assert estimate.value_of(task.start)[0] == pytest.approx(task.start @ task.values(best), rel=0.02)

    table = task.environment.unwrapped.P
    steps = [(state, *table[state][action][0][1:]) for state, action in enumerate(best.argmax(axis=1))]
    state, next_state, reward, terminated = zip(*steps, strict=True)
    for flags, top in ((terminated, 20), (None, 955)):
        counts = count_transitions(state, next_state, reward=reward, terminated=flags)
        assert round(estimate_values(counts, gamma=task.gamma, shift="none").values.max()) == top


def test_episodes_cut_by_a_time_limit_count_like_their_steps():
    task, _, log = logged("CliffWalking")
    assert (log["truncated"] & ~log["terminated"]).sum() > 100
    last = np.union1d(np.flatnonzero(log["terminated"] | log["truncated"]), len(log["state"]) - 1)
    states, rewards = (np.split(log[name], last[:-1] + 1) for name in ("state", "reward"))
    episodes = [[*visited, final] for visited, final in zip(states, log["next_state"][last], strict=True)]
    counts = count_episodes(episodes, rewards=rewards, terminated=log["terminated"][last], n_states=len(task.R))
    by_episode, by_step = (estimate_values(c, gamma=task.gamma, rng=0) for c in (counts, task.count(log, action=None)))
    assert_allclose(by_episode.values, by_step.values, rtol=1e-6)
