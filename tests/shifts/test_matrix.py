import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import sparseshift as ss
from sparseshift import gallery

from .. import oracle


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("solver", ["auto", "krylov", "gmres-amg"])
@pytest.mark.parametrize("kind", oracle.CASES)
def test_it_minimises_the_expected_residual_on_one_set_up(rng, kind, solver):
    case, b = oracle.CASES[kind](12, rng), rng.standard_normal((12, 3)) * [1, 0, 1e-120]
    found = ss.solve(case.system, b, shift="matrix", solver=solver, rtol=1e-11)
    assert_allclose(found.x, oracle.matrix_shift(case) @ b, rtol=1e-7)
    assert found.report.setups == 1


def test_a_stiff_chain_meets_the_tolerance(rng):
    chain = gallery.torus(20, drift=True, gamma=0.9999)
    counts = chain.sample(4, rng).counts
    P, weight = counts.toarray() / 4, chain.gamma**2 / 4
    A, L = np.eye(400) - chain.gamma * P, weight * (np.diag(P.sum(axis=0)) - P.T @ P)
    values, vectors = np.linalg.eigh(L)
    tall = np.r_[A, (vectors * np.sqrt(values * (values > 1e-12))).T]
    expected = np.linalg.lstsq(tall, np.r_[chain.rewards, np.zeros(400)])[0]
    found = ss.estimate_values(counts, chain.rewards, gamma=chain.gamma, shift="matrix", solver="krylov")
    assert np.linalg.norm(found.values - expected) < 1e-5 * np.linalg.norm(expected)


def test_constant_values_carry_no_noise_and_are_left_alone(rng):
    counts = gallery.torus(15).sample(3, rng)
    assert_allclose(ss.estimate_values(counts, np.ones(225), gamma=0.99, shift="matrix").values, 100, rtol=1e-7)


def test_each_entry_of_a_diagonal_matrix_shrinks_by_its_own_noise():
    diagonal, std = np.linspace(1, 3, 500), np.linspace(1, 0, 500)
    found = ss.solve(ss.EntrySystem(sp.diags_array(diagonal), sp.diags_array(std)), np.ones(500), shift="matrix")
    assert_allclose(found.x, diagonal / (diagonal**2 + std**2), rtol=1e-6)


def test_logged_rewards_add_their_own_noise(rng):
    state, next_state = np.arange(60) % 3, rng.integers(3, size=60)
    reward, eye = next_state + rng.standard_normal(60), np.eye(3)
    rows = np.c_[eye[state] - 0.9 * eye[next_state], reward]
    means = np.array([rows[state == v].mean(axis=0) for v in range(3)])
    tall = np.r_[means, (rows - means[state]) / 20]
    found = ss.estimate_values(ss.count_transitions(state, next_state, reward=reward), gamma=0.9, shift="matrix")
    assert_allclose(found.values, np.linalg.lstsq(tall[:, :3], tall[:, 3])[0], rtol=1e-7)


@pytest.mark.parametrize(
    "system",
    [ss.ParametricSystem(np.ones(1), np.diag, lambda w, rng: w), ss.DiscreteSystem([[1.0]], [[[0.5]]])],
    ids=repr,
)
def test_noise_without_moments_is_refused_with_a_remedy(system):
    with pytest.raises(ValueError, match=r'shift="matrix" needs zero-mean noise .* use shift="scalar"'):
        ss.solve(system, [1.0], shift="matrix")
    with pytest.raises(ValueError, match='estimator="analytic" needs zero-mean noise'):
        ss.shift_factor(system, estimator="analytic")


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_entries_too_far_from_one_to_square_are_refused(scale):
    with pytest.raises(ValueError, match="rescale"):
        ss.solve(ss.EntrySystem(scale * np.eye(2), 0.1 * scale), np.ones(2), shift="matrix")
