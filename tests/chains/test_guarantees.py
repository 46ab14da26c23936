"""The guarantees of docs/adaptive.md, as properties of random logs."""

from dataclasses import dataclass, replace

import mpmath
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag

import sparseshift as ss

pytestmark = pytest.mark.filterwarnings("ignore::sparseshift.UnsampledWarning")
seeds = st.integers(0, 2**32 - 1)
several = settings(max_examples=40)
ACTIONS = 3


@dataclass(frozen=True)
class Log:
    """Steps among `size` states. An ending enters the state `size`, which pays 1, or the next, which pays nothing."""

    size: int
    state: np.ndarray
    after: np.ndarray
    action: np.ndarray
    reward: np.ndarray

    @classmethod
    def draw(cls, seed, sizes=(3, 10, 40, 160), least=0):
        """Few, uneven samples, with traps, parts that do not meet and, unless each has the `least`, unseen states."""
        rng = np.random.default_rng(seed)
        size = int(rng.choice(sizes))
        visits = np.maximum(rng.geometric(rng.choice([0.4, 0.1]), size) - 1, least)
        visits[0] += 2
        state, reach = np.arange(size).repeat(visits), rng.choice([1, 3, size])
        after = (state + rng.integers(-reach, reach + 1, len(state))) % size
        after = np.where(
            rng.random(len(state)) < rng.choice([0.02, 0.3]), size + rng.integers(2, size=len(state)), after
        )
        return cls(size, state, after, rng.integers(ACTIONS, size=len(state)), rng.normal(state % 3, 1))

    def counts(self, actions=False, **changes):
        columns = {"reward": self.reward, "terminated": self.after >= self.size, "n_states": self.size + 2}
        columns |= {"action": self.action, "n_actions": ACTIONS} if actions else {}
        return ss.count_transitions(self.state, self.after, **columns | changes)


def evaluated(seed):
    """An estimate for a random log, way of giving rewards and policy, with the policy as a table."""
    rng, log = np.random.default_rng(seed), Log.draw(seed)
    counts, size = log.counts(actions=True), log.size + 2
    rewards = [None, rng.normal(size=size), rng.normal(size=(size, ACTIONS))][rng.integers(3)]
    policy = [None, rng.dirichlet(np.ones(ACTIONS), size), np.eye(ACTIONS)[rng.integers(ACTIONS, size=size)]]
    policy, gamma = policy[rng.integers(3)], rng.choice([0.6, 0.99])
    visits = (counts.counts.sum(axis=1) + counts.ends).reshape(size, ACTIONS)
    return ss.estimate_values(counts, rewards, gamma=gamma, policy=policy, rng=0), gamma, policy, visits


@several
@given(seeds)
def test_the_values_are_those_of_one_valid_chain(seed):
    estimate, gamma, *_ = evaluated(seed)
    P = estimate.transitions.toarray()
    assert P.min() >= 0
    assert P.sum(axis=1).max() <= 1 + 1e-9
    exact = np.linalg.solve(np.eye(len(P)) - gamma * P, estimate.rewards)
    assert_allclose(estimate.values, exact, atol=1e-5 * abs(exact).max())
    state = seed % len(P)
    assert estimate.value_of(state).value == estimate.values[state]


def test_a_large_chain_comes_as_an_operator():
    chain = ss.gallery.torus(50, 2, drift=True, gamma=0.9)
    rewards = np.random.default_rng(0).random(chain.size)
    estimate = ss.estimate_values(chain.sample(4, rng=0), rewards, gamma=0.9, rng=0)
    assert not sp.issparse(estimate.transitions)
    assert_allclose(estimate.transitions @ np.ones(chain.size), 1)
    assert_allclose(rewards + 0.9 * (estimate.transitions @ estimate.values), estimate.values, rtol=1e-6)


@several
@given(seeds)
def test_action_values_agree_with_the_values(seed):
    estimate, _, policy, visits = evaluated(seed)
    policy = (visits + 1e-300) / (visits + 1e-300).sum(axis=1, keepdims=True) if policy is None else policy
    assert_allclose((policy * estimate.action_values).sum(axis=1), estimate.values, atol=1e-9, rtol=1e-9)


@several
@given(seeds)
def test_chances_lie_between_0_and_1(seed):
    log = Log.draw(seed)
    counts = log.counts(actions=True, reward=log.after == log.size)
    estimate = ss.estimate_values(counts, gamma=0.9999, rng=0)
    for chances in (estimate.values, estimate.action_values):
        assert -1e-6 <= chances.min() <= chances.max() <= 1 + 1e-6


