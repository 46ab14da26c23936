"""`ShiftedInverse` under the scalar and matrix shifts."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse.linalg import LinearOperator, gmres, svds

import sparseshift as ss
from sparseshift import gallery

from .. import oracle


@pytest.fixture(params=["isotropic", "R", "B", "B and R", "matrix"])
def pair(request):
    """An inverse, and the dense matrix that it should be."""
    rng = np.random.default_rng(0)
    case = oracle.entry(7, rng)
    if request.param == "matrix":
        return ss.ShiftedInverse(case.system, shift="matrix", rtol=1e-11), oracle.matrix_shift(case)
    _, options, keywords = oracle.setting(request.param, 7, rng)
    dense = oracle.scalar_shift(case.A, oracle.second_order_beta(case, **keywords), **keywords)
    return ss.ShiftedInverse(case.system, shift="scalar", **options), dense


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, np.complex128])
@pytest.mark.parametrize("shape", [(7,), (7, 1), (7, 3)])
def test_products_and_adjoint_products(pair, shape, dtype):
    inverse, dense = pair
    b = (np.arange(1, 1 + np.prod(shape)).reshape(shape) * (1 + 2j if dtype is np.complex128 else 1)).astype(dtype)
    for found, expected in [(inverse @ b, dense @ b), (inverse.T @ b, dense.T @ b), (inverse.H @ b, dense.T @ b)]:
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert_allclose(found, expected, rtol=1e-8)


def test_scipy_can_work_with_it(pair):
    inverse, dense = pair
    assert isinstance(inverse, LinearOperator)
    assert (inverse.shape, inverse.dtype) == ((7, 7), np.float64)
    assert svds(inverse, 1, v0=np.ones(7))[1] == pytest.approx(np.linalg.norm(dense, 2))
    assert_allclose(dense @ gmres(inverse, np.ones(7), rtol=1e-9)[0], 1, rtol=1e-7)
    assert_allclose((2 * inverse @ inverse.T) @ np.eye(7), 2 * dense @ dense.T, atol=1e-9)


def test_it_pickles(pair):
    inverse, dense = pair
    assert_allclose(pickle.loads(pickle.dumps(inverse)) @ np.eye(7), dense, atol=1e-9)


@pytest.mark.parametrize("prior", ["isotropic", np.diag(np.linspace(1, 2, 400))], ids=["isotropic", "R"])
def test_each_further_right_hand_side_costs_one_solve(prior):
    system = ss.MarkovSystem(gallery.torus(20).sample(8, rng=0), gamma=0.9)
    inverse = ss.ShiftedInverse(system, shift="scalar", prior=prior, rng=0)
    assert inverse.beta == ss.shift_factor(system, prior=prior, rng=0).beta > inverse.beta_stderr > 0
    before = inverse.report.solves
    inverse.matvec(np.ones(400))
    inverse.rmatmat(np.eye(400, 3))
    assert (inverse.report.solves - before, inverse.report.setups) == (4, 1)


def test_bad_input_is_named(pair):
    with pytest.raises(ValueError, match="NaN at row 0"):
        pair[0].matvec(np.full(7, np.nan))
    with pytest.raises(ValueError, match='prior="rhs" needs a right-hand side'):
        ss.ShiftedInverse(ss.EntrySystem(np.eye(2), 0.1), prior="rhs")
