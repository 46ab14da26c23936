"""Stiff chains: the coarse matrices, and how fast the cycle converges."""

import numpy as np
import pytest
import scipy.sparse as sp

from sparseshift import gallery
from sparseshift.linalg.operators import RankOneUpdate, SparseOperator
from sparseshift.linalg.solvers import Inverse
from sparseshift.linalg.solvers.multigrid import Coarsening
from sparseshift.runtime.threads import using_workers


def sampled(chain, gamma, rng=0):
    """I - γP̂. With γ = 1 the first state is the target."""
    counts = sp.csr_array(chain.sample(12, rng=rng).counts, dtype=float)
    scale = np.full(chain.size, -gamma / 12)
    if gamma == 1:
        scale[0] = 0
    return SparseOperator(counts, scale, 1.0)


def iterations(inverse, columns=1, transpose=False):
    matrix, before = inverse.operator.explicit(), inverse.log.iterations
    b = np.random.default_rng(0).random((inverse.operator.size, columns))
    x = inverse.solve(b, rtol=1e-8, transpose=transpose)
    assert np.linalg.norm((matrix.T if transpose else matrix) @ x - b) <= 1.05e-8 * np.linalg.norm(b)
    return inverse.log.iterations - before


def test_the_coarse_matrix_is_the_weighted_sum_over_aggregates():
    operator = sampled(gallery.torus(20, 2, drift=True), 1)
    coarsening = Coarsening.of(operator)
    lumping = coarsening.aggregates[:, None] == np.arange(coarsening.size)
    assert lumping.sum(axis=0).min() >= 2
    expected = (lumping.T * coarsening.visits) @ operator.toarray() @ lumping
    np.testing.assert_allclose(coarsening.lump(operator).toarray(), expected, atol=1e-14)


@pytest.mark.parametrize(("drift", "gamma"), [(True, 0.9999), (False, 1)])
def test_auto_goes_straight_to_multigrid_and_converges_both_ways(drift, gamma):
    inverse = Inverse(sampled(gallery.torus(300, 2, drift=drift), gamma))
    assert iterations(inverse) <= 25
    assert iterations(inverse, 4, transpose=True) <= 35
    assert (inverse.log.solver, inverse.log.switches) == ("multigrid", [])


def test_a_matrix_that_is_given_transposed_converges_as_well():
    assert iterations(Inverse(sampled(gallery.torus(150, 2), 1).T, "multigrid")) <= 35


@pytest.mark.parametrize("back", [0.1, 0.0])
def test_a_chain_that_circulates(back):
    """If it never steps back, its eigenvalues are too nearly imaginary for BiCGSTAB, and it is factored."""
    step = sp.eye_array(200, k=1) + sp.eye_array(200, k=-199)
    moves = sp.csr_array(sp.kronsum((0.7 - back) * step + back * step.T, (0.3 - back) * step.T + back * step))
    inverse = Inverse(SparseOperator(moves, np.full(200**2, -0.9999), 1.0))
    assert iterations(inverse) <= (20 if back else 150)


def test_links_of_very_different_strength():
    step, same = sp.eye_array(150, k=1) + sp.eye_array(150, k=-149) - sp.eye_array(150), sp.eye_array(150)
    edges = sp.vstack([sp.kron(same, step), sp.kron(step, same)])
    strengths = sp.diags_array(np.exp(3 * np.random.default_rng(0).standard_normal(edges.shape[0])))
    matrix = sp.csr_array(edges.T @ strengths @ edges + 1e-2 * sp.eye_array(150**2))
    assert iterations(Inverse(SparseOperator(matrix), "multigrid")) <= 50


def test_the_false_traps_of_a_small_sample():
    counts = sp.csr_array(gallery.torus(300, 2).sample(5, rng=0).counts, dtype=float)
    inverse = Inverse(SparseOperator(counts, np.full(300**2, -0.99999 / 5), 1.0))
    assert max(iterations(inverse), iterations(inverse, transpose=True)) <= 45
    assert inverse.log.solver == "multigrid"


def test_a_nearby_matrix_borrows_the_aggregates_only_if_it_is_stiff_too(monkeypatch):
    chain = gallery.torus(200, 2)
    inverse = Inverse(sampled(chain, 0.99999))
    iterations(inverse)
    monkeypatch.setattr(Coarsening, "of", None)
    jumps = np.full(chain.size, 1 / chain.size)
    for stay, solver in [(0.9999, "multigrid"), (0.9, "krylov")]:
        base = SparseOperator(inverse.operator.body, np.full(chain.size, -stay / 12), 1.0)
        nearby = inverse.nearby(RankOneUpdate(base, np.full(chain.size, stay - 0.99999), jumps))
        assert iterations(nearby) <= 40
        assert (nearby.log.solver, nearby.log.switches) == (solver, [])


def test_the_answer_has_the_same_bits_for_any_number_of_threads():
    operator, answers = sampled(gallery.torus(250, 2), 0.99999), []
    for workers in (1, 3):
        with using_workers(workers):
            answers.append(Inverse(operator, "multigrid").solve(np.ones((operator.size, 1)), rtol=1e-8))
    assert np.array_equal(*answers)


def test_matrices_with_nothing_to_lump_or_of_the_other_sign():
    line = sp.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(30, 30))
    for matrix in (sp.eye_array(1), sp.eye_array(500), sp.kronsum(line, line)):
        assert iterations(Inverse(SparseOperator(sp.csr_array(matrix)), "gmres-amg")) <= 20
