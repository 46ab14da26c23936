import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.sparse.linalg import LinearOperator

import sparseshift as ss

SIZE = 200


def springs(stiffness):
    """Unit masses on a ring, each also tied down."""
    differences = sp.eye_array(SIZE) - sp.eye_array(SIZE, k=1) - sp.eye_array(SIZE, k=1 - SIZE)
    return sp.csr_array(differences.T @ sp.diags_array(stiffness) @ differences + sp.eye_array(SIZE))


def matrix_free(stiffness, adjoint=True):
    def product(x):
        tension = stiffness * (x.ravel() - np.roll(x.ravel(), -1))
        return x.ravel() + tension - np.roll(tension, 1)

    return LinearOperator((SIZE, SIZE), product, product if adjoint else None, dtype=float)


def system(build, **keywords):
    return ss.ParametricSystem(np.linspace(1, 2, SIZE), build, lambda w, rng: w * rng.gamma(9, 1 / 9, SIZE), **keywords)


@pytest.mark.parametrize(
    ("estimator", "norm"),
    [("taylor", "l2"), ("bootstrap", "residual"), ("auto", "l2"), ("auto", "energy"), ("accelerated", "energy")],
)
def test_products_alone_give_what_the_stored_matrix_gives(estimator, norm):
    b, options = np.cos(np.arange(SIZE)), {"shift": "scalar", "estimator": estimator, "norm": norm, "samples": 8}
    stored = ss.solve(system(springs, unbiased=True), b, rng=0, **options)
    free = ss.solve(system(lambda w: matrix_free(w, adjoint=False), unbiased=True), b, rng=0, **options)
    assert_allclose(springs(np.linspace(1, 2, SIZE)) @ free.plugin, b, atol=1e-6)
    assert free.beta == pytest.approx(stored.beta, rel=0.03)
    assert stored.beta > 0


def test_it_agrees_with_the_built_in_system_of_the_same_noise():
    edges = np.c_[:SIZE, 1 : SIZE + 1] % SIZE
    built_in = ss.LaplacianSystem(edges, np.linspace(1, 2, SIZE), noise=ss.GammaNoise(1 / 3), diagonal=1)
    expected = ss.shift_factor(built_in, norm="residual", samples=400, rng=0).beta
    for unbiased in (False, True):
        found = ss.shift_factor(system(springs, unbiased=unbiased), norm="residual", samples=60, rng=0)
        assert abs(found.beta - expected) < 4 * found.stderr < 0.3 * expected


def test_the_adjoint_needs_an_rmatvec():
    inverse = ss.ShiftedInverse(system(matrix_free), shift="scalar", samples=2, rng=0)
    assert_allclose(inverse.T @ np.arange(SIZE), inverse @ np.arange(SIZE), rtol=1e-5)
    inverse = ss.ShiftedInverse(system(lambda w: matrix_free(w, adjoint=False)), shift="scalar", samples=2, rng=0)
    with pytest.raises(ValueError, match="give the LinearOperator an rmatvec"):
        inverse.T @ np.ones(SIZE)


@pytest.mark.parametrize(
    ("resample", "message"),
    [
        (None, "must be functions"),
        (lambda w, rng: None, "returned None"),
        (lambda w, rng: w[:1], "1 rows for a resampled draw but 2 at first"),
        (lambda w, rng: w * np.nan, r"build\(resample\(parameters, rng\)\) must be finite"),
    ],
)
def test_a_faulty_model_is_named(resample, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ss.shift_factor(ss.ParametricSystem(np.ones(2), np.diag, resample))
