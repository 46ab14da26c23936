"""The scalar shift against its definition, where expectations are exact."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import sparseshift as ss

from .. import oracle

EVERY_OBJECTIVE = pytest.mark.parametrize(("norm", "name"), oracle.objectives())
CASES_AND_OBJECTIVES = [(kind, *pair) for kind in oracle.CASES for pair in oracle.objectives(kind in oracle.DEFINITE)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@EVERY_OBJECTIVE
@pytest.mark.parametrize("bias", [0, 0.1])
def test_the_bootstrap_over_atoms_is_the_optimal_factor(rng, norm, name, bias):
    A, noise = oracle.atoms(5, rng, symmetric=norm == "energy")
    noise = [Z - bias * np.eye(5) for Z in noise]
    b, options, keywords = oracle.setting(name, 5, rng)
    beta = oracle.exact_beta(A, noise, norm, **keywords)
    found = ss.solve(ss.DiscreteSystem(A, noise), b, shift="scalar", norm=norm, **options)
    assert found.beta == pytest.approx(beta, rel=1e-9)
    assert (found.beta_stderr, found.report.samples, found.report.estimator) == (0, 0, "bootstrap")
    assert_allclose(found.x, oracle.scalar_shift(A, beta, R=keywords.get("R"), B=keywords.get("B")) @ b, rtol=1e-9)


@pytest.mark.parametrize("name", oracle.SETTINGS[:3])
def test_no_other_factor_has_a_smaller_error(rng, name):
    A, noise = oracle.atoms(4, rng)
    b, options, keywords = oracle.setting(name, 4, rng)
    R = keywords.get("R")
    sides = b[:, None] if name == "rhs" else np.eye(4) if R is None else np.linalg.cholesky(R)

    def error(beta):
        return sum((((oracle.scalar_shift(A + Z, beta, R=R) - np.linalg.inv(A)) @ sides) ** 2).sum() for Z in noise)

    beta = ss.shift_factor(ss.DiscreteSystem(A, noise), b, **options).beta
    assert error(beta) < min(error(beta - 1e-5), error(beta + 1e-5))


@EVERY_OBJECTIVE
@pytest.mark.parametrize(("order", "bias"), [(2, 0), (2, 0.1), (3, 0), (4, 0.1), (7, 0)])
def test_taylor_series_of_any_order(rng, norm, name, order, bias):
    A, noise = oracle.atoms(5, rng, symmetric=norm == "energy")
    noise = [Z - bias * np.eye(5) for Z in noise]
    b, options, keywords = oracle.setting(name, 5, rng)
    found = ss.shift_factor(ss.DiscreteSystem(A, noise), b, norm=norm, estimator="taylor", order=order, **options)
    assert found.beta == pytest.approx(oracle.series_beta(A, noise, norm, order=order, **keywords), rel=1e-9)


def test_a_long_series_reaches_the_bootstrap(rng):
    A, noise = oracle.atoms(5, rng)
    found = ss.shift_factor(ss.DiscreteSystem(A, noise), estimator="taylor", order=40)
    assert found.beta == pytest.approx(oracle.exact_beta(A, noise), rel=1e-9)


@pytest.mark.parametrize(("estimator", "above", "below"), [("taylor", 1, 2), ("taylor-published", 2, 4)])
def test_equation_68_as_mended_and_as_printed(rng, estimator, above, below):
    A, noise = oracle.atoms(5, rng)
    relative = [Z @ np.linalg.inv(A) for Z in noise]
    square, twice = np.mean([(np.trace(Y.T @ Y), np.trace(Y @ Y)) for Y in relative], axis=0)
    found = ss.shift_factor(ss.DiscreteSystem(A, noise), norm="residual", estimator=estimator)
    assert 1 - found.beta == pytest.approx((5 + above * twice) / (5 + square + below * twice), rel=1e-12)


@pytest.mark.parametrize(("kind", "norm", "name"), CASES_AND_OBJECTIVES)
def test_the_analytic_factor_is_the_second_order_series(rng, kind, norm, name):
    case = oracle.CASES[kind](6, rng)
    b, options, keywords = oracle.setting(name, 6, rng)
    found = ss.shift_factor(case.system, b, norm=norm, estimator="analytic", **options)
    assert found.beta == pytest.approx(oracle.second_order_beta(case, norm, **keywords), rel=1e-9)
    assert (found.stderr, found.samples) == (0, 0)


@pytest.mark.parametrize("estimator", ["analytic", "taylor", "bootstrap"])
@pytest.mark.parametrize("norm", ["l2", "residual"])
def test_each_column_gets_the_factor_that_it_would_get_alone(rng, estimator, norm):
    system, b = oracle.markov(8, rng).system, rng.standard_normal((8, 3)) * [1, 0, 1e100]
    options = {"shift": "scalar", "norm": norm, "estimator": estimator, "samples": 8, "rng": 0}
    together = ss.solve(system, b, **options)
    for k, column in enumerate(b.T):
        alone = ss.solve(system, column, **options)
        assert together.beta[k] == pytest.approx(alone.beta, rel=1e-9)
        assert_allclose(together.x[:, k], alone.x, rtol=1e-9)
    assert together.beta[1] == 0


def test_solve_clips_a_negative_factor_and_shift_factor_does_not():
    system = ss.DiscreteSystem([[1.0]], [[[1.0]]])  # every draw is 2, so its solution should be doubled
    assert ss.shift_factor(system).beta == pytest.approx(-1)
    found = ss.solve(system, [3.0], shift="scalar")
    assert (found.beta, found.x) == (0, pytest.approx([3]))
    assert "negative" in found.report.notes[0]


@EVERY_OBJECTIVE
@pytest.mark.parametrize("estimator", ["auto", "analytic", "taylor", "taylor-published", "bootstrap"])
def test_without_noise_nothing_is_shifted_under_any_prior(rng, norm, name, estimator):
    A = oracle.definite(4, rng)
    b, options, _ = oracle.setting(name, 4, rng)
    system = ss.EntrySystem(A, 0.0)
    assert ss.shift_factor(system, b, norm=norm, estimator=estimator, rng=0, **options).beta == pytest.approx(
        0, abs=1e-14
    )


def test_the_scale_of_the_prior_does_not_change_the_solution(rng):
    system, b, R = oracle.entry(6, rng).system, np.ones(6), oracle.definite(6, rng)
    solutions = [ss.solve(system, b, shift="scalar", prior=prior).x for prior in (R, 1e-9 * R, sp.csr_array(50 * R))]
    assert_allclose(solutions[1:], [solutions[0]] * 2, rtol=1e-10)
    plain = ss.solve(system, b, shift="scalar", prior="isotropic").x
    assert_allclose(ss.solve(system, b, shift="scalar", prior=np.eye(6) / 2).x, plain, rtol=1e-10)


INDEFINITE, SINGULAR, SKEW = np.diag([1.0, -1.0]), np.ones((2, 2)), np.array([[2.0, 1.0], [0.0, 2.0]])


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize(
    ("bad", "cause"), [(INDEFINITE, "indefinite"), (SINGULAR, "singular"), (SKEW, "not symmetric")]
)
def test_what_must_be_definite_and_is_not_is_named(form, bad, cause):
    good = ss.EntrySystem(np.eye(2), 0.1)
    with pytest.raises(ss.NotPositiveDefiniteError, match=rf"prior \(R\) .*{cause}"):
        ss.shift_factor(good, prior=form(bad))
    with pytest.raises(ss.NotPositiveDefiniteError, match=f"weight .*{cause}"):
        ss.shift_factor(good, weight=form(bad))
    with pytest.raises(ss.NotPositiveDefiniteError, match=f'norm="energy".*{cause}'):
        ss.shift_factor(ss.EntrySystem(form(bad), 0.1), norm="energy")


@pytest.mark.parametrize("shift", ["scalar", "matrix"])
@pytest.mark.parametrize("size", [2, 300])
def test_a_singular_matrix_is_named(shift, size):
    matrix = sp.block_diag([SINGULAR, sp.eye_array(size - 2)], format="csr")
    with pytest.raises(ss.SingularMatrixError, match="singular"):
        ss.solve(ss.EntrySystem(matrix, 0.1), np.arange(size), shift=shift)


def test_a_prior_of_the_wrong_size_is_named():
    with pytest.raises(ValueError, match=r"prior \(R\) must have shape \(2, 2\); got \(3, 3\)"):
        ss.shift_factor(ss.EntrySystem(np.eye(2), 0.1), prior=np.eye(3))


@pytest.mark.parametrize("estimator", ["analytic", "taylor", "bootstrap"])
@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_terms_out_of_range_are_an_error_and_not_a_factor_of_zero(estimator, scale):
    with pytest.raises(ValueError, match="rescale"):
        ss.shift_factor(ss.EntrySystem(scale * np.eye(2), 0.1 * scale), np.ones(2), estimator=estimator)
