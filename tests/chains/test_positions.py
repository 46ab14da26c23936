from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

import sparseshift as ss
from sparseshift import gallery
from sparseshift.chains.lattice import read_positions
from sparseshift.chains.priors.positions.lending import with_neighbours
from sparseshift.chains.samples import Samples
from sparseshift.inputs import sparse_matrix

pytestmark = pytest.mark.filterwarnings("ignore::sparseshift.UnsampledWarning")

GAMMA = 0.9


def cells(*shape):
    return np.indices(shape).reshape(len(shape), -1).T


def drifting(shape, mode="clip", allowed=None, sign=1):
    """A walk with a smooth drift. A step off the box, or one that is not `allowed`, stays put."""
    places, size = cells(*shape), np.prod(shape)
    steps = np.vstack([np.eye(len(shape), dtype=int), -np.eye(len(shape), dtype=int)])
    weights = np.exp(sign * 0.6 * np.roll(np.sin(2 * np.pi * places / shape), 1, axis=1) @ steps.T)
    sources = np.arange(size).repeat(len(steps))
    targets = np.ravel_multi_index(tuple((places[:, None] + steps).reshape(-1, len(shape)).T), shape, mode=mode)
    if allowed is not None:
        targets = np.where(allowed(places[sources], places[targets]), targets, sources)
    chances = (weights / weights.sum(axis=1, keepdims=True)).ravel()
    return sp.csr_array((chances, (sources, targets)), shape=(size, size))


def wave(places):
    return np.cos(4 * places / places.max(axis=0)).prod(axis=1) + places[:, 0] / places[:, 0].max()


def sampled(P, visits, seed):
    counts = gallery.Chain(P, np.zeros(P.shape[0]), GAMMA).sample(visits, rng=seed)
    return counts.counts, counts.ends


def error_ratio(P, places, visits=6, seeds=2, positions=None, rewards=None):
    """The squared error over the plug-in's."""
    rewards, errors = wave(places) if rewards is None else rewards, np.zeros(2)
    truth = spsolve(sp.eye_array(len(rewards), format="csc") - GAMMA * P, rewards)
    for seed in range(seeds):
        counts, ends = sampled(P, visits, seed)
        given = places if positions is None else positions
        estimate = ss.estimate_values(counts, rewards, gamma=GAMMA, ends=ends, positions=given, rng=seed)
        errors += [np.sum((x - truth) ** 2) for x in (estimate.values, estimate.plugin)]
    return errors[0] / errors[1]


@pytest.mark.parametrize("shape", [(400,), (40, 40), (14, 14, 14), (4,) * 6], ids=str)
@pytest.mark.parametrize("mode", ["clip", "wrap"])
def test_smooth_worlds_lose_most_of_their_error(shape, mode):
    assert error_ratio(drifting(shape, mode), cells(*shape), seeds=4 if len(shape) == 1 else 1) < 0.5


def test_a_seam_is_found_without_being_declared():
    counts, _ = sampled(drifting((30, 30), "wrap"), 6, 0)
    found, declared = (
        ss.estimate_values(counts, wave(cells(30, 30)), gamma=GAMMA, positions=positions, rng=0).values
        for positions in (cells(30, 30), ss.Grid(0, 1, [30, 30], periodic=True))
    )
    np.testing.assert_array_equal(found, declared)


def test_a_world_with_a_hole():
    def outside(places):
        return np.hypot(*(places - 20).T) > 9

    kept = outside(cells(40, 40))
    P = drifting((40, 40), allowed=lambda _, targets: outside(targets))[kept][:, kept]
    assert error_ratio(P, cells(40, 40)[kept]) < 0.4


