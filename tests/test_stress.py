"""Systems, shifts, estimators and solvers crossed with extreme input. Each case gives a right answer or a clear error.

Set ``STRESS_EXAMPLES`` for a longer run.
"""

import os
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import sparseshift as ss

from . import oracle

MANY = settings(max_examples=int(os.environ.get("STRESS_EXAMPLES", 250)))
SOLVERS = ["auto", "lu", "krylov", "gmres-amg"]
DRAWN = ["taylor", "taylor-published", "bootstrap"]
FORMS = ["csr", "dense", "float32", "read-only", "strided", "shuffled", "coo", "csc", "int64", "strided dense"]
SCALES = [1.0, 1.0, 0.0, 1e-150, 1e150, 1e-29, 1e29]


def frozen(array):
    array.flags.writeable = False
    return array


def strided(array):
    return np.repeat(array, 2, axis=-1)[..., ::2]


def disguised_vector(array, form):
    if form == "float32" and np.array_equal(array, array.clip(-1e30, 1e30).astype(np.float32)):
        return array.astype(np.float32)
    return frozen(strided(array) if "strided" in form else array.copy())


def disguised(dense, form, rng):
    """The same matrix, stored awkwardly."""
    if form in ("dense", "strided dense"):
        return disguised_vector(dense.T.copy(), form).T
    matrix = sp.csr_array(dense)
    if form in ("shuffled", "coo"):  # each entry in two halves, with the columns out of order
        rows, columns = (np.tile(index, 2) for index in dense.nonzero())
        order = np.lexsort([rng.random(len(rows)), rows])
        rows, columns = rows[order], columns[order]
        halves = dense[rows, columns] / 2
        if form == "coo":
            return sp.coo_array((halves, (rows, columns)), shape=dense.shape)
        return sp.csr_array((halves, columns, 2 * matrix.indptr), shape=dense.shape)
    if form == "csc":
        return sp.csc_matrix(dense)
    matrix.data = disguised_vector(matrix.data, form)
    indices = (part.astype(np.int64 if form == "int64" else np.int32) for part in (matrix.indices, matrix.indptr))
    matrix.indices, matrix.indptr = (frozen(strided(part) if form == "strided" else part) for part in indices)
    return matrix


def stored(matrix):
    parts = [getattr(matrix, name, None) for name in ("data", "indices", "indptr", "coords")]
    return [np.array(part).tolist() for part in (parts if sp.issparse(matrix) else [matrix])]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def options_for(rng, definite=False):
    shift = pick(rng, ["none", "scalar", "scalar", "matrix", "adaptive", "adaptive"])
    norm = pick(rng, ["l2", "l2", "residual"] + 2 * definite * ["energy"])
    options = {"shift": shift, "norm": norm, "prior": pick(rng, ["rhs", "isotropic"]), "rng": 0}
    if shift == "scalar":
        options["estimator"] = pick(rng, ["auto", "analytic", *DRAWN] + (norm == "energy") * ["soft", "accelerated"])
        options["samples"] = None if options["estimator"] in ("auto", "analytic") else 3
    return options | {"solver": pick(rng, SOLVERS + definite * ["cholesky"])}


def assert_close(found, expected, tolerance, size=None):
    size = np.linalg.norm(expected, axis=0) if size is None else size
    assert (np.linalg.norm(found - expected, axis=0) <= tolerance * size).all()


def stiffness_of(case):
    """The condition number, counting the cancellation in I - γP."""
    values = np.linalg.svd(case.A, compute_uv=False)
    return (values[0] + 1) / max(values[-1], 1e-300)


def assert_right(case, b, options, x, plugin, beta, report):
    """`b`, `x` and `plugin` are blocks of moderate size."""
    assert np.isfinite(x).all()
    condition, rtol = stiffness_of(case), options.get("rtol", 1e-8)
    assert_close(case.A @ plugin, b, rtol + 1e-15 * condition)
    if options["shift"] == "none":
        assert np.array_equal(x, plugin)
    elif options["shift"] == "matrix" and case.directions is not None:
        assert_close(x, oracle.matrix_shift(case) @ b, 10 * rtol * condition, np.linalg.norm(plugin, axis=0))
    elif options["shift"] == "scalar":
        assert np.all(beta >= 0)
        assert_close(x, (1 - beta) * plugin, 1e-14)
        if report.estimator == "analytic" and not report.samples and not report.notes and condition < 1e4:
            for column, found in zip(b.T, np.broadcast_to(beta, b.shape[1]), strict=True):
                own = column if options["prior"] == "rhs" else None
                if case.directions is not None and (own is None or own.any()):
                    expected = oracle.second_order_beta(case, options["norm"], b=own)
                    assert found == pytest.approx(expected, rel=1e-7 if report.solver == "lapack" else 0.1, abs=1e-6)


def sides(rng, size):
    """Right-hand sides that single precision holds exactly, and a scale for each."""
    b = rng.integers(-8, 9, (size, pick(rng, [1, 1, 3]))) / 4 + pick(rng, [0, 0, 100])
    scales = np.array([pick(rng, SCALES) for _ in b.T])
    return b * (scales > 0), np.where(scales > 0, scales, 1)


