import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from sparseshift import UnsampledWarning, count_episodes, count_transitions, estimate_stationary, gallery

TWO_CLASSES = 100 * np.array([[0, 1, 0, 3], [0, 1, 1, 0], [0, 3, 0, 0], [0, 0, 0, 9]])


def test_the_plugin_is_deeptimes(closed):
    analysis = pytest.importorskip("deeptime.markov.tools.analysis")
    found = estimate_stationary(closed, rng=0)
    assert_allclose(found.plugin, analysis.stationary_distribution(closed / closed.sum(axis=1, keepdims=True)))
    assert found.values.sum() == pytest.approx(1)
    assert found.values.min() > 0


@pytest.mark.parametrize("solver", ["auto", "krylov", "lu"])
def test_a_large_chain_is_in_balance(solver, rng):
    counts = gallery.torus(20, 2, drift=True).sample(16, rng).counts
    shares = estimate_stationary(counts, solver=solver, rng=0).plugin
    assert_allclose(shares @ counts / 16, shares, rtol=1e-5)


def test_a_periodic_chain_has_shares():
    assert_allclose(estimate_stationary([[0, 50, 0], [10, 0, 30], [0, 50, 0]], rng=0).plugin, [1 / 8, 1 / 2, 3 / 8])


@pytest.mark.parametrize("solver", ["auto", "krylov"])
def test_small_shares_keep_their_digits(solver):
    n = 300
    counts = sp.diags_array([np.full(n - 1, 100.0), np.full(n - 1, 120.0)], offsets=[-1, 1]).tolil()
    counts[0, 0], counts[-1, -1] = 100, 120
    expected = 1.2 ** np.arange(n)
    assert_allclose(estimate_stationary(counts, shift="none", solver=solver).values, expected / expected.sum(), 1e-5)


@pytest.mark.parametrize("shift", ["none", "adaptive"])
def test_closed_classes_are_named_or_weighed(shift):
    with pytest.raises(ValueError, match=r"2 closed classes.*1, 2.*start="):
        estimate_stationary(TWO_CLASSES, shift=shift)
    found = estimate_stationary(TWO_CLASSES, start=0, shift=shift, rng=0)
    assert_allclose(found.plugin, [0, 1 / 6, 1 / 12, 3 / 4])
    assert found.values[0] == 0
    assert found.report.details["transient_states"] == [0]
    for error in (found.stderr[3], found.mean([0, 0, 0, 1]).stderr):
        assert error == pytest.approx(np.sqrt(3 / 16 / 400), rel=0.15)


def test_a_false_trap_does_not_take_all_the_time():
    found = estimate_stationary([[20, 20, 1], [20, 20, 0], [0, 0, 1]], rng=0)
    assert found.plugin.tolist() == [0, 0, 1]
    assert found.values[2] < 0.2


def test_a_declared_trap_does():
    found = estimate_stationary([[20, 20, 1], [20, 20, 0], [0, 0, 0]], absorbing=[2], rng=0)
    assert found.values.tolist() == [0, 0, 1]


def test_one_trajectory_may_stop_in_a_new_state():
    with pytest.warns(UnsampledWarning):
        found = estimate_stationary(count_episodes([list("abababcabd")]), rng=0)
    assert found.values.sum() == pytest.approx(1)
    assert found.values.min() > 0
    assert found.stderr.min() > 0


def test_episodes_that_end_begin_again(with_actions):
    found = estimate_stationary(count_episodes([list("aab."), list("ab."), list("b.")] * 20, terminated=True), rng=0)
    assert_allclose(found.plugin, [0, 0.5, 0.5])
    assert found.mean({".": 6, "a": 1, "b": 0}).value == pytest.approx(3.5, rel=0.02)
    counts, policy, P = with_actions
    with pytest.raises(ValueError, match="where the next one begins"):
        estimate_stationary(counts)
    visits = np.linalg.inv(np.eye(12) - P[:12, :12])[0]
    assert_allclose(estimate_stationary(counts, 0, policy=policy, rng=0).plugin[:12], visits / visits.sum())


def test_the_errors_are_those_of_the_closed_form():
    found = estimate_stationary([[900, 100], [300, 700]], shift="none")
    exact = np.sqrt(0.3**2 * 0.09 + 0.1**2 * 0.21) / 0.4**2 / np.sqrt(1000)
    assert_allclose(found.stderr, exact, rtol=0.07)
    assert found.mean([0, 10]).stderr == pytest.approx(10 * exact, rel=0.02)
    assert found.mean(3).value == pytest.approx(3)


def test_the_average_of_logged_rewards_has_their_noise(rng):
    path, rewards = rng.integers(3, size=4001), rng.normal(2, 5, 4000)
    mean = estimate_stationary(count_transitions(path[:-1], path[1:], reward=rewards), rng=0).mean()
    assert mean.value == pytest.approx(rewards.mean(), abs=0.01)
    assert mean.stderr == pytest.approx(5 / np.sqrt(4000), rel=0.1)


def test_the_errors_allow_for_episodes_that_differ(rng):
    leanings = rng.choice([0.3, 0.7], 100)
    found = estimate_stationary(count_episodes((rng.random((100, 200)) < leanings[:, None]).astype(int)), rng=0)
    assert_allclose([found.stderr[1], found.mean([0, 1]).stderr], 0.2 / np.sqrt(100), rtol=0.15)
