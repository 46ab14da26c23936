import numpy as np
import pytest
import scipy.linalg
from scipy import stats

from sparseshift.dense import sample_wishart

SCALE = np.array([[4, 1.5, 0.3], [1.5, 1, -0.2], [0.3, -0.2, 2]])


@pytest.mark.parametrize("dof", [1, 2, 2.3, 3, 7.5])
def test_entries_have_the_right_mean_and_covariance(dof):
    draws = sample_wishart(dof, SCALE, 100_000, rng=0)
    covariance = dof * (np.einsum("ik,jl->ijkl", SCALE, SCALE) + np.einsum("il,jk->ijkl", SCALE, SCALE)).reshape(9, 9)
    deviations = np.sqrt(covariance.diagonal())
    entries = draws.reshape(-1, 9)
    assert (abs(entries.mean(axis=0) - dof * SCALE.ravel()) < 4 * deviations / np.sqrt(len(draws))).all()
    assert (abs(np.cov(entries.T) - covariance) < 0.04 * np.outer(deviations, deviations)).all()


@pytest.mark.parametrize("dof", [2.3, 6])
def test_extreme_eigenvalues_match_scipy(dof):
    ours = np.linalg.eigvalsh(sample_wishart(dof, SCALE, 5000, rng=0))
    theirs = np.linalg.eigvalsh(stats.wishart.rvs(dof, SCALE, 5000, random_state=1))
    assert (stats.ks_2samp(ours, theirs).pvalue > 0.001).all()


@pytest.mark.parametrize("dof", [1, 40, 69, 70, 90.5])
def test_large_draws_have_the_right_rank_and_quadratic_forms(dof):
    scale = scipy.linalg.toeplitz(0.8 ** np.arange(70))
    draws = sample_wishart(dof, scale, 500, rng=0)
    np.testing.assert_array_equal(draws, draws.mT)
    assert np.linalg.matrix_rank(draws[0]) == min(dof, 70)
    for v in (np.ones(70), np.eye(70)[-1], np.resize([1, -1], 70)):
        assert stats.kstest(draws @ v @ v / (v @ scale @ v), stats.chi2(dof).cdf).pvalue > 0.001


@pytest.mark.parametrize(("size", "shape"), [(None, ()), (1, (1,)), (0, (0,)), ((2, 4), (2, 4)), (np.int32(3), (3,))])
def test_shapes(size, shape):
    assert sample_wishart(4, SCALE, size).shape == (*shape, 3, 3)
    assert sample_wishart(0.5, 2.0, size).shape == (*shape, 1, 1)


def test_a_seed_gives_the_same_draws_in_any_units_and_layout():
    expected = sample_wishart(4, SCALE, 5, rng=7)
    units = np.outer(*2 * [[1e-150, 1, 1e150]])
    frozen = np.repeat(SCALE, 2, axis=1)[:, ::2]
    frozen.flags.writeable = False
    np.testing.assert_allclose(sample_wishart(4, SCALE * units, 5, rng=7) / units, expected)
    np.testing.assert_array_equal(sample_wishart(4, frozen, 5, np.random.default_rng(7)), expected)
    np.testing.assert_allclose(sample_wishart(4, SCALE.astype(np.float32), 5, rng=7), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1.5, SCALE), "above p - 1 = 2"),
        ((0, SCALE), "positive integer"),
        ((np.inf, SCALE), "finite"),
        ((4, np.tril(SCALE)), "not symmetric"),
        ((4, np.ones((2, 2))), "not positive definite"),
        ((4, [1, 2]), "p x p"),
        ((4, SCALE, -1), "negative"),
        ((4, SCALE, 1e3), "size must be an integer"),
        ((4, SCALE, 10**15), "memory"),
        ((1e6, 1e305 * SCALE), "overflows"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sample_wishart(*arguments)
