"""Tiny entries of a solution keep their digits."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from sparseshift.linalg.operators import RankOneUpdate, SparseOperator
from sparseshift.linalg.solvers import Inverse


def against_the_drift(side, dim, decades):
    """I - P for a walk that leaves at its first and last states, and reaches the last with a chance of 10**-decades."""
    odds = 10 ** (decades / (dim * side))
    line = sp.diags_array([1.0, odds], offsets=[1, -1], shape=(side, side))
    moves = sp.csr_array(line if dim == 1 else sp.kronsum(line, line))
    ends = np.zeros(side**dim)
    ends[[0, -1]] = 10
    return SparseOperator(moves, -1 / (moves.sum(axis=1) + ends), 1.0)


def eliminated(operator, b):
    """Without pivoting, elimination in an M-matrix subtracts only on the diagonal."""
    options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0.0, "options": {"SymmetricMode": True}}
    return splu(operator.explicit().tocsc(), **options).solve(b)


def test_the_gamblers_ruin_matches_its_closed_form():
    for size in (100, 5000):
        odds = 1e29 ** (1 / size)
        moves = sp.diags_array([1.0, odds], offsets=[1, -1], shape=(size, size), format="csr")
        b = np.eye(size, 1, 1 - size) / (1 + odds)
        exact = np.expm1(np.log(odds) * np.arange(1, size + 1)) / np.expm1(np.log(odds) * (size + 1))
        for solver in ("auto", "krylov"):
            inverse = Inverse(SparseOperator(moves, np.full(size, -1 / (1 + odds)), 1.0), solver)
            x = inverse.solve(b, rtol=1e-8, entrywise=True)
            np.testing.assert_allclose(x[:, 0], exact, rtol=2e-7 * size)  # the walk takes 75 steps for each state


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize(("side", "solver"), [(11, "auto"), (40, "krylov"), (40, "gmres-amg"), (300, "auto")])
def test_grids_down_to_thirty_decades(side, solver, transpose):
    operator, b = against_the_drift(side, 2, 29), np.zeros((side**2, 1))
    b[0 if transpose else -1] = -1
    exact = eliminated(operator.T if transpose else operator, b)
    assert exact.max() > 1e-24 * exact.min()
    x = Inverse(operator, solver).solve(b, rtol=1e-8, transpose=transpose, entrywise=True)
    np.testing.assert_allclose(x, exact, rtol=1e-4)


@pytest.mark.parametrize("side", [7, 30])
@pytest.mark.parametrize("solver", ["auto", "lu", "gmres-amg"])
def test_zeros_stay_exact_under_an_update_and_a_guess(side, solver):
    half, size = against_the_drift(side, 2, 20), side**2
    moves = sp.block_array([[half.body, sp.eye_array(size) * 1e-3], [None, half.body]], format="csr")
    base, jumps = SparseOperator(moves, np.tile(0.99 * half.scale, 2), 1.0), np.tile(np.arange(size) < 3, 2) / 3
    operator = RankOneUpdate(base, np.full(2 * size, -1e-3), jumps, np.arange(2 * size) // size)
    b = np.zeros((2 * size, 3))
    b[size - 1, 0], b[-1, 1], b[:, 2] = 1, 1, np.cos(np.arange(2 * size))
    guess = np.linalg.solve(operator.toarray(), b) + 1e-12
    x = Inverse(operator, solver).solve(b, rtol=1e-8, guess=guess, entrywise=True)
    bordered = operator.bordered()
    exact = eliminated(bordered, np.vstack([b, np.zeros((2, 3))]))[:-2]
    assert not x[size:, 0].any()
    np.testing.assert_allclose(x[:, :2], exact[:, :2], rtol=1e-5)
    np.testing.assert_allclose(x[:, 2], guess[:, 2], atol=1e-5)


def test_entries_of_like_size_cost_nothing_more():
    operator, b, spent = against_the_drift(60, 2, 1), np.ones((3600, 1)), []
    for entrywise in (False, True):
        inverse = Inverse(operator)
        inverse.solve(b, rtol=1e-8, entrywise=entrywise)
        spent.append(inverse.log.iterations)
    assert spent[0] == spent[1] > 0
