"""Every solver against a planted solution."""

import os
import pickle
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.linalg import aslinearoperator, splu

from sparseshift import ConvergenceError, MarkovSystem, NotPositiveDefiniteError, SingularMatrixError, gallery
from sparseshift.inputs import as_operator
from sparseshift.linalg.operators import RankOneUpdate
from sparseshift.linalg.solvers import Inverse, cholesky, definite_inverse
from sparseshift.runtime.threads import using_workers

CHAINS = {
    "tiny": lambda: gallery.ring(16),
    "ring": lambda: gallery.ring(500),
    "2D": lambda: gallery.torus(24, 2, drift=True),
    "stiff 2D": lambda: gallery.torus(24, 2, gamma=0.99999),
    "3D": lambda: gallery.torus(9, 3),
    "random": lambda: gallery.random_graph(400),
    "star": lambda: gallery.star(400),
    "decomposable": lambda: gallery.nearly_decomposable(400),
    "episodes": lambda: gallery.long_episodes(400).renumbered(0),
    "corridor": lambda: gallery.corridor(200),
}


def sampled(chain):
    return MarkovSystem(chain.sample(8, rng=0), gamma=chain.gamma).operator


def laplacian(side, dim=2):
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    matrix = line
    for _ in range(dim - 1):
        matrix = sp.kronsum(matrix, line)
    return sp.csr_array(matrix)


def assert_recovers(inverse, matrix, columns=1, transpose=False, error=1e-4):
    planted = np.random.default_rng(1).standard_normal((matrix.shape[0], columns))
    matrix = matrix.T if transpose else matrix
    b = matrix @ planted
    x = inverse.solve(b, rtol=1e-10, transpose=transpose)
    assert (np.linalg.norm(matrix @ x - b, axis=0) <= 1.01e-10 * np.linalg.norm(b, axis=0)).all()
    np.testing.assert_allclose(x, planted, atol=error)


@pytest.mark.parametrize("solver", ["auto", "lu", "krylov", "gmres-amg"])
@pytest.mark.parametrize("name", CHAINS)
def test_chains_forward_and_transposed_in_blocks(name, solver):
    operator = sampled(CHAINS[name]())
    inverse = Inverse(operator, solver)
    for columns, transpose in [(1, False), (3, True), (11, False), (1, True)]:
        assert_recovers(inverse, operator.toarray(), columns, transpose)


@pytest.mark.parametrize("solver", ["auto", "lu", "cholesky", "krylov", "gmres-amg"])
@pytest.mark.parametrize("shape", [(5, 2), (300, 1), (30, 2), (10, 3)])
def test_definite_matrices(shape, solver):
    matrix = laplacian(*shape)
    inverse = definite_inverse(as_operator(matrix, "A"), solver, "A")
    assert_recovers(inverse, matrix, 3)
    assert inverse.log.setups == 1


@settings(max_examples=40)
@given(st.integers(129, 300), st.integers(0, 2**32), st.sampled_from(["band", "triangle", "any"]), st.booleans())
def test_general_matrices_agree_with_dense_algebra(size, seed, pattern, transpose):
    rng = np.random.default_rng(seed)
    array = rng.standard_normal((size, size)) * (rng.random((size, size)) < 0.03)
    if pattern == "band":
        array = np.triu(np.tril(rng.standard_normal((size, size)), 3), -2)
    elif pattern == "triangle":
        order = rng.permutation(size)
        array = np.tril(array)[order][:, order]
    np.fill_diagonal(array, 0)
    np.fill_diagonal(array, abs(array).sum(axis=1) + 0.1)
    if seed % 2:  # no longer dominant, with zeros on the diagonal
        array = array[rng.permutation(size)]
    assert_recovers(Inverse(as_operator(sp.csr_array(array), "A")), array, 2, transpose)