@pytest.mark.parametrize("thick", [False, True])
def test_nothing_crosses_a_wall(thick):
    def allowed(sources, targets):
        wall = targets[:, 0] == 15 if thick else (sources[:, 0] < 15) != (targets[:, 0] < 15)
        return ~wall | (targets[:, 1] < 3)

    places, P = cells(30, 30), drifting((30, 30), allowed=allowed)
    estimate = ss.estimate_values(sampled(P, 32, 0)[0], wave(places), gamma=GAMMA, positions=places, rng=0)
    assert estimate.report.details["steps"][0]["positions"] > 0.5
    assert estimate.transitions[14 * 30 + np.arange(3, 30), 15 * 30 + np.arange(3, 30)].mean() < 0.01


def test_categories_borrow_nothing_from_each_other():
    P = sp.block_diag([drifting((30, 30), sign=sign) for sign in (1, -1)], format="csr")
    P = 0.9 * P + 0.1 * sp.csr_array(np.roll(np.eye(1800), 900, axis=1))
    places = cells(2, 30, 30)
    table = pd.DataFrame({"gear": np.where(places[:, 0], "reverse", "forward"), "x": places[:, 1], "y": places[:, 2]})
    ratio = error_ratio(P, places, positions=table)
    assert ratio < 0.4
    assert ratio == error_ratio(P, places, positions=ss.Grid(0, 1, [2, 30, 30], categorical=[True, False, False]))


def test_scattered_positions():
    rng = np.random.default_rng(0)
    points = rng.random((1500, 2))
    steps = points - points[:, None]
    weights = np.exp(-np.square(steps - 0.02 * np.sin(6 * points[:, None, ::-1])).sum(axis=2) / (2 * 0.03**2))
    weights[weights < 1e-3] = 0
    assert error_ratio(sp.csr_array(weights / weights.sum(axis=1, keepdims=True)), points, visits=4) < 0.7


def test_resets_are_kept_but_not_lent():
    P = 0.95 * drifting((30, 30)) + 0.05 * sp.csr_array(np.outer(np.ones(900), np.eye(900)[0]))
    counts, places = sampled(P, 16, 0)[0], cells(30, 30)
    estimate = ss.estimate_values(counts, wave(places), gamma=GAMMA, positions=places, rng=0)
    np.testing.assert_allclose(estimate.transitions.toarray()[100:, 0], counts.toarray()[100:, 0] / 16)


def test_unvisited_states_move_like_their_neighbours():
    P, places = drifting((30, 30)), cells(30, 30)
    visits = np.where(np.random.default_rng(0).random(900) < 0.3, 0, 8)
    estimate = ss.estimate_values(sampled(P, visits, 0)[0], wave(places), gamma=GAMMA, positions=places, rng=0)
    assert abs(estimate.transitions - P)[visits == 0].sum(axis=1).mean() < 0.25


def test_a_world_without_noise_keeps_its_values_and_fills_its_gaps():
    counts = sp.csr_array(sp.diags_array([5.0 * (np.arange(99) != 40)], offsets=[1]))
    estimate = ss.estimate_values(counts, 1.0, gamma=GAMMA, ends=5 * np.eye(100)[99], positions=True, rng=0)
    np.testing.assert_allclose(estimate.values, (1 - GAMMA ** np.arange(100, 0, -1)) / (1 - GAMMA), rtol=0.01)


def test_rows_that_truly_differ_keep_their_own_counts():
    P, places = drifting((30, 30)).tolil(), cells(30, 30)
    P[465] = np.eye(900)[466]
    counts = sampled(P.tocsr(), np.where(np.arange(900) == 465, 200, 6), 0)[0]
    assert ss.estimate_values(counts, wave(places), gamma=GAMMA, positions=places, rng=0).transitions[465, 466] > 0.999


def test_an_arrow_for_each_state_is_left_alone():
    places = cells(30, 30)
    arrows = sampled(drifting((30, 30)), 1, 0)[0]
    visits = np.random.default_rng(0).integers(1, 9, 900)[:, None]
    estimate = ss.estimate_values(arrows * visits, wave(places), gamma=GAMMA, positions=places, rng=0)
    without = ss.estimate_values(arrows * visits, wave(places), gamma=GAMMA, rng=0)
    np.testing.assert_array_equal(estimate.values, without.values)


