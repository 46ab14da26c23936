"""The default shift on chains: what it must keep, what it must gain, and that probing evaluates the same estimator."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sparseshift import MarkovSystem, ShiftedInverse, count_episodes, count_transitions, estimate_values, gallery, solve

seeds = st.integers(0, 2**32 - 1)
few = settings(max_examples=30)


def random_log(seed, ending=False):
    """Counts with few, uneven samples, in which no state only loops to itself. Some are too large for exact traces."""
    rng = np.random.default_rng(seed)
    size = int(rng.choice([3, 12, 40, 200]))
    state = np.arange(size).repeat(rng.geometric(0.2, size))
    counts = np.zeros((size, size))
    np.add.at(counts, (state, (state + rng.integers(-2, 3, len(state))) % size), 1)
    counts[np.arange(size), (np.arange(size) + 1) % size] += counts.diagonal() == counts.sum(axis=1)
    ends = rng.poisson(0.3, size) if ending else None
    return counts, rng.normal(size=size), {"gamma": rng.choice([0.5, 0.9, 0.99]), "ends": ends, "rng": 0}


def squared_errors(chain, visits, trials, **options):
    """The shifted and the plug-in error, each summed over the same draws."""
    truth = np.linalg.solve(np.eye(chain.size) - chain.gamma * chain.P.toarray(), chain.rewards)
    estimates = [
        estimate_values(chain.sample(visits, rng=trial), chain.rewards, gamma=chain.gamma, rng=trial, **options)
        for trial in range(trials)
    ]
    return np.sum([np.square([each.values - truth, each.plugin - truth]) for each in estimates], axis=(0, 2))


@few
@given(seeds, st.sampled_from([-3.0, 100.0]))
def test_a_constant_added_to_the_rewards_adds_its_value(seed, constant):
    counts, rewards, options = random_log(seed)
    before, after = (estimate_values(counts, rewards + c, **options).values for c in (0, constant))
    assert_allclose(after - constant / (1 - options["gamma"]), before, atol=2e-3 * np.ptp(before))


@few
@given(seeds, st.sampled_from([-1.0, 1e-100, 3.0, 1e100]))
def test_scaling_the_rewards_scales_the_values(seed, factor):
    counts, rewards, options = random_log(seed, ending=True)
    before, after = (estimate_values(counts, rewards * c, **options).values for c in (1, factor))
    assert_allclose(after / factor, before, atol=2e-3 * np.ptp(before))


@few
@given(seeds)
def test_renumbering_changes_nothing_beyond_probe_noise(seed):
    counts, rewards, options = random_log(seed)
    order = np.random.default_rng(seed).permutation(len(rewards))
    before = estimate_values(counts, rewards, **options)
    after = estimate_values(counts[np.ix_(order, order)], rewards[order], **options)
    allowed = 0.25 if before.report.samples else 1e-5
    shift = np.linalg.norm(before.values - before.plugin) + 1e-6 * np.linalg.norm(before.plugin)
    assert np.linalg.norm(after.values - before.values[order]) <= allowed * shift


@few
@given(seeds, st.booleans())
def test_values_stay_in_the_range_that_the_rewards_allow(seed, ending):
    counts, rewards, options = random_log(seed, ending)
    rewards = 1.0 + (rewards > 1)
    values = estimate_values(counts, rewards, **options).values
    assert values.min() >= (1 if ending else 1 / (1 - options["gamma"])) - 1e-6
    assert values.max() <= 2 / (1 - options["gamma"]) + 1e-6


@few
@given(seeds)
def test_the_shift_vanishes_as_counts_grow(seed):
    counts, rewards, options = random_log(seed)
    estimate = estimate_values(1e9 * counts, rewards, **options)
    assert_allclose(estimate.values, estimate.plugin, atol=1e-4 * np.ptp(estimate.plugin))


@pytest.mark.parametrize("size", [2, 30, 3000])
def test_a_deterministic_chain_with_ample_counts_is_solved_exactly(size):
    rng = np.random.default_rng(size)
    after, rewards = rng.integers(size, size=size), rng.normal(size=size)
    truth, state = np.zeros(size), np.arange(size)
    for step in range(400):
        truth, state = truth + 0.9**step * rewards[state], after[state]
    counts = sp.csr_array((np.full(size, 20), (np.arange(size), after)), shape=(size, size))
    assert_allclose(estimate_values(counts, rewards, gamma=0.9).values, truth, atol=1e-6)


@pytest.mark.parametrize("gamma", [0.9, 1])
@pytest.mark.parametrize("length", [1, 20, 500])
def test_one_episode_that_never_revisits_gives_its_returns(length, gamma):
    rewards = np.random.default_rng(0).normal(size=length)
    counts = count_episodes([range(length + 1)], rewards=[rewards], terminated=[True])
    returns = [rewards[k:] @ gamma ** np.arange(length - k) for k in range(length + 1)]
    assert_allclose(estimate_values(counts, gamma=gamma).values, returns, atol=1e-7)


TRAPPED = np.array([[2, 2, 1, 1], [2, 3, 1, 1], [0, 0, 2, 0], [0, 0, 0, 3]])


@pytest.mark.parametrize("norm", ["l2", "residual"])
def test_declared_traps_and_silent_loops_keep_their_values(norm):
    estimate = estimate_values(TRAPPED, [1, -1, 5, 0], gamma=0.9, absorbing=[2], norm=norm)
    assert_allclose(estimate.values[2:], [50, 0], atol=1e-7)
    assert "opened_states" not in estimate.report.details


def test_an_opened_trap_is_named_with_its_remedy():
    state, after = np.nonzero(TRAPPED)
    names = np.array(["home", "shop", "paid", "gone"])
    counts = count_transitions(names[state], names[after], weight=TRAPPED[state, after])
    estimate = estimate_values(counts, {"home": 1, "shop": -1, "paid": 5, "gone": 0}, gamma=0.9)
    assert estimate.report.details["opened_states"] == ["paid"]
    assert "'paid'" in str(estimate.report)
    assert "absorbing= declares a true one" in str(estimate.report)
    assert estimate.value_of("paid").value < 45


@pytest.mark.parametrize("chain", [gallery.torus(18, drift=True), gallery.random_graph(300)], ids=lambda c: c.name)
@pytest.mark.parametrize("solver", ["lu", "krylov"])
def test_probes_agree_with_exact_traces(chain, solver):
    counts = chain.sample(8, rng=0)
    exact = estimate_values(counts, chain.rewards, gamma=chain.gamma, samples=chain.size, solver="lu")
    probed = estimate_values(counts, chain.rewards, gamma=chain.gamma, samples=64, solver=solver, rng=0)
    assert (exact.report.samples, probed.report.samples) == (0, 64)
    assert np.linalg.norm(probed.values - exact.values) < 0.1 * np.linalg.norm(exact.values - exact.plugin)


@pytest.mark.parametrize(
    ("chain", "visits", "most"),
    [
        (gallery.ring(), 4, 0.5),
        (gallery.ring(), 64, 1.0),
        (gallery.torus(16, drift=True), 4, 0.5),
        (gallery.random_graph(100), 4, 0.9),
    ],
)
def test_the_value_error_is_below_the_plug_ins(chain, visits, most):
    shifted, plugin = squared_errors(replace(chain, rewards=chain.rewards + 1), visits, trials=40)
    assert shifted < most * plugin


@pytest.mark.filterwarnings("ignore::sparseshift.UnsampledWarning")
def test_the_gain_survives_on_trajectories_through_100_000_states():
    chain = replace(gallery.torus(47, 3, drift=True), rewards=np.random.default_rng(0).random(47**3))
    log = chain.walk(16 * chain.size, episode_length=200, rng=0)
    counts = count_transitions(log["state"], log["next_state"], n_states=chain.size)
    estimate, truth = estimate_values(counts, chain.rewards, gamma=chain.gamma, rng=0), chain.values()
    shifted, plugin = (np.sum((x - truth)[estimate.visits > 0] ** 2) for x in (estimate.values, estimate.plugin))
    assert shifted < 0.9 * plugin


def test_in_the_residual_norm_it_beats_the_papers_shift():
    chain, errors = gallery.ring(), np.zeros(2)
    A = np.eye(chain.size) - chain.gamma * chain.P.toarray()
    for trial in range(40):
        system = MarkovSystem(chain.sample(16, rng=trial), gamma=chain.gamma)
        solutions = [
            solve(system, chain.rewards, shift=name, norm="residual", rng=0) for name in ("adaptive", "scalar")
        ]
        errors += [np.sum((A @ each.x - chain.rewards) ** 2) for each in solutions]
    assert errors[0] < 0.4 * errors[1]


@pytest.mark.parametrize("norm", ["l2", "residual"])
def test_the_adaptive_inverse_is_linear_with_a_true_adjoint(norm):
    inverse = ShiftedInverse(MarkovSystem(random_log(1)[0], gamma=0.9), norm=norm, rng=0)
    eye = np.eye(inverse.shape[0])
    matrix = inverse @ eye
    assert_allclose(inverse.T @ eye, matrix.T, atol=1e-6)
    assert_allclose(inverse @ eye.sum(axis=1), 10, rtol=1e-6)
    assert_allclose(matrix.sum(axis=1), 10, rtol=1e-6)


def test_steps_that_would_lengthen_every_episode_are_cut():
    """Evening out a strong drift toward the ending moves the values far more than the first order says."""
    chain = gallery.Chain(0.85 * np.eye(40, k=1) + 0.15 * np.eye(40, k=-1), np.ones(40), 1.0)
    for seed in range(30):
        shifted, plain = (
            estimate_values(chain.sample(12, rng=seed), chain.rewards, gamma=1, shift=s) for s in ("adaptive", "none")
        )
        assert np.linalg.norm(shifted.values - plain.values) < 2.4 * np.linalg.norm(plain.stderr)
