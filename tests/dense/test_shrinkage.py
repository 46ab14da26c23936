import subprocess
import sys

import mpmath
import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.optimize
import scipy.sparse
from sklearn.covariance import OAS, LedoitWolf
from sklearn.datasets import load_breast_cancer
from sklearn.utils.estimator_checks import check_estimator

from sparseshift import dense
from sparseshift.dense import LinearShrinkage, shrink_covariance, shrink_sample_covariance, stein_loss, tune_shrinkage
from sparseshift.dense.divergence import numerical_slopes
from sparseshift.dense.nonlinear import best_mixture, weighted_candidates

X = np.random.default_rng(0).standard_normal((40, 5)) * [1, 1, 2, 3, 5] + 10


def changed(index, value):
    data = X.copy()
    data[index] = value
    return data


def mean_losses(variances, n, trials):
    """Ours, the better of scikit-learn's, and the oracle's."""
    rng, truth, losses = np.random.default_rng(1), np.diag(variances), []
    for _ in range(trials):
        data = rng.standard_normal((n, len(variances))) * np.sqrt(variances)
        vectors = np.linalg.eigh(np.cov(data, rowvar=False))[1]
        oracle = vectors / ((1 / variances) @ vectors**2) @ vectors.T
        peers = [peer(store_precision=False).fit(data).covariance_ for peer in (LedoitWolf, OAS)]
        losses.append([stein_loss(A, truth) for A in (shrink_covariance(data).covariance, *peers, oracle)])
    ours, ledoit_wolf, oas, oracle = np.mean(losses, axis=0)
    return ours, min(ledoit_wolf, oas), oracle


@pytest.mark.parametrize(
    ("variances", "over_oracle"),
    [
        (np.r_[np.ones(97), 5, 10, 20], 1.35),
        (np.linalg.eigvalsh(scipy.linalg.toeplitz(0.8 ** np.arange(100))), 1.05),
        (np.repeat([1.0, 3, 10], [20, 40, 40]), 1.05),
    ],
)
def test_loss_is_near_the_oracle_and_well_under_linear_shrinkage(variances, over_oracle):
    ours, peer, oracle = mean_losses(variances, 300, trials=8)
    assert oracle < ours < over_oracle * oracle
    assert ours < 0.75 * peer


def test_loss_on_the_identity_is_near_oas():
    ours, peer, _ = mean_losses(np.ones(20), 60, trials=60)
    assert ours < peer + 0.06


def test_loss_stays_near_the_oracle_when_p_nears_n():
    ours, _, oracle = mean_losses(np.repeat([1.0, 3, 10], [4, 8, 8]), 25, trials=100)
    assert ours < 1.3 * oracle


def test_candidate_slopes_match_finite_differences():
    l = np.array([0.02, 0.3, 0.3, 0.31, 1, 2.5, 40])
    for k, slopes in enumerate(weighted_candidates(l, 12)[1]):
        expected = numerical_slopes(l, lambda nearby, k=k: weighted_candidates(nearby, 12)[0][k])
        np.testing.assert_allclose(slopes, expected, atol=1e-7)


@pytest.mark.parametrize("seed", range(5))
def test_mixture_matches_a_general_optimizer(seed):
    rng = np.random.default_rng(seed)
    d, emphasis = rng.uniform(0.2, 3, (3, 8)), rng.uniform(0.1, 1, 8)
    traces = d @ (emphasis * rng.uniform(0.3, 1, 8))
    w = scipy.optimize.minimize(
        lambda w: w @ traces - emphasis @ np.log(w @ d),
        np.full(3, 1 / 3),
        bounds=[(0, 1)] * 3,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-14,
    ).x
    np.testing.assert_allclose(best_mixture(d, traces, emphasis, barrier=1e-9), w @ d, rtol=1e-5)


@pytest.mark.parametrize("assume_centered", [True, False])
def test_data_and_covariance_give_the_same_estimate(assume_centered):
    S = X.T @ X / 40 if assume_centered else np.cov(X, rowvar=False)
    estimate = shrink_covariance(X, assume_centered)
    other = shrink_sample_covariance(S, 40, assume_centered=assume_centered)
    np.testing.assert_allclose(estimate.covariance, other.covariance, atol=1e-9)
    np.testing.assert_allclose(estimate.precision @ estimate.covariance, np.eye(5), atol=1e-12)
    np.testing.assert_array_equal(estimate.covariance, estimate.covariance.T)
    np.testing.assert_allclose(estimate.location, 0 if assume_centered else X.mean(axis=0))
    assert estimate.dof == other.dof == 39 + assume_centered


def test_fixed_and_tuned_linear_rules():
    S = np.cov(X, rowvar=False)
    expected = 0.7 * S + 0.3 * np.trace(S) / 5 * np.eye(5)
    np.testing.assert_allclose(shrink_covariance(X, rule=LinearShrinkage(0.3)).covariance, expected)
    tuned = shrink_covariance(X, rule=tune_shrinkage(S, 39).rule)
    np.testing.assert_allclose(shrink_covariance(X, rule="linear").covariance, tuned.covariance, rtol=1e-6)


def test_estimate_follows_rotations_and_ignores_offsets():
    rotation = np.linalg.qr(X[:5])[0]
    expected = rotation.T @ shrink_covariance(X).covariance @ rotation
    np.testing.assert_allclose(shrink_covariance(X @ rotation + 1e9).covariance, expected, atol=1e-5)


