"""CHOLMOD under scikit-sparse 0.5 prints its failures among the user's results."""

import sys
import types

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import sparseshift as ss
from sparseshift.errors import NotPositiveDefiniteError, SingularMatrixError
from sparseshift.linalg.solvers import cholesky


@pytest.fixture(params=["installed", "stand-in for 0.5"], autouse=True)
def back_end(request, monkeypatch):
    def cho_factor(matrix):
        try:
            factor = np.linalg.cholesky(matrix.toarray())
        except np.linalg.LinAlgError:
            print("CHOLMOD warning: not positive definite.")
            raise
        return types.SimpleNamespace(solve=lambda b: np.linalg.solve(factor.T, np.linalg.solve(factor, b)))

    if request.param != "installed":
        module = types.SimpleNamespace(cho_factor=cho_factor, CholmodNotPositiveDefiniteError=np.linalg.LinAlgError)
        monkeypatch.setitem(sys.modules, "sksparse", types.SimpleNamespace(cholmod=module))
        monkeypatch.setattr(cholesky, "find_spec", bool)


def path(diagonal, ends):
    return sp.diags_array([-1.0, np.r_[ends, np.full(198, diagonal), ends], -1.0], offsets=[-1, 0, 1], shape=(200, 200))


def solved(matrix):
    return ss.solve(ss.EntrySystem(matrix, 0.1), np.ones(200), shift="none", solver="cholesky").x


@pytest.mark.parametrize("matrix", [path(1.5, 2), path(2, 1), path(2, 0)], ids=["indefinite", "singular", "zero pivot"])
def test_a_refusal_prints_nothing(matrix, capfd):
    with pytest.raises((NotPositiveDefiniteError, SingularMatrixError)):
        solved(matrix)
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("matrix", [path(2, 2), path(3, 3) @ path(3, 3), path(2.1, 2) @ path(2.1, 2)])
def test_a_definite_matrix_is_solved_whether_or_not_it_is_dominant(matrix):
    assert_allclose(solved(matrix), np.linalg.solve(matrix.toarray(), np.ones(200)), rtol=1e-8)