@pytest.mark.parametrize("definite", [False, True])
def test_matrix_free(definite):
    matrix = laplacian(15) + (0 if definite else 0.3) * sp.eye_array(225, k=1)
    inverse = Inverse(as_operator(aslinearoperator(matrix), "A"), definite=definite)
    assert_recovers(inverse, matrix, 2, transpose=True)
    with pytest.raises(ValueError, match="needs the entries"):
        Inverse(inverse.operator, "lu").set_up()


@pytest.mark.parametrize("transpose", [False, True])
def test_rank_one_update_shares_the_set_up_of_its_base(transpose):
    base, rng = sampled(gallery.torus(20, 2, gamma=0.9)), np.random.default_rng(0)
    operator = RankOneUpdate(base, 0.05 * rng.random(400), rng.dirichlet(np.ones(400)))
    inverse = Inverse(operator)
    assert_recovers(inverse, operator.toarray(), 2, transpose)
    assert inverse.log.setups == 1


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_right_hand_sides_of_any_size_beside_a_zero_one(scale):
    operator = sampled(CHAINS["2D"]())
    b = np.random.default_rng(0).random((operator.size, 3))
    b[:, 2] = 0
    x = Inverse(operator).solve(b * [scale, 1, 1], rtol=1e-10)
    np.testing.assert_allclose(x / [scale, 1, 1], np.linalg.solve(operator.toarray(), b), rtol=1e-7)


def test_the_answer_has_the_same_bits_for_any_number_of_threads():
    chain = gallery.torus(150, 2, drift=True)
    operator, answers = sampled(chain), []
    for workers in (1, 2, 3):
        with using_workers(workers):
            answers.append(Inverse(operator).solve(chain.rewards[:, None] + 1, rtol=1e-8))
    assert np.array_equal(answers[0], answers[1])
    assert np.array_equal(answers[0], answers[2])


@pytest.mark.parametrize("solver", ["lu", "krylov"])
def test_threads_share_one_set_up_and_a_pickle_carries_none(solver):
    operator = sampled(CHAINS["3D"]())
    inverse, matrix = Inverse(operator, solver), operator.toarray()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda k: assert_recovers(inverse, matrix, 1 + k, bool(k % 2)), range(8)))
    assert inverse.log.setups == 1
    assert_recovers(pickle.loads(pickle.dumps(inverse)), matrix)


def test_a_good_guess_saves_iterations_and_a_bad_one_does_no_harm():
    chain = CHAINS["2D"]()
    operator, b = sampled(chain), chain.rewards[:, None]
    exact, spent = np.linalg.solve(operator.toarray(), b), []
    for guess in (None, exact * (1 + 1e-6), exact + 1e12):
        inverse = Inverse(operator)
        np.testing.assert_allclose(inverse.solve(b, rtol=1e-9, guess=guess), exact, atol=1e-5)
        spent.append(inverse.log.iterations)
    assert spent[1] < spent[0] == spent[2]


def test_a_guess_is_kept_for_the_columns_that_it_helps():
    operator = sampled(CHAINS["2D"]())
    b = np.random.default_rng(0).random((operator.size, 2)) * [1, 0]
    guess, inverse = np.linalg.solve(operator.toarray(), b) + np.array([0, 1]), Inverse(operator)
    np.testing.assert_array_equal(inverse.solve(b, rtol=1e-8, guess=guess), guess * [1, 0])
    assert inverse.log.iterations == 0


class Sloppy:
    """A user's solver, right to three digits."""

    setups = 0

    def set_up(self, matrix):
        self.setups, self.factors = self.setups + 1, splu(sp.csc_array(matrix))
        return self

    def solve(self, b, *, transpose, rtol):
        return 1.001 * self.factors.solve(b, "T" if transpose else "N")


