import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sparseshift import UnsampledWarning, count_episodes, count_transitions, estimate_values, gallery


def summed(P, rewards, gamma, horizon):
    return sum(np.linalg.matrix_power(gamma * P, t) for t in range(horizon)) @ rewards


@pytest.mark.parametrize(("gamma", "horizon"), [(1, 1), (1, 7), (0.9, 30), (0.1, 60), (0, 3)])
def test_the_values_are_those_of_the_plugin_and_of_one_shifted_chain(closed, rng, gamma, horizon):
    rewards = rng.normal(size=(30, 2))
    found = estimate_values(closed, rewards, gamma=gamma, horizon=horizon, rng=0)
    assert_allclose(found.plugin, summed(closed / closed.sum(axis=1, keepdims=True), rewards, gamma, horizon))
    assert_allclose(found.values, summed(found.transitions.toarray(), rewards, gamma, horizon))
    assert found.stderr.shape == (30, 2)


def test_the_chance_of_an_ending_within_the_horizon():
    counts = count_episodes([["good"] * k + ["default"] for k in (1, 3)] * 50, terminated=True)
    found = estimate_values(counts, {"good": 0, "default": 1}, gamma=1, horizon=3, rng=0)
    assert_allclose(found.plugin, [1, 1 - 0.5**3])


def test_an_absorbing_state_keeps_earning():
    found = estimate_values([[1, 1], [0, 0]], [0, 1], gamma=1, horizon=4, absorbing=[1], shift="none")
    assert_allclose(found.values, [0.5 + 0.75 + 0.875, 4])
    assert found.stderr[1] == 0


def test_action_values_look_one_step_less_ahead(with_actions, rng):
    counts, policy, P = with_actions
    rewards = np.r_[rng.normal(size=12), 0, 0]
    found = estimate_values(counts, rewards, gamma=1, horizon=3, policy=policy, shift="none")
    assert_allclose(found.values, summed(P, rewards, 1, 3))
    first = counts.counts[[0]].toarray()[0] / (counts.counts[[0]].sum() + counts.ends[0])
    assert found.action_values[0, 0] == pytest.approx(rewards[0] + first @ summed(P, rewards, 1, 2))


@pytest.mark.parametrize("size", [20, 300])
def test_the_errors_are_about_those_of_repeated_logs(rng, size):
    chain = gallery.random_graph(size, 4)
    found = [
        estimate_values(chain.sample(400, rng), chain.rewards, gamma=1, horizon=25, shift="none") for _ in range(99)
    ]
    spread = np.std([each.values for each in found], axis=0)
    assert 0.9 < np.median(found[0].stderr / spread) < 1.3
    assert found[0].value_of(3).stderr == pytest.approx(found[0].stderr[3], rel=0.3)


@pytest.mark.parametrize("shift", ["none", "adaptive"])
@pytest.mark.parametrize("unit", [1, 1e40])
def test_logged_rewards_bring_their_noise(rng, shift, unit):
    path, rewards = 2 * rng.integers(2, size=2001), unit * rng.normal(1, 3, 2000)
    with pytest.warns(UnsampledWarning) as caught:
        found = estimate_values(
            count_transitions(path[:-1], path[1:], reward=rewards), gamma=1, horizon=50, shift=shift
        )
    assert caught[0].filename == __file__
    assert_allclose(found.values, 50 * rewards.mean(), rtol=0.02)
    assert_allclose(found.stderr[::2], unit * 50 * 3 / np.sqrt(2000), rtol=0.1)


def test_memory_does_not_grow_with_the_horizon(rng):
    chain = gallery.random_graph(2000, 4)
    counts, peaks = chain.sample(16, rng), []
    for horizon in (20, 20, 400):
        tracemalloc.start()
        estimate_values(counts, chain.rewards, gamma=1, horizon=horizon, rng=0).value_of(0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


@pytest.mark.parametrize("horizon", [0, -1, 2.5, True, 10**9])
def test_a_bad_horizon_is_named(closed, horizon):
    with pytest.raises(ValueError, match="horizon= must be a whole number"):
        estimate_values(closed, 1, gamma=1, horizon=horizon)
