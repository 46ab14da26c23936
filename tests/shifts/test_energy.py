"""The shifts of symmetric positive definite systems."""

from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import sparseshift as ss
from sparseshift import gallery
from sparseshift.shifts.scalar import objective, stacked
from sparseshift.systems.stacked import STACKED_DRAWS

from .. import oracle

INCIDENCE = np.eye(5, 4) - np.eye(5, 4, -1)
TRUNCATIONS = ["soft", "hard", "rebased-soft", "rebased-hard", "accelerated"]

# A path of five edges, each off by a half, with exact traces; at orders 2, 4, 6, 20 and 120.
PATH_FACTORS = {
    "soft": [0.0833, 0.2786, 0.3322, 0.35656, 0.35656],
    "hard": [0.2500, 0.3224, 0.3457, 0.35656, 0.35656],
    "rebased-soft": [0.0784, 0.2049, 0.2759, 0.35586, 0.35656],
    "rebased-hard": [-0.0147, 0.1781, 0.2664, 0.35583, 0.35656],
    "accelerated": [0.1071, 0.2279, 0.2910, 0.35608, 0.35656],
}


def path(factors):
    """Every way to give each of five edges one of the factors."""
    noise = [INCIDENCE.T * (np.array(each) - 1) @ INCIDENCE for each in product(factors, repeat=5)]
    return ss.DiscreteSystem(INCIDENCE.T @ INCIDENCE, noise)


@pytest.mark.parametrize("estimator", TRUNCATIONS)
def test_each_truncation_on_the_path(estimator):
    system = path([0.5, 1.5])
    found = [ss.shift_factor(system, norm="energy", estimator=estimator, order=k).beta for k in (2, 4, 6, 20, 120)]
    assert found == pytest.approx(PATH_FACTORS[estimator], abs=5.1e-5)
    assert ss.shift_factor(system, norm="energy").beta == pytest.approx(0.35656, abs=5e-6)


@pytest.mark.parametrize("estimator", TRUNCATIONS)
def test_only_a_rebased_series_survives_a_draw_of_over_twice_the_matrix(estimator):
    noise = [np.diag(each) for each in ([2, -0.5], [-0.5, 2], *[[-0.5, -0.5]] * 3)]
    found = ss.shift_factor(ss.DiscreteSystem(np.eye(2), noise), norm="energy", estimator=estimator, order=120)
    converged = found.beta == pytest.approx(oracle.exact_beta(np.eye(2), noise, "energy"), abs=1e-6)
    assert converged == (estimator not in ("soft", "hard"))


@pytest.mark.parametrize("name", ["rhs", "R"])
@pytest.mark.parametrize("estimator", TRUNCATIONS)
def test_truncations_converge_under_any_prior(estimator, name):
    rng = np.random.default_rng(0)
    A, noise = oracle.atoms(5, rng, symmetric=True)
    b, options, keywords = oracle.setting(name, 5, rng)
    found = ss.shift_factor(ss.DiscreteSystem(A, noise), b, norm="energy", estimator=estimator, order=40, **options)
    assert found.beta == pytest.approx(oracle.exact_beta(A, noise, "energy", **keywords), rel=1e-8)


@pytest.mark.parametrize("estimator", TRUNCATIONS)
def test_drawn_edges_give_what_all_the_atoms_give(estimator):
    found = ss.shift_factor(gallery.elliptic_path(5), norm="energy", estimator=estimator, samples=200, rng=0)
    assert abs(found.beta - PATH_FACTORS[estimator][2]) < 4 * found.stderr < 0.08


@pytest.mark.parametrize("noise", [ss.TwoPointNoise(0.5), ss.GammaNoise(0.6), ss.DroppedEdges(0.75)], ids=repr)
@pytest.mark.parametrize("options", [{}, {"estimator": "accelerated", "order": 60, "samples": 12}], ids=str)
def test_the_default_and_the_accelerated_series_suit_any_law(noise, options):
    edges = gallery.elliptic_square(12).edges
    system, rng = ss.LaplacianSystem(edges, noise=noise, diagonal=0.5), np.random.default_rng(0)
    A = system.matrix.toarray()
    inverses = [np.linalg.inv(system.redraw(rng).matrix.toarray()) for _ in range(60)]
    expected = 1 - sum(np.trace(S) for S in inverses) / sum((S * (A @ S)).sum() for S in inverses)
    found = ss.shift_factor(system, norm="energy", rng=0, **options)
    assert abs(found.beta - expected) < 4 * found.stderr + 0.003 < 0.3 * expected