@pytest.mark.parametrize("unit", [1e-150, 1e150])
@pytest.mark.parametrize("rule", ["nonlinear", "linear"])
def test_extreme_units(unit, rule):
    expected = shrink_covariance(X, rule=rule)
    for estimate in (
        shrink_covariance(X * unit, rule=rule),
        shrink_sample_covariance(np.cov(X.T) * unit**2, 39, rule=rule),
    ):
        np.testing.assert_allclose(estimate.covariance / unit**2, expected.covariance, atol=1e-9)
        np.testing.assert_allclose(estimate.precision * unit**2, expected.precision, atol=1e-9)


def test_columns_in_wildly_different_units_keep_every_eigenvalue():
    units = np.array([1e-9, 1e20, 1, 1e-20, 1e8])
    estimate = shrink_covariance(X * units)
    with mpmath.workdps(120):
        exact = mpmath.eigsy(mpmath.matrix(np.cov(X * units, rowvar=False)), eigvals_only=True)
    np.testing.assert_allclose(estimate.sample_eigenvalues, np.array(list(exact), dtype=float), rtol=1e-11)
    squares = np.outer(units, units)
    np.testing.assert_allclose((estimate.covariance / squares) @ (estimate.precision * squares), np.eye(5), atol=1e-10)


def test_breast_cancer_data():
    data = load_breast_cancer().data
    estimate = shrink_covariance(data)
    assert estimate.sample_eigenvalues[-1] / estimate.sample_eigenvalues[0] == pytest.approx(6e11, rel=0.1)
    np.testing.assert_allclose(estimate.eigenvalues, estimate.sample_eigenvalues, rtol=0.25)
    assert stein_loss(np.linalg.inv(estimate.precision), estimate.covariance) < 1e-12
    assert stein_loss(shrink_covariance(data.astype(np.float32)).covariance, estimate.covariance) < 1e-8


def test_any_layout_is_read_and_left_alone():
    expected = shrink_covariance(X).covariance
    frozen = X.copy()
    frozen.flags.writeable = False
    for data in (frozen, np.asfortranarray(X), np.repeat(X, 2, axis=1)[::-1, ::2], X.tolist(), pd.DataFrame(X)):
        np.testing.assert_allclose(shrink_covariance(data).covariance, expected, atol=1e-10)
        np.testing.assert_array_equal(np.sort(data, axis=0), np.sort(X, axis=0))
    np.testing.assert_allclose(shrink_covariance(X.astype(np.float32)).covariance, expected, atol=1e-4)


def test_one_variable_keeps_its_variance():
    assert shrink_covariance(X[:, :1]).covariance.item() == pytest.approx(X[:, 0].var(ddof=1), rel=1e-4)


@pytest.mark.parametrize("n", [7.5, 50, 1e6, 1e15])
def test_equal_eigenvalues_stay_equal(n):
    np.testing.assert_allclose(shrink_sample_covariance(3 * np.eye(6), n).eigenvalues, 3, rtol=1e-4)
    d = shrink_sample_covariance(np.diag([1, 1, 1, 1 + 1e-14, 9, 9]), n).eigenvalues
    np.testing.assert_allclose(d, np.repeat(d[[0, 5]], [4, 2]))
    assert 0.999 < d[0] < d[5] < 9.001


SUMMED = changed(np.s_[:, 4], X[:, 0] + 0.3 * X[:, 2])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (X[:2], "an estimated mean needs at least 3, but there are n = 2"),
        (np.tile(X.T[:2], (5, 1)), "10 rows span only 1"),
        (np.zeros((3, 40_000)), "past the limit of 30,000"),
        (X[:0], "too few observations"),
        (X[:, 0], "reshape"),
        (np.cov(X.T), "looks like a covariance matrix.*shrink_sample_covariance"),
        (changed(np.s_[:, 2], 0.1), "constant columns: 2"),
        (changed(np.s_[:, 2], 0), "constant columns: 2"),
        (changed(np.s_[:, 2], np.resize([0.3, 0.1 + 0.2], 40)), "constant columns: 2"),
        (SUMMED, "collinear.*among 0, 2, 4,.*drop 1"),
        (SUMMED * [1e-12, 1, 1e12, 1, 1], "among 0, 2, 4,"),
        (SUMMED + 1e11, "among 0, 2, 4,"),
        ((SUMMED + 1e3).astype(np.float32), "among 0, 2, 4,"),
        (pd.DataFrame(SUMMED, columns=list("abcde")), "among 'a', 'c', 'e',"),
        (changed(([3, 17], 1), np.nan), "NaN or infinite values in rows 3, 17"),
        (changed((5, 0), np.inf), "rows 5"),
        (np.ma.masked_greater(X, 15), "masked"),
        (X * 1e160, "change their units"),
        (X * 1e-160, "change their units"),
        (X * [1e-150, 1, 1, 1, 1e150], "change their units"),
        (X + 1j, "real numbers"),
        (X.astype(str), "real numbers"),
        (scipy.sparse.csr_array(X), "sparse"),
    ],
)
def test_bad_data_names_its_cause(data, message):
    with pytest.raises((ValueError, TypeError), match=message):
        shrink_covariance(data)


def test_rule_must_stay_positive():
    with pytest.raises(ValueError, match="non-positive eigenvalue"):
        shrink_covariance(X, rule=lambda l: l - l.mean())


def test_scikit_learn_estimator():
    check_estimator(dense.SteinCovariance(), on_skip=None)
    estimator = dense.SteinCovariance().fit(X)
    np.testing.assert_array_equal(estimator.precision_, shrink_covariance(X).precision)
    centered = X - X.mean(axis=0)
    np.testing.assert_allclose(estimator.mahalanobis(X), np.sum(centered @ estimator.precision_ * centered, axis=1))


def test_import_is_light():
    heavy = {"sklearn", "matplotlib", "scipy.stats", "numba"}
    code = f"import sys, sparseshift.dense; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
