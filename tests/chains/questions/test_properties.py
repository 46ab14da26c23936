"""What holds for every question, over random logs with traps, gaps and endings."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sparseshift as ss

pytestmark = pytest.mark.filterwarnings("ignore::sparseshift.UnsampledWarning")

SEEDS = 40
QUESTIONS = {
    "absorption": lambda counts, first, last, **options: ss.estimate_absorption(counts, [first, last], **options),
    "hitting": lambda counts, first, last, **options: ss.estimate_hitting_times(counts, last, **options),
    "stationary": lambda counts, first, last, **options: ss.estimate_stationary(counts, first, **options),
    "occupancy": lambda counts, first, last, **options: ss.estimate_occupancy(counts, first, **options),
    "discounted": lambda counts, first, last, **options: ss.estimate_occupancy(counts, first, gamma=0.9, **options),
    "removal": lambda counts, first, last, **options: ss.removal_effects(counts, last, first, **options),
    "horizon": lambda counts, first, last, **options: ss.estimate_values(counts, 1, gamma=1, horizon=9, **options),
}


def random_log(seed):
    """The columns of a log in which state 0 leads to state 1, and a policy for every third one."""
    rng = np.random.default_rng(seed)
    size, steps = rng.integers(3, 25), rng.choice([10, 40, 300])
    state = np.r_[0, rng.choice(size, steps, p=rng.dirichlet(np.ones(size)))]
    after = np.r_[1, (state[1:] + rng.integers(-2, 3, steps) * (rng.random(size) < 0.9)[state[1:]]) % size]
    ended = (rng.random(steps + 1) < rng.choice([0, 0.1])) & (np.arange(steps + 1) > 0)
    action = np.r_[0, 1, rng.integers(2, size=steps - 1)] if seed % 3 == 0 else None
    return state, after, {"terminated": ended, "action": action, "n_states": size}, rng.dirichlet([1, 1], size)


def ask(name, seed, order=None, **options):
    state, after, columns, policy = random_log(seed)
    order = np.arange(len(policy)) if order is None else order
    policy = None if columns["action"] is None else policy[np.argsort(order)]
    counts = ss.count_transitions(order[state], order[after], **columns)
    return QUESTIONS[name](counts, int(order[0]), int(order[1]), policy=policy, rng=0, **options)


@pytest.mark.parametrize("name", QUESTIONS)
def test_answers_are_valid_and_the_plugin_is_the_unshifted_one(name):
    for seed in range(SEEDS):
        found, unshifted = ask(name, seed), ask(name, seed, shift="none")
        assert_allclose(found.plugin, unshifted.values, rtol=1e-6, atol=1e-9, err_msg=str(seed))
        for each in (found, unshifted):
            assert each.values.min() >= 0, seed
            assert each.stderr.min() >= 0, seed
            assert (np.isfinite(each.stderr) == np.isfinite(each.values)).all(), seed
            if name in ("absorption", "stationary"):
                assert_allclose(each.values.sum(axis=-1), 1, err_msg=str(seed))
            if name in ("absorption", "stationary", "removal"):
                low, high = each.interval()
                assert (np.diff([0 * low, low, each.values, high, 1 + 0 * low], axis=0) >= -1e-12).all(), seed
            if name == "stationary":
                rewards = np.arange(len(each.values)) * (each.visits > 0)
                assert np.isfinite(each.mean(rewards)).all(), seed


@pytest.mark.parametrize("name", QUESTIONS)
def test_relabelling_changes_nothing(name):
    for seed in range(SEEDS // 2):
        found = ask(name, seed)
        order = np.random.default_rng(seed).permutation(len(found.states))
        assert_allclose(ask(name, seed, order).values[order], found.values, rtol=1e-4, atol=1e-6, err_msg=str(seed))


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_well_measured_chain_stays_put(name, closed):
    counts = closed * np.where(np.arange(30) % 5 == 4, 1, 10_000)[:, None]
    found = QUESTIONS[name](counts, 0, 17, ends=None if name == "hitting" else counts.sum(axis=1) // 9, rng=0)
    noise = QUESTIONS[name](counts, 0, 17, ends=None if name == "hitting" else counts.sum(axis=1) // 9, shift="none")
    assert (abs(found.values - found.plugin) <= 2 * noise.stderr + 1e-9).all()


@pytest.mark.parametrize("name", ["hitting", "stationary", "discounted"])
def test_positions_help_on_a_grid(name):
    chain, ask = ss.gallery.torus(16, 2), QUESTIONS[name]
    exact, cells = ask(chain.P, 0, 136, shift="none").values, np.indices((16, 16)).reshape(2, -1).T
    errors = np.zeros(2)
    for seed in range(3):
        found = ask(chain.sample(16, seed), 0, 136, positions=cells, rng=0)
        errors += [np.sum((x - exact) ** 2) for x in (found.values, found.plugin)]
        assert np.isfinite(found.stderr).all()
    assert errors[0] < 0.85 * errors[1]


def test_neighbours_lend_nothing_to_impossible_moves():
    counts, cells = ss.gallery.torus(16, 2).sample(4, 0), np.indices((16, 16)).reshape(2, -1).T
    found = ss.estimate_values(counts, cells[:, 0], gamma=0.9, positions=cells, impossible="unseen", rng=0)
    assert not found.transitions.toarray()[counts.counts.toarray() == 0].any()
    assert_allclose(found.transitions.sum(axis=1), 1)