@pytest.mark.parametrize("shape", [(12,), (400,), (5, 5), (30, 30)], ids=str)
def test_shuffled_positions_change_nothing(shape):
    counts, places = sampled(drifting(shape), 6, 0)[0], cells(*shape)
    shuffled = np.random.default_rng(0).permutation(places)
    given = ss.estimate_values(counts, wave(places), gamma=GAMMA, positions=shuffled, rng=0)
    np.testing.assert_array_equal(given.values, ss.estimate_values(counts, wave(places), gamma=GAMMA, rng=0).values)
    assert "set aside" in repr(given)


def test_the_values_are_those_of_one_valid_chain_and_columns_add_up():
    places, rng = cells(20, 20), np.random.default_rng(0)
    counts, ends = sampled(0.9 * drifting((20, 20)), rng.choice([0, 6, 9, 40], 400), 0)
    rewards = np.column_stack([wave(places), places[:, 1], wave(places) + places[:, 1]])
    for gamma in (GAMMA, 1):
        estimate = ss.estimate_values(counts, rewards, gamma=gamma, ends=ends, positions=places, rng=0, rtol=1e-12)
        P = estimate.transitions.toarray()
        assert "bandwidth" in estimate.report.details
        assert P.min() >= 0
        assert P.sum(axis=1).max() <= 1 + 1e-12
        np.testing.assert_allclose(estimate.values, np.linalg.solve(np.eye(400) - gamma * P, rewards), atol=1e-7)
        np.testing.assert_allclose(estimate.values[:, :2].sum(axis=1), estimate.values[:, 2], atol=1e-7)
        assert (estimate.stderr > 0).all()


def test_labels_units_and_the_spelling_of_positions_change_nothing():
    places, order = cells(20, 20), np.random.default_rng(0).permutation(400)
    counts, rewards = sampled(drifting((20, 20)), 6, 0)[0], wave(places)
    base = ss.estimate_values(counts, rewards, gamma=GAMMA, positions=places, rng=0).values
    moved = (0.1 * places[order] - 3).astype(np.float32)
    other = ss.estimate_values(counts[order][:, order], 1e6 * rewards[order], gamma=GAMMA, positions=moved, rng=0)
    np.testing.assert_allclose(other.values / 1e6, base[order], atol=2e-3)
    steps = counts.tocoo()
    labelled = ss.count_transitions(places[steps.row], places[steps.col], weight=steps.data)
    np.testing.assert_allclose(ss.estimate_values(labelled, rewards, gamma=GAMMA, positions=True, rng=0).values, base)


def test_nothing_leaks_between_rooms():
    places = cells(20, 20)
    P = drifting((20, 20), allowed=lambda sources, targets: (sources[:, 0] < 10) == (targets[:, 0] < 10))
    counts = sampled(P, np.where(np.arange(400) % 7, 12, 0), 0)[0]
    estimate = ss.estimate_values(counts, wave(places) * (places[:, 0] < 10), gamma=GAMMA, positions=places, rng=0)
    assert "bandwidth" in estimate.report.details
    assert abs(estimate.values[200:]).max() < 1e-7


def test_a_chance_of_winning_stays_a_chance():
    state, borrowed = np.arange(1, 40).repeat(8), 0
    for seed in range(5):
        after = state + np.where(np.random.default_rng(seed).random(len(state)) < 0.6, 1, -1)
        counts = ss.count_transitions(state, after, reward=after == 40, terminated=after % 40 == 0)
        estimate = ss.estimate_values(counts, gamma=1, positions=True, rng=0)
        assert -1e-9 <= estimate.values.min() <= estimate.values.max() <= 1 + 1e-7
        borrowed += "bandwidth" in estimate.report.details
    assert borrowed >= 3