def test_a_users_solver_is_refined_and_serves_nearby_matrices():
    matrix, solver = laplacian(8), Sloppy()
    inverse = Inverse(as_operator(matrix, "A"), solver, definite=True)
    assert_recovers(inverse, matrix, 2)
    other = matrix + 0.1 * sp.eye_array(64)
    assert_recovers(inverse.nearby(as_operator(other, "A"), definite=True), other)
    assert (solver.setups, inverse.log.solver) == (1, "Sloppy")


@pytest.mark.parametrize("answer", [0.0, np.nan])
def test_a_wrong_answer_is_never_returned(answer):
    solver = Sloppy()
    solver.solve = lambda b, **_: np.full_like(b, answer)
    with pytest.raises(ConvergenceError, match=r'Sloppy stalled .* try solver="auto"'):
        Inverse(as_operator(laplacian(8), "A"), solver).solve(np.ones((64, 1)), rtol=1e-8)


def test_a_tolerance_below_rounding_is_named():
    chain = gallery.torus(16, 2, gamma=1 - 1e-9)
    with pytest.raises(ConvergenceError, match=r"rounding errors .* Pass rtol="):
        Inverse(sampled(chain)).solve(chain.rewards[:, None] + 1, rtol=1e-13)


@pytest.mark.parametrize("solver", ["auto", "lu"])
@pytest.mark.parametrize("shape", [(5, 2), (300, 1), (20, 2)])
def test_singular_matrices_are_named(shape, solver):
    matrix = laplacian(*shape)
    floating = matrix - sp.diags_array(matrix.sum(axis=1))
    zero_row = sp.diags_array(np.arange(matrix.shape[0], dtype=float))
    for singular in (floating, zero_row):
        with pytest.raises(SingularMatrixError, match="singular"):
            Inverse(as_operator(singular, "A"), solver).solve(np.ones((matrix.shape[0], 1)), rtol=1e-8)


@pytest.fixture(params=["installed", "0.5", "absent"])
def cholmod(request, monkeypatch):
    """scikit-sparse as installed, a stand-in with the interface of its version 0.5, or none."""
    if request.param == "installed":
        (__import__ if os.environ.get("CI") else pytest.importorskip)("sksparse.cholmod")
        return
    monkeypatch.setattr(cholesky, "find_spec", lambda name: request.param == "0.5")

    def cho_factor(matrix):
        factor = np.linalg.cholesky(matrix.toarray(), upper=True)
        return types.SimpleNamespace(solve=lambda b: np.linalg.solve(factor.T @ factor, b))

    module = types.SimpleNamespace(cho_factor=cho_factor, CholmodNotPositiveDefiniteError=np.linalg.LinAlgError)
    monkeypatch.setitem(sys.modules, "sksparse", types.SimpleNamespace(cholmod=module))


@pytest.mark.usefixtures("cholmod")
def test_cholesky_solves_and_refuses_with_each_back_end():
    matrix = laplacian(15)
    inverse = Inverse(as_operator(matrix, "A"), "cholesky")
    assert_recovers(inverse, matrix, 3)
    assert inverse.log.solver == "cholesky"
    with pytest.raises(NotPositiveDefiniteError, match="indefinite"):
        Inverse(as_operator(matrix - sp.eye_array(225), "A"), "cholesky").set_up()
    with pytest.raises(NotPositiveDefiniteError, match=r"entry \(0, 7\) is 1 but entry \(7, 0\) is 0"):
        Inverse(as_operator(matrix + sp.eye_array(225, k=7), "A"), "cholesky").set_up()


@pytest.mark.parametrize("wrap", [sp.csr_array, aslinearoperator, sp.csr_array.toarray])
def test_definiteness_is_proven_for_every_kind_of_matrix(wrap):
    matrix = laplacian(15)
    for flawed, cause in [(matrix - sp.eye_array(225), "indefinite"), (matrix + sp.eye_array(225, k=1), "not symm")]:
        with pytest.raises(NotPositiveDefiniteError, match=f"^R must be .*{cause}"):
            definite_inverse(as_operator(wrap(sp.csr_array(flawed)), "R"), "auto", "R")
