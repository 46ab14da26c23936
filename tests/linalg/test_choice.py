"""What ``solver="auto"`` picks, and when it changes its mind."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparseshift as ss
from sparseshift import gallery
from sparseshift.inputs import as_operator
from sparseshift.linalg.solvers import Inverse


def report_on(chain, rewards=None, **options):
    counts, rewards = chain.sample(8, rng=0), chain.rewards if rewards is None else rewards
    estimate = ss.estimate_values(counts, rewards, gamma=chain.gamma, shift="none", **options)
    product = estimate.plugin - chain.gamma / 8 * (counts.counts @ estimate.plugin)
    assert np.linalg.norm(product - rewards) <= 1.01e-8 * np.linalg.norm(rewards)
    return estimate.report


@pytest.mark.parametrize(
    ("make", "solver", "most_iterations"),
    [
        (lambda: gallery.ring(16), "lapack", 0),
        (lambda: gallery.corridor(200), "substitution", 0),
        (lambda: gallery.corridor(100_000), "substitution", 0),
        (lambda: gallery.long_episodes(50_000).renumbered(0), "substitution", 0),
        (lambda: gallery.Chain(sp.eye_array(1000), np.ones(1000), 0.9), "substitution", 0),
        (lambda: gallery.ring(50_000, gamma=0.99999), "skyline", 0),
        (lambda: gallery.nearly_decomposable(500), "skyline", 100),
        (lambda: gallery.star(100_001), "krylov", 30),
        (lambda: gallery.random_graph(50_000, gamma=0.999999), "krylov", 40),
        (lambda: gallery.power_law_graph(50_000), "krylov", 40),
        (lambda: gallery.torus(200, 2), "krylov", 60),
        (lambda: gallery.torus(200, 2, gamma=0.999).renumbered(0), "renumbered", 200),
        (lambda: gallery.torus(35, 3, gamma=0.9).renumbered(0), "krylov", 30),
    ],
)
def test_each_kind_of_chain_gets_a_fitting_method(make, solver, most_iterations):
    report = report_on(make())
    assert report.solver == solver
    assert report.iterations <= most_iterations


def test_krylov_does_not_break_down_on_a_corridor():
    for chain in (gallery.corridor(200), gallery.corridor(100_000), gallery.corridor(200).renumbered(0)):
        assert report_on(chain, solver="krylov").setups == 1


def test_many_right_hand_sides_are_worth_a_factorization():
    report = report_on(gallery.torus(40, 2), np.random.default_rng(0).random((1600, 200)))
    assert report.solver == "lu"
    assert "more right-hand sides; switched to lu" in report.switches[0]


def test_a_stalled_method_is_replaced_and_similar_matrices_skip_it():
    """A long, stiff strip, too wide for the skyline."""
    along, across = (sp.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(n, n)).tolil() for n in (3000, 16))
    across[0, 0] = across[-1, -1] = -1
    matrix = sp.csr_array(-sp.kronsum(along, across))
    inverse, b = Inverse(as_operator(matrix, "A")), np.ones((48_000, 1))
    assert np.linalg.norm(matrix @ inverse.solve(b, rtol=1e-7) - b) <= 1e-7 * np.linalg.norm(b)
    assert inverse.log.switches[0].startswith("krylov stalled at")
    nearby = inverse.nearby(as_operator(2 * matrix, "A"))
    nearby.solve(b, rtol=1e-7)
    assert (nearby.log.solver, nearby.log.switches) == (inverse.log.solver, [])


def test_a_forced_factorization_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "500")
    with pytest.raises(ss.TooLargeError, match=r'would need about .* may use 0.5 GB; use solver="auto"'):
        report_on(gallery.torus(50, 3), solver="lu")


@pytest.mark.parametrize(("centre", "solver"), [(4.5, "krylov"), (1.0, "lu")])
def test_without_dominance_sweeps_get_a_short_trial(centre, solver):
    line = sp.diags_array([-1.0, centre / 2, -1.0], offsets=[-1, 0, 1], shape=(100, 100))
    matrix, rng = sp.csr_array(sp.kronsum(line, line)), np.random.default_rng(0)
    matrix.data += 0.15 * rng.standard_normal(matrix.nnz)
    inverse, b = Inverse(as_operator(matrix, "A")), rng.random((10_000, 1))
    assert np.linalg.norm(matrix @ inverse.solve(b, rtol=1e-8) - b) <= 1e-8 * np.linalg.norm(b)
    assert inverse.log.solver == solver
    assert inverse.log.iterations < 60