def test_each_action_borrows_from_itself_with_its_rewards():
    """Entering the last column pays 1, and each action is logged twice a state."""
    places, chains = cells(24, 24), [drifting((24, 24), sign=sign) for sign in (2, -2)]
    steps = [sampled(P, 2, seed)[0].tocoo() for seed, P in enumerate(chains)]
    state, after, weight = (np.concatenate([getattr(each, name) for each in steps]) for name in ("row", "col", "data"))
    action, paid = np.repeat([0, 1], [each.nnz for each in steps]), 1.0 * (places[:, 1] > 11)
    counts = ss.count_transitions(state, after, action=action, reward=paid[after], weight=weight)
    truth = spsolve(sp.eye_array(576, format="csc") - GAMMA * chains[1], chains[1] @ paid)
    estimate = ss.estimate_values(counts, gamma=GAMMA, policy=np.tile([0, 1], (576, 1)), positions=places, rng=0)
    assert np.sum((estimate.values - truth) ** 2) < 0.3 * np.sum((estimate.plugin - truth) ** 2)
    np.testing.assert_allclose(estimate.action_values[:, 1], estimate.values)


def test_error_bars_shrink_with_the_error():
    P, places, found = drifting((30, 30)), cells(30, 30), []
    truth = spsolve(sp.eye_array(900, format="csc") - GAMMA * P, wave(places))
    for seed in range(12):
        estimate = ss.estimate_values(sampled(P, 8, seed)[0], wave(places), gamma=GAMMA, positions=places, rng=seed)
        start = estimate.value_of(75 * seed)
        found.append([estimate.values - truth, estimate.stderr, estimate.plugin - truth])
        assert start.stderr == pytest.approx(estimate.stderr[75 * seed], rel=0.35)
    errors, stderr, plugin = np.transpose(found, (1, 0, 2))
    assert 0.9 < np.mean(abs(errors) < 1.96 * stderr) < 0.99
    assert np.mean(stderr**2) < 0.5 * np.mean(plugin**2)


@pytest.mark.parametrize(
    ("positions", "message"),
    [
        (np.zeros((3, 2)), r"shape \(4, d\)"),
        ([[0, 0], [0, 1], [1, np.nan], [1, 1]], "column 1 of positions must be finite, but is NaN at state 2"),
        (["a", "b", "c", "d"], "no axis of numbers"),
        (ss.Grid(0, 1, 3), "0 to 2, not 3"),
        (np.zeros((4, 40)), "the limit is 12"),
    ],
)
def test_bad_positions_are_named(positions, message):
    with pytest.raises(ValueError, match=message):
        ss.estimate_values(np.full((4, 4), 3), 1.0, gamma=GAMMA, positions=positions)


def test_labels_that_are_no_positions_are_named():
    counts = ss.count_transitions(["home", "work"] * 3, ["work", "home"] * 3)
    with pytest.raises(ValueError, match=r"positions=True needs labels.*'home'"):
        ss.estimate_values(counts, 1.0, gamma=GAMMA, positions=True)


def test_a_log_without_a_policy_borrows_by_action():
    chains, visits = [drifting((24, 24), sign=sign) for sign in (2, -2)], np.random.default_rng(0).integers(0, 5, 576)
    order = np.arange(1152).reshape(2, -1).T.ravel()
    counts = sp.vstack([sampled(P, np.roll(visits, k), k)[0] for k, P in enumerate(chains)], format="csr")[order]
    samples = Samples.of(sparse_matrix(counts, "counts", square=False), np.zeros(1152))
    assert with_neighbours(samples, GAMMA, np.ones(1152)) is samples
    placed = replace(samples, lattice=read_positions(cells(24, 24), np.arange(576)))
    richer = with_neighbours(placed, GAMMA, wave(cells(24, 24)).repeat(2))
    assert np.mean(richer.totals > 2 * samples.totals) > 0.9
    truth = sp.vstack(chains, format="csr")[order]
    before, after = (abs(sp.diags_array(each.inverse_totals) @ each.counts - truth).sum() for each in (samples, richer))
    assert after < 0.5 * before
