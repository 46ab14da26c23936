import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from sparseshift import UnsampledWarning, count_episodes, count_transitions, estimate_absorption


def dense_chances(P, targets):
    P = P.copy()
    P[targets] = 0
    return np.linalg.inv(np.eye(len(P)) - P)[:, targets]


def test_the_plugin_is_the_dense_answer(closed):
    found = estimate_absorption(closed, [7, 2, 20], rng=0)
    assert found.targets.tolist() == [7, 2, 20]
    assert_allclose(found.plugin, dense_chances(closed / closed.sum(axis=1, keepdims=True), [7, 2, 20]), atol=1e-10)
    assert_allclose(found.values.sum(axis=1), 1)
    assert not found.stderr[[7, 2, 20]].any()
    assert found.stderr[3].all()


def test_the_plugin_is_deeptimes_committor(closed):
    analysis = pytest.importorskip("deeptime.markov.tools.analysis")
    found = estimate_absorption(closed, {"A": [0, 1], "B": [15, 16]}, shift="none")
    expected = analysis.committor(closed / closed.sum(axis=1, keepdims=True), [0, 1], [15, 16])
    assert_allclose(found.values[:, 1], expected, atol=1e-10)


def test_a_policy_weighs_the_actions(with_actions):
    counts, policy, P = with_actions
    assert_allclose(estimate_absorption(counts, policy=policy, rng=0).plugin, dense_chances(P, [12, 13]), atol=1e-10)


def test_final_states_are_the_targets_and_the_start_keeps_the_logs_shares():
    paths = [["a", "b", "won"]] * 30 + [["a", "lost"]] * 50 + [["b", "a", "b", "lost"]] * 20
    found = estimate_absorption(count_episodes(paths, terminated=True), rng=0)
    assert found.targets.tolist() == ["lost", "won"]
    start = found.value_of()
    assert_allclose(start.value, [0.7, 0.3], atol=2e-3)
    assert start.stderr == pytest.approx(np.sqrt(0.21 / 100), rel=0.2)
    assert found.to_frame().loc[("won", "won"), "value"] == 1


def test_other_endings_and_true_traps_are_never():
    counts, ends = [[0, 100, 200], [0, 0, 0], [0, 0, 500]], [100, 0, 0]
    found = estimate_absorption(counts, 1, ends=ends, rng=0)
    assert found.targets.tolist() == [1, "never"]
    assert_allclose(found.plugin, [[0.25, 0.75], [1, 0], [0, 1]])
    assert found.report.details["trapped_states"] == [2]
    apart = estimate_absorption(counts, ends=ends, absorbing=[1], rng=0)
    assert apart.targets.tolist() == [1, "never", "ended"]
    assert_allclose(apart.plugin[0], [0.25, 0.5, 0.25])


def test_a_false_trap_is_opened():
    counts = [[5, 0, 0, 0], [20, 10, 20, 2], [0, 0, 5, 0], [0, 0, 0, 1]]
    found = estimate_absorption(counts, [0, 2], rng=0)
    assert found.plugin[3].tolist() == [0, 0, 1]
    assert_allclose(found.values[3], [0.5, 0.5, 0], atol=0.02)
    assert found.report.details["opened_states"] == [3]


def test_a_lone_target_leaves_the_other_end_of_a_matrix_absorbing():
    found = estimate_absorption([[1, 0, 0], [30, 0, 10], [0, 0, 1]], 2, rng=0)
    assert_allclose(found.values[1], [0.25, 0.75], atol=0.05)


@pytest.mark.parametrize("shift", ["none", "adaptive"])
@pytest.mark.parametrize("order", [1, -1])
def test_rare_events_keep_their_digits(shift, order):
    n, ratio = 300, 1.2
    counts = sp.diags_array([np.full(n - 1, 1.2e12), np.full(n - 1, 1e12)], offsets=[-1, 1]).tocsr()
    found = estimate_absorption(counts, [0, n - 1][::order], shift=shift, solver="krylov", rng=0)
    expected = (ratio ** np.arange(n) - 1) / (ratio ** (n - 1) - 1)
    assert_allclose(found.plugin[:, ::order][:, 1], expected, rtol=1e-5)
    assert (found.values[1:-1] > 0).all()


def test_intervals_stay_within_zero_and_one():
    found = estimate_absorption([[1, 0, 0], [9, 0, 1], [0, 0, 1]], rng=0)
    low, high = found.interval()
    assert low.min() == 0
    assert high.max() == 1
    assert low[1, 1] == 0 < high[1, 1]
    assert found.value_of(1).high.max() == 1


def test_unused_numbers_change_nothing():
    state, after = np.array([1, 1, 1, 2, 2] * 9), np.array([2, 0, 0, 1, 3] * 9)
    near = estimate_absorption(count_transitions(state, after, terminated=after % 3 == 0), rng=0)
    with pytest.warns(UnsampledWarning) as caught:
        far = estimate_absorption(count_transitions(2 * state, 2 * after, terminated=after % 3 == 0), rng=0)
    assert caught[0].filename == __file__
    assert_allclose(far.values[::2], near.values)
    assert_allclose(far.stderr[::2], near.stderr)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "no episode of this log ends"),
        ({"targets": []}, "targets is empty"),
        ({"targets": [99]}, "unknown target 99"),
        ({"targets": {"a": [1], "b": [1, 2]}}, "names states 1 twice"),
        ({"targets": 1, "shift": "scalar"}, "gives no valid chain"),
        ({"targets": 1, "norm": "residual"}, "norm= has no meaning"),
    ],
)
def test_bad_arguments_are_named(closed, arguments, message):
    with pytest.raises(ValueError, match=message):
        estimate_absorption(closed, **arguments)