def chain(rng):
    """A table of counts with the endings in its last column. Rows may be empty, or only loop."""
    size, degree = pick(rng, [1, 2, 3, 8, 8, 20, 150]), pick(rng, [1, 2, 5])
    table, reach = np.zeros((size, size + 1)), pick(rng, [1, size])
    for state, row in enumerate(table):
        np.add.at(row, (state + rng.integers(-reach, reach + 1, degree)) % size, rng.integers(1, 6, degree))
    table[:, size] = rng.random(size) < pick(rng, [0, 0.2, 1])
    table *= pick(rng, [1, 1, 1, 1.25, 1e12, 10.0 ** rng.integers(13, size=(size, 1))])
    table[1:][rng.random(size - 1) < pick(rng, [0, 0, 0.3])] = 0
    return table


def markov_case(table, gamma):
    size, visits = len(table), table.sum(axis=1, keepdims=True)
    law = np.where(visits > 0, table / np.maximum(visits, 1), table.sum(axis=0) / table.sum())
    directions = oracle.markov_directions(table, gamma) if size <= 20 else None
    return oracle.Case(None, np.eye(size) - gamma * law[:, :size], directions)


def assert_excused(error, case, options, gamma=0.0):
    """The error must name a cause that the case really has."""
    message, stiffness = str(error), stiffness_of(case)
    if "bootstrap draw" in message:
        assert options.get("estimator") == "bootstrap"
        assert gamma > 0.999
    elif "trapped" in message:
        assert gamma == 1
        assert stiffness > 1e14
    elif "rtol" in message or "singular" in message:
        assert stiffness > 1e7 or (options["solver"] != "auto" and 'solver="' in message and stiffness > 1e5)
    else:
        raise error


@MANY
@given(st.integers(0, 2**32))
def test_chains(seed):
    rng = np.random.default_rng(seed)
    table, gamma = chain(rng), pick(rng, [0, 1e-300, 0.5, 0.9, 0.99, 1 - 1e-5, 1 - 1e-9, 1])
    case, form, options = markov_case(table, gamma), pick(rng, FORMS), options_for(rng)
    (b, scales), counts = sides(rng, len(table)), disguised(table[:, :-1], form, rng)
    if gamma == 1 - 1e-9:
        options["rtol"] = pick(rng, [1e-8, 1e-5])
    rewards, ends, before = disguised_vector(b * scales, form), disguised_vector(table[:, -1], form), stored(counts)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", ss.UnsampledWarning)
        try:
            found = ss.estimate_values(counts, rewards, gamma=gamma, ends=ends, **options)
        except (ValueError, ss.ConvergenceError) as error:
            assert_excused(error, case, options, gamma)
            return
    assert len(warned) == (not table.any(axis=1).all())
    assert stored(counts) == before
    x, plugin = found.values / scales, found.plugin / scales
    assert_right(case, b, options, x, plugin, found.beta, found.report)
    assert not x[:, ~b.any(axis=0)].any()
    if table.sum(axis=1).min() >= 1e12 and gamma <= 0.99:
        assert_close(x, plugin, 1e-4)
    # The adaptive shift has no closed form, but it cannot depend on units or storage.
    if options["shift"] == "adaptive" and gamma <= 0.99 and not warned:
        plain = ss.estimate_values(table[:, :-1], b, gamma=gamma, ends=table[:, -1], **options)
        assert_close(x, plain.values, 1e-2, np.linalg.norm(plugin, axis=0))
        assert np.isfinite(found.stderr).all()


@MANY
@given(st.integers(0, 2**32))
def test_general_systems(seed):
    rng = np.random.default_rng(seed)
    kind, form, unit = pick(rng, list(oracle.CASES)[1:]), pick(rng, FORMS), pick(rng, [1, 1, 2.0**-200, 2.0**200])
    size = pick(rng, [1, 2, 3, 8] + [140] * (kind == "discrete") + [30] * (kind != "wishart"))
    case = oracle.CASES[kind](size, rng, pick(rng, [1, 1, 1e-6]))
    system, A = case.system, disguised(case.A * unit, form, rng)
    if kind == "entry":
        system = ss.EntrySystem(A, disguised(system.std.toarray() * unit, form, rng))
    elif kind == "wishart":
        system = ss.WishartSystem(A, system.dof)
    elif kind == "discrete":
        system = ss.DiscreteSystem(A, [disguised(Z * unit, form, rng) for Z in system.perturbations])
    else:
        edges, weights = frozen(strided(system.edges)), disguised_vector(system.weights * unit, form)
        system = ss.LaplacianSystem(edges, weights, noise=system.noise, diagonal=system.diagonal * unit)
    options, (b, scales) = options_for(rng, kind in oracle.DEFINITE), sides(rng, size)
    found = ss.solve(system, disguised_vector(b * scales, form), **options)
    x, plugin = found.x * unit / scales, found.plugin * unit / scales
    assert_right(case, b, options, x, plugin, found.beta, found.report)
    assert_close(x, ss.solve(case.system, b, **options).x, 1e-2, np.linalg.norm(plugin, axis=0))
