import numpy as np
import pytest
from numpy.testing import assert_allclose

from sparseshift import count_episodes, estimate_hitting_times


def test_the_plugin_is_deeptimes_passage_time(closed):
    analysis = pytest.importorskip("deeptime.markov.tools.analysis")
    found = estimate_hitting_times(closed, [4, 9], rng=0)
    assert_allclose(found.plugin, analysis.mfpt(closed / closed.sum(axis=1, keepdims=True), [4, 9]), atol=1e-9)
    assert not found.values[[4, 9]].any()
    assert not found.stderr[[4, 9]].any()
    assert not len(found.never)


def test_a_policy_weighs_the_actions(with_actions):
    counts, policy, P = with_actions
    expected = np.linalg.solve(np.eye(12) - P[:12, :12], np.ones(12))
    for targets in (None, [12, 13]):
        assert_allclose(estimate_hitting_times(counts, targets, policy=policy, rng=0).plugin, np.r_[expected, 0, 0])


def test_the_time_from_the_start_is_the_mean_length_of_an_episode(rng):
    lengths = rng.geometric(0.2, 400)
    found = estimate_hitting_times(count_episodes([["on"] * k + ["off"] for k in lengths], terminated=True), rng=0)
    start = found.value_of()
    assert start.value == pytest.approx(lengths.mean())
    assert start.stderr == pytest.approx(lengths.std() / 20, rel=0.15)


def test_a_matrix_ends_in_the_states_that_only_loop():
    assert_allclose(estimate_hitting_times([[30, 10], [0, 1]], rng=0).plugin, [4, 0])


@pytest.mark.parametrize("shift", ["none", "adaptive"])
def test_states_that_may_never_get_there_are_named(shift):
    counts = [[0, 50, 0, 50], [0, 50, 50, 0], [0, 0, 0, 0], [0, 0, 0, 900]]
    found = estimate_hitting_times(counts, 2, shift=shift, rng=0)
    assert found.never.tolist() == found.report.details["never"] == [0, 3]
    assert_allclose(found.values, [np.inf, 2, 0, np.inf])
    assert found.value_of(0)[:3] == (np.inf, np.inf, 0)
    assert np.isfinite(found.value_of(1)).all()
    assert not found.to_frame().isna().any(axis=None)


def test_an_ending_elsewhere_never_gets_there():
    found = estimate_hitting_times(count_episodes([["a", "won"], ["a", "lost"]], terminated=True), "won", rng=0)
    assert found.never.tolist() == ["a", "lost"]
    assert "end elsewhere" in str(found.report)


def test_a_false_trap_has_a_finite_time():
    found = estimate_hitting_times([[10, 10, 1], [0, 0, 0], [0, 0, 2]], 1, rng=0)
    assert np.isinf(found.plugin[[0, 2]]).all()
    assert not len(found.never)
    assert 2 < found.values[0] < found.values[2] < 20
    assert found.stderr[2] > 1


def test_the_wait_for_a_rare_event_is_found_as_far_as_rounding_allows():
    counts = 1e9 * (2.9 * np.eye(24, k=-1) + np.eye(24, k=1))
    counts[0, 0] = 2.9e9
    found = estimate_hitting_times(counts, 23, rng=0)
    assert found.plugin[0] == pytest.approx(3.9 / 1.9 * (2.9 ** np.arange(1, 24) - 1).sum(), rel=1e-3)
    assert "rounding" in str(found.report)
    assert np.isfinite(found.stderr).all()
