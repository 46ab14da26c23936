import numpy as np
import pytest
from numpy.testing import assert_allclose

from sparseshift import count_episodes, estimate_occupancy, gallery


@pytest.mark.parametrize("gamma", [0, 0.9, 1])
def test_the_plugin_is_the_dense_answer(closed, gamma):
    ends = np.arange(30) % 3
    P = closed / (closed.sum(axis=1) + ends)[:, None]
    found = estimate_occupancy(closed, {3: 0.25, 8: 0.75}, gamma=gamma, ends=ends, rng=0)
    assert_allclose(found.plugin, [0.25, 0.75] @ np.linalg.inv(np.eye(30) - gamma * P)[[3, 8]], atol=1e-10)


def test_a_policy_weighs_the_actions(with_actions):
    counts, policy, P = with_actions
    expected = np.linalg.inv(np.eye(12) - P[:12, :12])[0]
    assert_allclose(estimate_occupancy(counts, 0, policy=policy, rng=0).plugin, np.r_[expected, 0, 0])


def test_from_the_logs_starts_it_is_the_mean_visits_with_their_error(rng):
    lengths = rng.geometric(0.3, (500, 2)) * (rng.random((500, 2)) < [0.5, 1])
    found = estimate_occupancy(count_episodes([[0] * a + [1] * b + [2] for a, b in lengths], terminated=True), rng=0)
    assert_allclose(found.values[:2], lengths.mean(axis=0), rtol=1e-3)
    assert_allclose(found.stderr[:2], lengths.std(axis=0) / np.sqrt(500), rtol=0.15)


def test_the_errors_are_those_of_repeated_logs(rng):
    chain = gallery.random_graph(20, 4, gamma=0.9)
    found = [estimate_occupancy(chain.sample(400, rng), 0, gamma=0.9, shift="none") for _ in range(200)]
    assert_allclose(found[0].stderr, np.std([each.values for each in found], axis=0), rtol=0.3, atol=2e-3)
    assert estimate_occupancy(chain.sample(4, rng), 0, gamma=0.9, rng=0).values.sum() == pytest.approx(10)


def test_a_true_trap_has_infinite_visits_and_a_false_one_has_not():
    counts = np.array([[0, 40, 0], [0, 0, 500], [0, 500, 0]])
    found = estimate_occupancy(counts, 0, ends=[60, 0, 0], rng=0)
    assert found.values.tolist() == [1, np.inf, np.inf]
    assert found.report.details["trapped_states"] == [1, 2]
    found = estimate_occupancy(np.minimum(counts, 1), 0, ends=[60, 0, 0], rng=0)
    assert np.isinf(found.plugin[1])
    assert np.isfinite(found.values).all()


def test_a_start_is_needed_where_the_log_has_none(closed):
    with pytest.raises(ValueError, match="name the first state with start="):
        estimate_occupancy(closed, gamma=0.5)


def test_the_errors_allow_for_episodes_that_differ(rng):
    lengths = np.where(rng.random(120) < 0.1, 60, 1)
    found = estimate_occupancy(count_episodes([[0] * k + [1] for k in lengths], terminated=True), rng=0)
    assert found.stderr[0] == pytest.approx(lengths.std() / np.sqrt(120), rel=0.1)
