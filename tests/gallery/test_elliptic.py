import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, laplacian

from sparseshift import gallery


def dense_laplacian(edges):
    size = edges.max() + 1
    adjacency = coo_array((np.ones(len(edges)), edges.T), shape=(size, size)).toarray()
    return laplacian(adjacency + adjacency.T)


def test_the_square_is_the_kronecker_sum_of_two_paths():
    path = 25 * (2 * np.eye(4) - np.eye(4, k=1) - np.eye(4, k=-1))
    assert_allclose(gallery.elliptic_path(5).matrix.toarray(), path)
    assert_allclose(gallery.elliptic_square(4).matrix.toarray(), np.kron(path, np.eye(4)) + np.kron(np.eye(4), path))


def test_an_observed_path_has_each_weight_off_by_half():
    observed = gallery.elliptic_path(100).redraw(np.random.default_rng(0)).matrix
    assert set(-observed.diagonal(1) / 100**2) == {0.5, 1.5}


def test_the_social_graph_is_connected_and_has_hubs():
    matrix = dense_laplacian(gallery.social_graph())
    assert connected_components(matrix != 0)[0] == 1
    assert matrix.diagonal().max() > 10 * matrix.diagonal().mean()
    assert_allclose(gallery.sparsified_graph().matrix.toarray(), matrix + np.eye(620))


def test_grounding_deletes_rows_and_columns_and_loops_count_for_nothing():
    edges = np.array([[0, 1], [1, 2], [2, 2], [2, 3], [3, 0], [1, 3], [4, 1]])
    free = [0, 2, 4]
    matrix = gallery.perturbed_graph(edges, grounded=[1, 3]).matrix.toarray()
    assert_allclose(matrix, dense_laplacian(edges)[np.ix_(free, free)])


def test_a_small_graph_needs_its_own_grounded_nodes():
    with pytest.raises(ValueError, match="grounded names nodes 60, 100"):
        gallery.perturbed_graph([[0, 1], [1, 2]])
