"""Every rank builds the whole of a small problem, keeps its rows, and compares with SciPy or dense algebra."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import connected_components

from sparseshift import gallery
from sparseshift.errors import ConvergenceError, TooLargeError
from sparseshift.linalg.partition import Partition
from sparseshift.linalg.ranks import Ownership, SplitPartition


def share(ranks, matrix, empty=None):
    """This rank's partition, rows and slice. The rank `empty` gets no rows, unless it is alone."""
    weights = np.array([(rank + 2) * (rank != empty or ranks.size == 1) for rank in range(ranks.size)])
    edges = np.r_[0, weights.cumsum()] * matrix.shape[0] // weights.sum()
    mine = slice(*edges[ranks.rank : ranks.rank + 2])
    ownership = Ownership(ranks, int(mine.stop - mine.start))
    rows, ghosts = ownership.localize(sp.csr_array(matrix)[mine].sorted_indices(), both_ways=True)
    return SplitPartition(ownership, ghosts), rows, mine


def random_links(size, degree, seed):
    return sp.random_array((size, size), density=degree / size, format="csr", rng=seed)


def walk(side=14):
    counts = gallery.torus(side, drift=True).sample(12, rng=0).counts
    return sp.csr_array(counts / counts.sum(axis=1)[:, None])


@pytest.mark.parametrize("empty", [None, 0, 1])
def test_halos_and_the_transpose(ranks, empty):
    matrix, x = random_links(50, 3, 0), np.random.default_rng(0).random((50, 3))
    partition, rows, mine = share(ranks, matrix, empty)
    assert_array_equal(rows.indices, rows.copy().tocoo().tocsr().indices)
    assert_allclose(rows @ partition.with_ghosts(x[mine]), (matrix @ x)[mine])
    assert_allclose(partition.add_to_owners(rows.T @ x[mine]), (matrix.T @ x)[mine])
    assert_array_equal(partition.transposed(rows).toarray(), matrix.T.toarray()[mine][:, partition.numbers])
    for vector in (x[:, 0] > 0.5, np.arange(50), np.arange(50, dtype=np.int8)):
        assert_array_equal(partition.with_ghosts(vector[mine]), vector[partition.numbers])
    assert_allclose(partition.sum(x[mine].sum(axis=0)), x.sum(axis=0))
    assert partition.sum(sum(x[mine, 0].tolist())) == pytest.approx(x[:, 0].sum())  # an integer 0 on the empty rank
    assert_array_equal(partition.signs(3, 7), Partition(50).signs(3, 7)[mine])
    assert_array_equal(partition.gather(partition.sample(9) + partition.first), Partition(50).sample(9))


def shuffled_paths():
    """A long cycle that a long path leads into, numbered so that nearly every step changes rank."""
    order = np.random.default_rng(0).permutation(600)
    return sp.csr_array((np.ones(600), (order, np.r_[order[1:], order[300]])), shape=(600, 600))


@pytest.mark.parametrize("graph", [random_links(90, 0.8, 1), random_links(90, 1.6, 2), shuffled_paths()])
@pytest.mark.parametrize("connection", ["weak", "strong"])
def test_parts_that_straddle_ranks(ranks, graph, connection):
    partition, rows, mine = share(ranks, graph, empty=1 if ranks.size > 2 and connection == "weak" else None)
    parts = getattr(partition, f"{connection}_parts")(rows)
    count, labels = connected_components(graph, connection=connection)
    names = partition.gather(parts.names[parts.labels])
    assert_array_equal(names[:, None] == names, labels[:, None] == labels)
    assert_array_equal(parts.names[parts.column_labels], names[partition.numbers])
    assert partition.sum(parts.counted_here.sum()) == count
    x = np.random.default_rng(0).random(len(labels))
    whole, links = Partition(len(x)), rows.tocoo()
    assert_array_equal(partition.reaching(rows, x[mine] < 0.01), whole.reaching(graph, x < 0.01)[mine])
    joined, linked = partition.joined(parts, links.row, links.col), connected_components(graph, directed=False)[1]
    if linked.any():
        assert_allclose(joined.sums(x[mine])[joined.labels], np.bincount(linked, x)[linked[mine]])
    else:
        assert joined is None
    assert_allclose(parts.sums(x[mine])[parts.labels], np.bincount(labels, x)[labels[mine]])


@pytest.mark.parametrize(
    ("solver", "empty"), [("auto", 1), ("petsc", None), ("petsc", 0), ("gmres-amg", 1), ("lu", None)]
)
def test_solves_with_updates_and_their_transposes(ranks, solver, empty):
    P, rng = walk(), np.random.default_rng(0)
    size = P.shape[0]
    partition, rows, mine = share(ranks, P, empty)
    names, left, b = rng.integers(4, size=size) * 50, -0.04 * rng.random(size), rng.standard_normal((size, 2))
    right = 1 / np.bincount(names)[names]
    dense = np.eye(size) - 0.9 * P + np.outer(left, right) * (names[:, None] == names) + left[:, None] / size
    operator = partition.operator(rows, np.full(partition.owned, -0.9), 1.0)
    operator = partition.updated(operator, left[mine], right[mine], partition.groups(names[mine]))
    operator = partition.updated(operator, left[mine], np.full(partition.owned, 1 / size))
    inverse = partition.inverse(operator, solver)
    for transpose in (False, True):
        x = inverse.solve(1e-200 * b[mine], rtol=1e-10, transpose=transpose)
        assert_allclose(1e200 * x, np.linalg.solve(dense.T if transpose else dense, b)[mine], atol=1e-7)
    assert not inverse.log.switches


