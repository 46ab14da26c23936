"""Error bars, against the first-order covariance in dense algebra and against the truth."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sparseshift import count_episodes, count_transitions, estimate_values, gallery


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
