"""Error bars, against the first-order covariance in dense algebra and against the truth."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sparseshift import UnsampledWarning, count_episodes, count_transitions, estimate_values, gallery


def first_order_covariance(counts, rewards, gamma):
    visits = counts.sum(axis=1)
    P = counts / visits[:, None]
    G = np.linalg.inv(np.eye(len(P)) - gamma * P)
    x = G @ rewards
    return (G * gamma**2 * (P @ x**2 - (P @ x) ** 2) / visits) @ G.T


@pytest.mark.parametrize(("size", "spread"), [(30, 0.01), (1200, 0.12)])
def test_with_many_samples_they_are_the_first_order_ones(size, spread):
    chain = gallery.random_graph(size, gamma=0.9)
    counts = chain.sample(100_000, rng=0).counts
    estimate = estimate_values(counts, chain.rewards, gamma=0.9, rng=0)
    covariance = first_order_covariance(counts.toarray(), chain.rewards, 0.9)
    assert np.sqrt(np.mean(np.log(estimate.stderr**2 / covariance.diagonal()) ** 2)) / 2 < spread
    start = np.random.default_rng(0).dirichlet(np.ones(size))
    assert estimate.value_of(start).stderr == pytest.approx(np.sqrt(start @ covariance @ start), rel=0.01)
    assert estimate.value_of(3).stderr == pytest.approx(np.sqrt(covariance[3, 3]), rel=0.01)


def test_at_64_samples_the_intervals_cover_as_they_say():
    covered = []
    for chain in (gallery.ring(), gallery.torus(8, drift=True), gallery.random_graph(60, gamma=0.9)):
        truth = np.linalg.solve(np.eye(chain.size) - chain.gamma * chain.P.toarray(), chain.rewards)
        for trial in range(80):
            estimate = estimate_values(chain.sample(64, rng=trial), chain.rewards, gamma=chain.gamma)
            covered.append(np.mean(abs(estimate.values - truth) <= 1.96 * estimate.stderr))
    assert 0.92 < np.mean(covered) < 0.98


def test_the_noise_of_logged_rewards_gives_the_standard_error_of_a_mean():
    rewards = np.random.default_rng(0).normal(3, 2, 400)
    counts = count_transitions([0] * 400, [1] * 400, reward=rewards, terminated=[True] * 400)
    assert_allclose(estimate_values(counts, gamma=0.9).stderr, [rewards.std(ddof=1) / 20, 0], rtol=0.01)


@pytest.mark.filterwarnings("ignore::sparseshift.UnsampledWarning")
@pytest.mark.parametrize("shift", ["adaptive", "scalar", "none"])
@pytest.mark.parametrize("rewards", [[1, 2, 3, 4], [1, 1, 1, 1], None])
def test_one_sample_or_none_never_means_certainty(rewards, shift):
    counts = count_episodes([[0, 1, 2]], rewards=[[1.0, 1.0]], n_states=4)
    estimate = estimate_values(counts, rewards, gamma=0.9, shift=shift, rng=0)
    assert estimate.visits.tolist() == [1, 1, 0, 0]
    assert (estimate.stderr > 0.01).all()
    assert estimate.value_of(3).stderr > 0.01


def test_they_cost_nothing_until_asked_for_and_follow_the_level():
    chain = gallery.ring()
    estimate = estimate_values(chain.sample(64, rng=0), chain.rewards, gamma=chain.gamma)
    assert "stderr" not in vars(estimate)
    value, stderr, low, high = estimate.value_of(2, level=0.99)
    assert_allclose([value, stderr], [estimate.values[2], estimate.stderr[2]], rtol=1e-5)
    assert_allclose([low, high], [value - 2.575829 * stderr, value + 2.575829 * stderr], rtol=1e-5)


@pytest.mark.parametrize("start", [[0.5, 0.2], [1.0], {0: 0.3}, {}, 7, [1.5, -0.5]])
def test_a_bad_start_is_named(start):
    with pytest.raises(ValueError, match="start"):
        estimate_values([[8, 2], [3, 4]], [1, 5], gamma=0.9).value_of(start)


def test_a_rare_loss_that_the_log_missed_is_not_ruled_out():
    P, rewards = np.array([[0.8, 0.2, 0], [0.3, 0.69, 0.01], [0, 0, 1]]), np.array([0, 0, -1.0])
    truth, rng = np.linalg.solve(np.eye(3) - 0.9 * P, rewards)[1], np.random.default_rng(0)
    starts = [
        estimate_values(rng.multinomial(50, P), rewards, gamma=0.9, absorbing=[2]).value_of(1) for _ in range(100)
    ]
    assert np.mean([start.low <= truth <= start.high for start in starts]) >= 0.9


def test_passing_the_logging_policy_gives_nearly_the_interval_of_omitting_it():
    """Each state has many actions that are alike, and the log misses the rarest."""
    rng, size = np.random.default_rng(0), 50
    policy, state = rng.dirichlet(np.full(20, 0.3), size), rng.integers(size, size=5000)
    action = (rng.random((len(state), 1)) > policy.cumsum(axis=1)[state, :-1]).sum(axis=1)
    ended = rng.random(len(state)) < 0.1
    log = {"action": action, "reward": ended * (rng.random(len(state)) < 0.7), "terminated": ended}
    counts = count_transitions(state, rng.integers(size, size=len(state)), **log)
    with pytest.warns(UnsampledWarning, match="never logged"):
        passed = estimate_values(counts, gamma=1, policy=policy, rng=0)
    assert 0.8 < passed.value_of(0).stderr / estimate_values(counts, gamma=1, rng=0).value_of(0).stderr < 1.3


def people(rng, count, differing):
    """Months in work (1) or out of it (0). Where people differ, each has a chance of work of their own."""
    chances = rng.choice([0.15, 0.85], count) if differing else np.full(count, 0.5)
    return count_episodes(np.c_[np.zeros(count, int), rng.random((count, 40)) < chances[:, None]])


def test_intervals_allow_for_episodes_that_differ():
    rng = np.random.default_rng(0)
    truth = estimate_values(people(rng, 50_000, True), [0, 1], gamma=0.95, shift="none").values[0]
    estimates = [estimate_values(people(rng, 40, True), [0, 1], gamma=0.95) for _ in range(100)]
    assert np.mean([each.value_of().low <= truth <= each.value_of().high for each in estimates]) >= 0.9
    assert np.mean([abs(each.values[0] - truth) <= 1.96 * each.stderr[0] for each in estimates]) >= 0.9
    assert np.mean(["the states hide something" in str(each.report) for each in estimates]) > 0.9


def test_a_true_chain_is_not_said_to_hide_anything():
    rng = np.random.default_rng(0)
    reports = [estimate_values(people(rng, 40, False), [0, 1], gamma=0.95).report for _ in range(50)]
    assert sum("episode_spread" in report.details for report in reports) <= 1


@pytest.mark.parametrize(
    "start", [["a", "b", "b", "b"], {"a": 10, "b": 30}, np.array([2, 6, 0]), [0.25, 0.75, 0], None]
)
def test_starts_may_be_lists_counts_or_the_logs_own(start):
    counts = count_episodes([["a", "b", "end"]] + 3 * [["b", "a", "end"]], terminated=True)
    estimate = estimate_values(counts, {"a": 1, "b": 5}, gamma=0.9)
    assert estimate.value_of(start).value == pytest.approx(estimate.values[:2] @ [0.25, 0.75])


def test_a_start_that_the_log_never_saw_is_like_any_unsampled_state():
    log = {"state": [0, 1, 1, 0], "next_state": [1, 0, 1, 0], "reward": [1, 2, 4, 0]}
    with pytest.warns(UnsampledWarning):
        expected = estimate_values(count_transitions(**log, n_states=3), gamma=0.9).value_of(2)
    estimate = estimate_values(count_transitions(**log), gamma=0.9)
    with pytest.warns(UnsampledWarning, match="never names start states 2"):
        assert_allclose(estimate.value_of(2), expected)
    with pytest.raises(ValueError, match="start state"):
        estimate.value_of("1")
    with pytest.raises(ValueError, match="do not say where episodes began"):
        estimate.value_of()