def test_the_default_turns_to_the_accelerated_series_when_a_draw_is_singular():
    found = ss.shift_factor(gallery.elliptic_square(8, noise=ss.DroppedEdges(0.6)), norm="energy", rng=0)
    assert (found.report.estimator, 0 < found.beta < 1) == ("accelerated", True)
    assert "singular" in found.report.notes[0]


@pytest.mark.parametrize("prior", ["rhs", "isotropic"])
def test_the_loose_solves_of_a_large_system_keep_the_factor(monkeypatch, prior):
    system, b = gallery.elliptic_square(64), np.random.default_rng(0).standard_normal(64**2)
    options = {"norm": "energy", "prior": prior, "samples": 8, "rng": 0}
    exact = ss.shift_factor(system, b, solver="cholesky", **options).beta
    monkeypatch.setattr(objective, "_SIZE_FOR_COARSE_SOLVES", 0)
    assert ss.shift_factor(system, b, solver="gmres-amg", **options).beta == pytest.approx(exact, rel=0.05)


@pytest.mark.parametrize("estimator", TRUNCATIONS)
def test_a_truncation_factors_only_the_observed_matrix(estimator):
    system = gallery.elliptic_square(12)
    found = ss.solve(system, np.ones(144), shift="scalar", norm="energy", estimator=estimator, solver="cholesky", rng=0)
    assert (found.report.solver, found.report.setups) == ("cholesky", 1)


def test_the_energy_shift_lowers_the_true_error():
    truth, rng = gallery.elliptic_square(12), np.random.default_rng(0)
    A, errors = truth.matrix.toarray(), []
    for b in rng.standard_normal((12, 144)):
        found = ss.solve(truth.redraw(rng), b, shift="scalar", norm="energy", rng=rng)
        errors.append([e @ A @ e for e in np.array([found.x, found.plugin]) - np.linalg.solve(A, b)])
    shifted, plugin = np.sum(errors, axis=0)
    assert shifted < 0.75 * plugin


def test_noise_that_a_truncation_cannot_take_is_refused_with_a_remedy():
    with pytest.raises(ValueError, match=r'needs bounded noise; "accelerated"'):
        ss.shift_factor(gallery.elliptic_path(5, noise=ss.GammaNoise(0.5)), norm="energy", estimator="rebased-soft")
    with pytest.raises(ss.NotPositiveDefiniteError, match="needs symmetric noise"):
        ss.shift_factor(ss.EntrySystem(sp.csr_array([[2.0, 1], [1, 2]]), 0.1), norm="energy", estimator="soft")
    with pytest.raises(ValueError, match='is for norm="energy"'):
        ss.shift_factor(gallery.elliptic_path(5), estimator="soft")


def test_stacked_draws_act_as_their_matrices_do():
    edges, rng = [(-1, 0), (0, 1), (2, 1), (2, 2), (2, -1), (-1, -1), (0, 1)], np.random.default_rng(0)
    system = ss.LaplacianSystem(edges, rng.random(7), noise=ss.GammaNoise(0.5), diagonal=[0, 1, 2])
    draws, x = system.redraw_stacked(rng), rng.standard_normal((3, 2 * STACKED_DRAWS))
    expected = [draws.draw(j % STACKED_DRAWS).matrix @ column for j, column in enumerate(x.T)]
    assert_allclose(draws @ x, np.transpose(expected))


@pytest.mark.parametrize("most_iterations", [100, 1], ids=["together", "one by one after a stall"])
@pytest.mark.parametrize("norm", ["energy", "l2", "residual"])
def test_stacked_draws_give_the_factor_of_their_dense_inverses(monkeypatch, norm, most_iterations):
    system, B = gallery.elliptic_square(13).redraw(0), np.random.default_rng(0).standard_normal((169, 2))
    draws = system.redraw_stacked(np.random.default_rng(1))
    monkeypatch.setattr(ss.LaplacianSystem, "redraw_stacked", lambda *_: draws)
    monkeypatch.setattr(stacked, "_MOST_ITERATIONS", most_iterations)
    found = ss.shift_factor(system, B, norm=norm, estimator="bootstrap", samples=5, solver="cholesky")

    A, drawn = system.matrix.toarray(), [draws.draw(k).matrix.toarray() for k in range(5)]
    W, x = np.linalg.matrix_power(A, {"l2": 0, "energy": 1, "residual": 2}[norm]), np.linalg.solve(A, B)
    above = below = 0
    for S in drawn:
        y, linear = np.linalg.solve(S, B), np.linalg.solve(A, (A - S) @ x)
        above += (y * (W @ (y - x)) - x * (W @ linear)).sum(axis=0)  # the linear term has mean zero
        below += (y * (W @ y)).sum(axis=0)
    assert found.beta == pytest.approx(above / below, rel=0.02)