@several
@given(seeds, st.sampled_from([2, 7]))
def test_the_columns_of_one_call_add_up(seed, width):
    log = Log.draw(seed)
    rewards = np.random.default_rng(seed).normal(size=(log.size + 2, width))
    values = ss.estimate_values(log.counts(), np.c_[rewards, rewards.sum(axis=1)], gamma=0.95, rng=0).values
    assert_allclose(values[:, :-1].sum(axis=1), values[:, -1], atol=1e-5 * abs(values).max())


@several
@given(seeds)
def test_the_start_of_whole_episodes_keeps_their_mean_return(seed):
    rng = np.random.default_rng(seed)
    episodes = [[0, *rng.zipf(1.6, rng.integers(6)) % 25, "end"] for _ in range(40)]
    rewards = [np.r_[np.ones(len(each) - 2), rng.normal(each[-2])] for each in episodes]
    estimate = ss.estimate_values(ss.count_episodes(episodes, rewards=rewards, terminated=True), gamma=1, rng=0)
    assert estimate.value_of().value == pytest.approx(np.mean([each.sum() for each in rewards]), rel=1e-7)


@several
@given(seeds)
def test_a_busy_state_moves_by_no_more_than_about_its_own_error(seed):
    """It leads to all the others, each seen a few times, so that their shifts would add up in it."""
    rng, size = np.random.default_rng(seed), 60
    counts = np.zeros((size, size))
    counts[0, 1:] = 1000
    counts[1:, 1:] = rng.multinomial(5, rng.dirichlet(np.full(size - 1, 0.3)), size - 1)
    ends, rewards = np.r_[0, rng.integers(1, 3, size - 1)], rng.exponential(size=size) ** 3
    shifted, plain = (ss.estimate_values(counts, rewards, ends=ends, gamma=1, shift=s) for s in ("adaptive", "none"))
    assert abs(shifted.values[0] - plain.values[0]) <= 1.2 * plain.stderr[0]


@pytest.mark.parametrize("samples", [12, 64, 5000])
def test_a_state_that_always_paid_the_same_keeps_it(samples):
    state = np.arange(30).repeat(samples)
    reward = np.where(state == 0, 2.0, np.random.default_rng(0).gamma(1, 300, len(state)))
    counts = ss.count_transitions(state, state, reward=reward, terminated=state >= 0)
    assert ss.estimate_values(counts, gamma=1).values[0] == pytest.approx(2, abs=0.01)


@several
@given(seeds, st.sampled_from(["nothing", "a sink", "a source"]))
def test_nothing_leaks_between_chains_that_cannot_reach_each_other(seed, shared):
    """One chain earns nothing, so any value there is a leak."""
    rng = np.random.default_rng(seed)
    rings = [np.roll(np.eye(n), 1, axis=1) * 30 + rng.poisson(0.3, (n, n)) for n in rng.integers(2, 30, 2)]
    counts, ours = block_diag(*rings, [[50]]), len(rings[0])
    if shared == "a sink":
        counts[[0, ours], -1] = 3
    elif shared == "a source":
        counts[-1, [0, ours]] = 3
    rewards = np.r_[np.zeros(ours), 1000 * rng.random(len(rings[1])), 0]
    assert abs(ss.estimate_values(counts, rewards, gamma=0.99, rng=0).values[:ours]).max() < 1e-9


def test_traps_stay_closed_where_true_ones_are_common():
    """Far more states never move than the stays of the others explain."""
    counts = np.random.default_rng(0).multinomial(4, np.full(400, 1 / 400), 400)
    counts[:80] = 4 * np.eye(80, 400)
    assert_allclose(
        ss.estimate_values(counts, np.arange(400.0), gamma=0.9, rng=0).values[:80], 10 * np.arange(80), atol=1e-4
    )
    counts[1:80] = counts[81:160]
    assert ss.estimate_values(counts, np.arange(1, 401.0), gamma=0.9, rng=0).report.details["opened_states"] == [0]


@several
@given(seeds)
def test_labels_units_and_unused_states_change_nothing(seed):
    log = Log.draw(seed, sizes=(3, 10, 40))
    names = np.random.default_rng(seed).permutation(50 * log.size)[: log.size + 2]
    renamed = {"terminated": log.after >= log.size, "reward": -1e40 * log.reward, "n_states": 50 * log.size}
    before = ss.estimate_values(log.counts(), gamma=0.9)
    after = ss.estimate_values(ss.count_transitions(names[log.state], names[log.after], **renamed), gamma=0.9)
    assert_allclose(after.values[names] / -1e40, before.values, atol=1e-5 * abs(before.values).max())
    assert_allclose(after.stderr[names] / 1e40, before.stderr, rtol=1e-3)