def test_a_stiff_chain_in_no_order_is_repartitioned(ranks):
    order = np.random.default_rng(0).permutation(90**2)
    P, x = walk(90)[order][:, order], np.sin(order / 500)
    partition, rows, mine = share(ranks, P, empty=0 if ranks.size > 2 else None)
    left, right = np.full(len(x), -1e-5), np.full(len(x), 2 / len(x))
    operator = partition.operator(rows, np.full(partition.owned, -0.9999), 1.0)
    inverse = partition.inverse(partition.updated(operator, left[mine], right[mine], partition.groups(order[mine] % 2)))
    for transpose in (False, False, False, True):
        A = P.T if transpose else P
        b = x - 0.9999 * A @ x + left * np.bincount(order % 2, right * x)[order % 2]
        assert_allclose(inverse.solve(b[mine], rtol=1e-10, transpose=transpose)[:, 0], x[mine], atol=1e-5)
    assert inverse.log.solver.endswith("repartitioned")


def test_tiny_entries_keep_their_digits_and_zeros_are_exact(ranks):
    ruin = sp.diags_array([0.7, 0.3], offsets=[-1, 1], shape=(60, 60))
    P, b = sp.block_diag([ruin, 0.5 * walk(4)], format="csr"), 0.3 * (np.arange(76) == 59)
    partition, rows, mine = share(ranks, P)
    inverse = partition.inverse(partition.operator(rows, np.full(partition.owned, -1.0), 1.0), "petsc")
    exact = np.r_[((7 / 3) ** np.arange(1, 61) - 1) / ((7 / 3) ** 61 - 1), np.zeros(16)]
    assert_allclose(inverse.solve(b[mine], rtol=1e-8, entrywise=True)[:, 0], exact[mine], rtol=1e-6)


def test_the_options_database_chooses_the_solver(ranks, petsc_options):
    partition, rows, mine = share(ranks, P := walk())
    operator, b = partition.operator(rows, np.full(partition.owned, -0.9), 1.0), np.sin(np.arange(P.shape[0]))
    petsc_options.insertString("-ksp_type richardson -pc_type jacobi")
    inverse = partition.inverse(operator)
    assert_allclose(
        inverse.solve(b[mine], rtol=1e-3)[:, 0], np.linalg.solve(np.eye(len(b)) - 0.9 * P, b)[mine], atol=0.1
    )
    assert inverse.log.iterations > 15
    petsc_options["ksp_max_it"] = 2
    with pytest.raises(ConvergenceError, match="stalled"):
        partition.inverse(operator).solve(b[mine], rtol=1e-8)
    petsc_options["pc_type"] = "nonsense"
    with pytest.raises(ValueError, match=r"(?s)PETSC_OPTIONS.*nonsense"), ranks.together():
        partition.inverse(operator).solve(b[mine], rtol=1e-8)
    assert set(petsc_options.getAll()) >= {"pc_type"}
    assert "ksp_pc_side" not in petsc_options.getAll()


@pytest.mark.parametrize("meetings", [0, 2])
def test_one_ranks_error_is_raised_on_all(ranks, meetings):
    def work():
        with ranks.together(), ranks.together():
            if ranks.rank == ranks.size - 1:
                raise MemoryError("no room")
            for _ in range(meetings):
                ranks.reduce(1, "SUM")

    with pytest.raises(MemoryError, match="no room"):
        work()
    assert ranks.reduce(1, "SUM") == ranks.size


def test_ranks_that_make_different_calls_are_told(ranks):
    if ranks.size > 1:
        with pytest.raises(RuntimeError, match="out of step"):
            ranks.reduce(np.zeros(1 + ranks.rank), "SUM")


def test_more_states_than_petsc_can_index_are_refused(ranks):
    if ranks.petsc.IntType is np.int32:
        with pytest.raises(TooLargeError, match="--with-64-bit-indices"):
            Ownership(ranks, 2**31 // ranks.size + 1)


@pytest.mark.parametrize("kind", ["chain", "definite", "zero diagonal", "dense"])
def test_petsc_on_one_process(kind):
    from sparseshift.linalg.operators import DenseOperator, SparseOperator
    from sparseshift.linalg.solvers import Inverse

    P, eye = walk(), sp.eye_array(196)
    matrices = {"definite": 3 * eye - P - P.T, "zero diagonal": (eye - 0.9 * P).tocsr()[::-1]}
    A = sp.csr_array(matrices.get(kind, eye - 0.99 * P)).sorted_indices()
    inverse = Inverse(DenseOperator(A.toarray()) if kind == "dense" else SparseOperator(A), "petsc", kind == "definite")
    x = np.random.default_rng(0).standard_normal((196, 2))
    assert_allclose(inverse.solve(A @ x, rtol=1e-11), x, atol=1e-7)
    assert_allclose(inverse.solve(A.T @ x, rtol=1e-11, transpose=True), x, atol=1e-7)
    assert inverse.log.solver.startswith("petsc")
