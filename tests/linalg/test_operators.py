import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator

from sparseshift.linalg.operators import MatrixFree, RankOneUpdate, SparseOperator, column_dots, column_norms
from sparseshift.runtime.threads import using_workers


@pytest.mark.parametrize("columns", [1, 4, 7])
def test_products_agree_with_dense_algebra(columns):
    rng = np.random.default_rng(0)
    body = rng.random((300, 300)) * (rng.random((300, 300)) < 0.02)
    scale, left, right = rng.standard_normal((3, 300))
    sparse, array = SparseOperator(sp.csr_array(body), scale, 2.0), 2 * np.eye(300) + scale[:, None] * body
    x, b = rng.standard_normal((2, 300, columns))
    for operator, dense in [(sparse, array), (RankOneUpdate(sparse, left, right), array + np.outer(left, right))]:
        np.testing.assert_allclose(operator.residual(b, x), b - dense @ x, atol=1e-11)
        np.testing.assert_allclose(operator.T @ x, dense.T @ x, atol=1e-11)
        np.testing.assert_allclose(operator.explicit() @ x, dense @ x, atol=1e-11)
        np.testing.assert_allclose(operator.toarray(), dense)


@pytest.mark.parametrize("shape", [(1, 1), (700, 1), (700, 3), (700, 20)])
def test_column_sums_at_any_scale(shape):
    x, y = np.random.default_rng(0).standard_normal((2, *shape))
    np.testing.assert_allclose(column_dots(x, y), (x * y).sum(axis=0))
    for scale in (0.0, 1e-300, 1.0, 1e300):
        np.testing.assert_allclose(column_norms(scale * x), scale * np.linalg.norm(x, axis=0))


def test_large_products_and_transposes_agree_with_scipy():
    """Several threads' worth of rows, among them empty ones and one longer than the product's buffer."""
    rng = np.random.default_rng(0)
    lengths = np.r_[6000, rng.integers(0, 20, 29_999)]
    arrays = rng.random(lengths.sum()), rng.integers(30_000, size=lengths.sum()), np.r_[0, lengths.cumsum()]
    body, scale, x = sp.csr_array(arrays, shape=(30_000, 30_000)), rng.random(30_000), rng.random((30_000, 1))
    operator, matrix = SparseOperator(body, scale, 2.0), sp.diags_array(scale) @ body
    with using_workers(3):
        np.testing.assert_allclose(operator @ x, 2 * x + matrix @ x)
        np.testing.assert_allclose(operator.T @ x, 2 * x + matrix.T @ x)


def test_a_users_operator_is_checked():
    operator = MatrixFree(LinearOperator((2, 2), lambda x: x * np.nan, dtype=float))
    with pytest.raises(ValueError, match="returned NaN"):
        operator @ np.ones((2, 1))
    with pytest.raises(ValueError, match="give the LinearOperator an rmatvec"):
        _ = operator.T