@several
@given(seeds)
def test_only_what_is_declared_has_no_error_bar(seed):
    log = Log.draw(seed, sizes=(3, 10, 40), least=1)
    log = replace(log, after=np.where(log.state == 1, 1, log.after))
    counts = log.counts()
    stderr = ss.estimate_values(counts, np.arange(log.size + 2.0) % 2, gamma=0.9, absorbing=[1], rng=0).stderr
    assert_array_equal(stderr < 1e-12, counts.terminal | (counts.states == 1))


@several
@given(seeds, st.sampled_from(["adaptive", "none"]))
def test_the_greedy_action_was_logged(seed, shift):
    log = Log.draw(seed)
    counts = log.counts(actions=True, reward=-1.0 - log.action % 2)
    logged = (counts.counts.sum(axis=1) + counts.ends).reshape(-1, ACTIONS) > 0
    policy = None
    for _ in range(2):
        policy = ss.estimate_values(counts, gamma=0.9, policy=policy, shift=shift, rng=0).action_values.argmax(axis=1)
        assert logged[np.arange(len(policy)), policy][logged.any(axis=1)].all()


@pytest.mark.parametrize(
    "options", [{"shift": each} for each in ("none", "adaptive", "scalar", "matrix")] + [{"norm": "residual"}], ids=str
)
@pytest.mark.parametrize("size", [60, 170])
def test_small_chances_keep_their_digits(size, options):
    """A gambler's ruin, whose chance of winning falls to 1e-30 at the larger size."""
    counts = sp.diags_array([4e11, 6e11], offsets=[1, -1], shape=(size, size))
    ends, rewards = np.zeros((2, size))
    ends[0], ends[-1], rewards[-1] = 6e11, 4e11, 0.4
    truth = [float((mpmath.mpf(1.5) ** k - 1) / (mpmath.mpf(1.5) ** (size + 1) - 1)) for k in range(1, size + 1)]
    assert_allclose(ss.estimate_values(counts, rewards, ends=ends, gamma=1, rng=0, **options).values, truth, rtol=1e-3)


@pytest.mark.parametrize("options", [{"shift": "matrix"}, {"norm": "residual"}], ids=str)
def test_damping_does_not_bury_small_chances(options):
    line = sp.diags_array([2000, 4000, [4000, *[0] * 23, 2000]], offsets=[1, -1, 0], shape=(25, 25), dtype=float)
    ends, rewards = np.zeros((2, 625))
    ends[0], ends[-1], rewards[-1] = 1e4, 1e7, 1
    estimate = ss.estimate_values(sp.kronsum(line, line), rewards, ends=ends, gamma=1, **options)
    assert estimate.plugin.min() < 1e-13
    assert_allclose(estimate.values, estimate.plugin, rtol=0.05)


@pytest.mark.parametrize("shift", ["adaptive", "none"])
@pytest.mark.parametrize("rewards", [{"a": 0, "won": 10}, {"a": 0, "won": 10, "lost": 0}, [0, 0, 10]])
def test_a_terminal_state_pays_its_reward(rewards, shift):
    counts = ss.count_episodes([["a", "won"]] * 300 + [["a", "lost"]] * 700, terminated=True)
    estimate = ss.estimate_values(counts, rewards, gamma=0.5, shift=shift)
    assert_allclose(estimate.values, [1.5, 0, 10], atol=0.02)
    assert estimate.value_of("a").stderr == pytest.approx(5 * np.sqrt(0.21 / 1000), rel=0.2)


@pytest.mark.parametrize("rewards", [1, [1, 1, 1]])
def test_one_reward_for_all_states_is_a_reward_a_step(rewards):
    counts = ss.count_episodes([["a", "b", "end"]] * 50, terminated=True)
    assert_allclose(ss.estimate_values(counts, rewards, gamma=1).values, [2, 1, 0])


def test_counts_that_forgot_their_endings_cannot_pay_them():
    counts = replace(ss.count_episodes([["a", "won"]], terminated=True), endings=None)
    with pytest.raises(ValueError, match=r"terminal states 'won'.*count the log again"):
        ss.estimate_values(counts, {"a": 0, "won": 1}, gamma=1)
