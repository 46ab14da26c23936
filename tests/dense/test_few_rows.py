"""Covariances from fewer rows than variables."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import ortho_group
from sklearn.covariance import ledoit_wolf, oas

from sparseshift import dense
from sparseshift.errors import NotPositiveDefiniteError

P = 100
SPECTRA = {
    "identity": np.ones(P),
    "spiked": np.r_[np.ones(P - 4), 4, 8, 16, 32],
    "two levels": np.repeat([1.0, 5.0], P // 2),
    "power law": (1.0 + np.arange(P)) ** -0.8,
    "geometric": np.geomspace(1, 1000, P),
}
X = np.random.default_rng(0).standard_normal((12, 40)) * np.geomspace(1, 4, 40) + 3


@pytest.mark.parametrize("name", SPECTRA)
@pytest.mark.parametrize("ratio", [1, 2, 10])
def test_the_loss_is_no_worse_than_scikit_learns(name, ratio):
    rng, truth, losses = np.random.default_rng(1), SPECTRA[name], []
    for _ in range(25):
        data = rng.standard_normal((P // ratio, P)) * np.sqrt(truth)
        estimates = dense.shrink_covariance(data).covariance, ledoit_wolf(data)[0], oas(data)[0]
        losses.append([dense.stein_loss(estimate, np.diag(truth)) for estimate in estimates])
    ours, *theirs = np.mean(losses, axis=0)
    assert ours <= min(theirs)


def test_a_large_sample_comes_near_the_best_eigenvalues_for_its_eigenvectors():
    truth = np.repeat([1.0, 4.0], 300)
    data = np.random.default_rng(0).standard_normal((300, 600)) * np.sqrt(truth)
    found = dense.shrink_covariance(data, assume_centered=True).eigenvalues
    precisions = np.linalg.svd(data)[2][::-1] ** 2 @ (1 / truth)
    assert 0.95 < found[0] * precisions[:300].mean() < 1.2  # it errs on the side of a narrow spectrum
    assert np.mean((found * precisions)[300:]) == pytest.approx(1, rel=0.03)


@settings(max_examples=60)
@given(st.integers(3, 14), st.integers(-2, 40), st.floats(0, 8), st.sampled_from(["nonlinear", "linear"]))
def test_any_shape_gives_a_definite_estimate_and_its_inverse(n, more, decades, rule):
    p = n + more
    data = np.random.default_rng([n, p]).standard_normal((n, p)) * np.logspace(0, decades / 2, p)
    estimate = dense.shrink_covariance(data, rule=rule)
    assert_array_equal(estimate.covariance, estimate.covariance.T)
    assert_allclose(np.linalg.eigvalsh(estimate.covariance), np.sort(estimate.eigenvalues), rtol=1e-5)
    assert_allclose(estimate.covariance @ estimate.precision, np.eye(p), atol=1e-5)


@pytest.mark.parametrize("unit", [1e-100, 1, 1e100])
def test_the_estimate_follows_rotations_and_units(unit):
    rotation = ortho_group.rvs(40, random_state=0)
    expected = rotation.T @ dense.shrink_covariance(X).covariance @ rotation
    assert_allclose(dense.shrink_covariance(unit * X @ rotation).covariance / unit**2, expected, atol=1e-6)


@pytest.mark.parametrize("stored", [np.asarray, np.float32, lambda S: S.round(5)])
def test_the_sample_covariance_gives_what_its_data_give(stored):
    expected = dense.shrink_covariance(X).covariance
    for assume_centered in (False, True):  # the rank shows that the mean was estimated
        estimate = dense.shrink_sample_covariance(stored(np.cov(X.T)), 12, assume_centered=assume_centered)
        assert estimate.dof == 11
        assert_allclose(estimate.covariance, expected, atol=1e-3)


def test_a_fixed_rule_sees_the_zero_eigenvalues():
    S = np.cov(X.T)
    estimate = dense.shrink_covariance(X, rule=dense.LinearShrinkage(0.3))
    assert_allclose(estimate.covariance, 0.7 * S + 0.3 * S.trace() / 40 * np.eye(40), atol=1e-12)
    assert_allclose(estimate.sample_eigenvalues, np.linalg.eigvalsh(S), atol=1e-12)


def test_repeated_rows_count_once_and_a_huge_column_does_not_hide_the_rest():
    assert dense.shrink_covariance(np.vstack([X, X[:5]])).dof == 11
    milder, huge = (dense.shrink_covariance(X * np.r_[size, np.ones(39)]) for size in (1e3, 1e9))
    assert_allclose(huge.precision[1:, 1:], milder.precision[1:, 1:], atol=0.02 * milder.precision.max())


def test_what_cannot_be_answered_is_refused_with_its_cause():
    S = np.cov(X.T)
    with pytest.raises(ValueError, match="only 8 degrees of freedom"):
        dense.shrink_sample_covariance(S, 8)
    with pytest.raises(NotPositiveDefiniteError, match="negative variance"):
        dense.shrink_sample_covariance(S - 0.1 * np.eye(40), 12)
    with pytest.raises(ValueError, match="standardize"):
        dense.shrink_covariance(X * np.r_[1e20, np.ones(39)])
    with pytest.raises(ValueError, match="non-positive eigenvalue"):
        dense.shrink_covariance(X, rule=dense.LinearShrinkage(0))
    with pytest.raises(ValueError, match="different values to the zero eigenvalues"):
        dense.shrink_covariance(X, rule=lambda l: l + np.arange(1, 41))
    with pytest.raises(ValueError, match=r"Stein's risk needs n > p \+ 1"):
        dense.stein_risk(S, 12, "linear")
