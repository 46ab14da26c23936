"""How the general systems read their arguments."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import sparseshift as ss

NOISE = ss.TwoPointNoise(0.5)
PATH = [(-1, 0), (0, 1), (1, -1)]
MATRIX = np.array([[2.0, 0, 1], [0, 3, 0], [-1, 0, 4]])


def column_variances(system):
    return system.moments.gram(np.ones((system.size, 1))).ravel()


@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist, sp.csr_array, sp.csc_matrix, sp.dia_array, sp.lil_array])
def test_entry_noise_falls_on_the_stored_entries_in_any_format(form):
    assert_allclose(column_variances(ss.EntrySystem(form(MATRIX), 0.5)), [0.5, 0.25, 0.5])
    assert_allclose(column_variances(ss.EntrySystem(form(MATRIX), form(abs(MATRIX)))), [5, 9, 17])
    assert_array_equal(sp.csr_array(ss.EntrySystem(form(MATRIX), 0.5).redraw(0).matrix).toarray() != 0, MATRIX != 0)


def test_a_deviation_for_each_stored_number_follows_the_callers_order():
    repeated = sp.coo_array(([1.0, 2.0, 3.0], ([1, 0, 1], [1, 0, 1])))
    assert_allclose(column_variances(ss.EntrySystem(repeated, [3, 1, 4])), [1, 25])
    assert_allclose(column_variances(ss.EntrySystem(sp.csc_array(MATRIX), [1, 2, 3, 4, 5])), [5, 9, 41])


def test_a_system_keeps_its_own_copy_of_the_arguments():
    matrix, weights = MATRIX.copy(), np.ones(3)
    systems = [
        ss.EntrySystem(matrix, 0.1),
        ss.DiscreteSystem(matrix, [matrix]),
        ss.LaplacianSystem(PATH, weights, noise=NOISE),
        ss.ParametricSystem(weights, np.diag, lambda w, rng: np.multiply(w, 2, out=w)),
    ]
    before = [sp.csr_array(system.redraw(0).matrix).toarray() for system in systems]
    assert_array_equal(weights, 1)
    matrix[:] = weights[:] = 7
    for system, expected in zip(systems, before, strict=True):
        assert_array_equal(sp.csr_array(system.redraw(0).matrix).toarray(), expected)


def test_an_adjacency_matrix_gives_its_laplacian():
    weights = abs(MATRIX + MATRIX.T) + 1
    system = ss.LaplacianSystem.from_adjacency(weights, noise=NOISE, diagonal=[1, 0, 0])
    assert_allclose(system.matrix.toarray(), np.diag(weights.sum(axis=1) + np.eye(3)[0]) - weights)


def test_a_dropped_edge_stays_dropped():
    rng = np.random.default_rng(0)
    observed = ss.LaplacianSystem([(-1, 0)] * 50, noise=ss.DroppedEdges(0.5)).redraw(rng)
    assert set(observed.weights) == {0, 2}
    assert set(observed.redraw(rng).weights[observed.weights == 0]) == {0}


def test_sparse_atoms_stay_sparse():
    eye = sp.eye_array(2000, format="csr")
    system = ss.DiscreteSystem(eye, [eye / 2, -eye / 2])
    assert all(sp.issparse(atom.matrix) for atom in system.atoms)
    assert ss.shift_factor(system, rng=0).beta == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ss.EntrySystem(MATRIX, -1), "std must not be negative"),
        (lambda: ss.EntrySystem(MATRIX, np.nan), "std must be finite"),
        (lambda: ss.EntrySystem(MATRIX, np.ones(3)), r"std must be one number, have shape \(3, 3\)"),
        (lambda: ss.EntrySystem(MATRIX[:2], 1), "matrix must be .*square"),
        (lambda: ss.EntrySystem(1j * MATRIX, 1), "real numbers"),
        (lambda: ss.DiscreteSystem(MATRIX, []), "one or more matrices"),
        (lambda: ss.DiscreteSystem(MATRIX, [np.eye(2)]), r"of shape \(3, 3\)"),
        (lambda: ss.DiscreteSystem([[1]], [[[0]], [[np.inf]]]), r"perturbations\[1\] must be finite"),
        (lambda: ss.LaplacianSystem(PATH, noise=0.5), "noise must be TwoPointNoise"),
        (lambda: ss.LaplacianSystem([0, 1], noise=NOISE), r"shape \(m, 2\)"),
        (lambda: ss.LaplacianSystem([(0, 1), (-2, 0)], noise=NOISE), r"edge 1 is \[-2, 0\]"),
        (lambda: ss.LaplacianSystem(PATH, noise=NOISE, size=1), r"edge 1 is \[0, 1\]"),
        (lambda: ss.LaplacianSystem(PATH, [1, -1, 1], noise=NOISE), "weights must not be negative.* edge 1"),
        (lambda: ss.LaplacianSystem(PATH, [1, 1], noise=NOISE), "each of the 3 edges"),
        (lambda: ss.LaplacianSystem([(-1, 0), (1, 2)], noise=NOISE), "nodes 1, 2 have no path to a boundary"),
        (lambda: ss.LaplacianSystem(PATH, [1, 0, 0], noise=NOISE), "nodes 1 have no path"),
        (lambda: ss.LaplacianSystem([(-1, 2**40)], noise=NOISE), "past the limit"),
        (lambda: ss.LaplacianSystem.from_adjacency([[0, 1], [2, 0]], noise=NOISE), "must be symmetric"),
        (lambda: ss.TwoPointNoise(1.5), "sigma must be between 0 and 1"),
        (lambda: ss.GammaNoise(-1), "sigma must be between"),
        (lambda: ss.DroppedEdges(0), "keep must be between"),
        (lambda: ss.WishartSystem(np.eye(3), 6), r"dof must exceed p \+ 3 = 6"),
        (lambda: ss.WishartSystem(np.diag([1, -1]), 20), "positive definite"),
        (lambda: ss.WishartSystem(MATRIX, 20), "symmetric"),
        (lambda: ss.WishartSystem(sp.eye_array(5000), 1e5), "toarray"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
