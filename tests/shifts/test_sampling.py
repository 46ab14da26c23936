"""The Monte Carlo estimators: what they converge to, their standard errors, their cost, and when they stop."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import splu

import sparseshift as ss
from sparseshift import gallery

from .. import oracle

PAPER = {"norm": "residual", "prior": "isotropic"}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def agrees(found, expected, precision):
    """Within four standard errors, which are small enough to make that a test."""
    return abs(found.beta - expected) <= 4 * found.stderr <= precision * abs(expected)


def sampled(A, noise, unbiased):
    """The atoms, hidden so that they must be drawn."""
    return ss.ParametricSystem(A, np.asarray, lambda w, rng: w + noise[rng.integers(len(noise))], unbiased=unbiased)


def torus(side, visits=8):
    chain = gallery.torus(side, drift=True, gamma=0.9)
    return ss.MarkovSystem(chain.sample(visits, rng=0), gamma=chain.gamma), chain.rewards


@pytest.mark.parametrize(("norm", "name"), oracle.objectives())
@pytest.mark.parametrize("estimator", ["bootstrap", "taylor"])
def test_draws_and_probes_converge_to_the_definition(rng, estimator, norm, name):
    A, noise = oracle.atoms(40, rng, symmetric=norm == "energy")
    b, options, keywords = oracle.setting(name, 40, rng)
    found = ss.shift_factor(sampled(A, noise, True), b, norm=norm, estimator=estimator, samples=150, rng=1, **options)
    beta = oracle.exact_beta if estimator == "bootstrap" else oracle.series_beta
    assert agrees(found, beta(A, noise, norm, **keywords), 0.3)


@pytest.mark.parametrize("estimator", ["bootstrap", "taylor"])
def test_the_bias_of_a_nonlinear_map_is_part_of_the_factor(estimator):
    system = ss.ParametricSystem(1.0, lambda w: [[w**-2]], lambda w, rng: w * rng.choice([0.9, 1.2]))
    beta = oracle.exact_beta if estimator == "bootstrap" else oracle.series_beta
    expected = beta(np.eye(1), [np.array([[w**-2 - 1]]) for w in (0.9, 1.2)])
    assert agrees(ss.shift_factor(system, estimator=estimator, samples=1500, rng=0), expected, 0.25)


@pytest.mark.parametrize(("norm", "name"), oracle.objectives())
@pytest.mark.parametrize("kind", ["markov", "laplacian"])
def test_probes_converge_to_the_exact_traces(rng, kind, norm, name):
    case = oracle.CASES["laplacian" if norm == "energy" else kind](10, rng)
    b, options, keywords = oracle.setting(name, 10, rng)
    found = ss.shift_factor(case.system, b, norm=norm, estimator="analytic", samples=1000, rng=1, **options)
    assert agrees(found, oracle.second_order_beta(case, norm, **keywords), 0.3)


@pytest.mark.parametrize("kind", oracle.CASES)
def test_each_systems_draws_give_its_analytic_factor(rng, kind):
    case = oracle.CASES[kind](6, rng)
    found = ss.shift_factor(case.system, estimator="taylor", samples=400, rng=1)
    assert abs(found.beta - oracle.second_order_beta(case)) <= 4 * found.stderr + 1e-12 <= 0.25 * found.beta


@pytest.mark.parametrize("prior", ["rhs", "isotropic"])
@pytest.mark.parametrize("norm", ["l2", "residual", "energy"])
def test_the_bootstrap_finds_the_exact_wishart_factor(rng, norm, prior):
    A, b, dof = oracle.definite(4, rng) * np.outer([1, 1, 2, 4], [1, 1, 2, 4]), rng.standard_normal(4), 30
    B, G = np.linalg.matrix_power(A, ["l2", "energy", "residual"].index(norm)), np.linalg.inv(A)
    R = np.outer(b, b) if prior == "rhs" else np.eye(4)
    kappa, m = np.trace(B @ G) * np.trace(R @ G) / np.trace(R @ G @ B @ G), dof - 4
    expected, system = 1 - m * (m - 3) / (dof * (m - 1 + kappa)), ss.WishartSystem(A, dof)
    exact = ss.shift_factor(system, b, norm=norm, prior=prior)
    assert (exact.beta, exact.stderr, exact.report.estimator) == (pytest.approx(expected), 0, "closed-form")
    found = ss.shift_factor(system, b, norm=norm, prior=prior, estimator="bootstrap", samples=600, rng=1)
    assert agrees(found, expected, 0.2)


@pytest.mark.parametrize("estimator", ["analytic", "taylor", "bootstrap"])
def test_the_standard_error_is_the_scatter_between_seeds(estimator):
    system, _ = torus(7)
    runs = [ss.shift_factor(system, estimator=estimator, samples=8, rng=seed, **PAPER) for seed in range(40)]
    assert np.std([run.beta for run in runs]) == pytest.approx(np.mean([run.stderr for run in runs]), rel=0.35)


def test_a_large_chain_has_an_honest_standard_error_from_two_probes():
    system, _ = torus(110)
    truth = ss.shift_factor(system, samples=64, rng=99, **PAPER).beta
    runs = [ss.shift_factor(system, rng=seed, **PAPER) for seed in range(20)]
    assert {run.samples for run in runs} == {2}
    assert 0.4 < np.sqrt(np.mean([((run.beta - truth) / run.stderr) ** 2 for run in runs])) < 1.5


@pytest.mark.parametrize("options", [PAPER, {"norm": "l2", "prior": "rhs"}, {"norm": "l2", "prior": "isotropic"}])
def test_stopping_by_itself_costs_about_one_percent_of_the_gain(options):
    system, rewards = torus(14)
    truth = ss.shift_factor(system, rewards, samples=4000, rng=99, **options).beta
    runs = [ss.shift_factor(system, rewards, rng=seed, **options) for seed in range(20)]
    assert np.mean([(run.beta / truth - 1) ** 2 for run in runs]) < 0.015
    assert np.median([run.samples for run in runs]) < 100


def test_one_sample_has_no_standard_error():
    assert ss.shift_factor(torus(4)[0], estimator="taylor", samples=1, rng=0).stderr == np.inf


def test_a_factor_that_does_not_settle_says_so():
    system = ss.ParametricSystem(1.0, lambda w: [[w]], lambda w, rng: w + 1e-3 * rng.standard_normal())
    assert any("not settled" in note for note in ss.shift_factor(system, rng=1).report.notes)


class CountingLU:
    set_ups = 0

    def set_up(self, matrix):
        self.set_ups += 1
        return _Factors(splu(sp.csc_array(matrix)))


class _Factors:
    def __init__(self, factors):
        self.factors = factors

    def solve(self, b, *, transpose, rtol):
        return self.factors.solve(b, "T" if transpose else "N")


@pytest.mark.parametrize(
    ("estimator", "set_ups"), [("taylor", 1), ("taylor-published", 1), ("analytic", 1), ("bootstrap", 21)]
)
def test_one_set_up_serves_every_sample_and_the_final_solve(estimator, set_ups):
    (system, rewards), solver = torus(12), CountingLU()
    found = ss.solve(system, rewards, shift="scalar", estimator=estimator, samples=20, solver=solver, rng=0)
    assert (solver.set_ups, found.report.samples) == (set_ups, 20)


@pytest.mark.parametrize("solver", ["auto", "lu", "krylov", "gmres-amg"])
def test_every_solver_is_set_up_once_and_finds_the_same_factor(solver):
    system, rewards = torus(20)
    options = {"shift": "scalar", "estimator": "taylor", "samples": 16, "rng": 0, **PAPER}
    found = ss.solve(system, rewards, solver=solver, **options)
    assert found.report.setups == 1
    assert found.beta == pytest.approx(ss.solve(system, rewards, solver=CountingLU(), **options).beta, rel=0.01)


@pytest.mark.parametrize("estimator", ["bootstrap", "taylor", "analytic"])
def test_one_seed_gives_one_answer_for_any_workers_and_executor(estimator):
    system, rewards = torus(48)

    def run(rng=5, **options):
        found = ss.shift_factor(system, rewards, estimator=estimator, rng=rng, **options)
        return found.beta, found.stderr, found.samples

    alone = run(workers=1)
    with ThreadPoolExecutor(3) as executor:
        assert run(executor=executor) == pytest.approx(alone, rel=1e-8)
    assert run(workers=2) == pytest.approx(alone, rel=1e-8)
    assert run(rng=6) != alone


@pytest.mark.parametrize(
    "system",
    [
        ss.DiscreteSystem(np.eye(2), [np.diag([1.0, 0]), np.diag([-1.0, 0])]),
        gallery.elliptic_path(8, noise=ss.DroppedEdges(0.5)),
        gallery.elliptic_square(30, noise=ss.DroppedEdges(0.5)),
        ss.MarkovSystem([[3]], gamma=1, ends=[1]),
    ],
    ids=repr,
)
def test_a_singular_draw_is_never_dropped(system):
    with pytest.raises(ss.SingularMatrixError, match=r'bootstrap draw .* singular.*estimator="taylor"'):
        ss.shift_factor(system, np.ones(system.size), estimator="bootstrap", samples=50, rng=0)


def test_noise_past_the_reach_of_the_series_goes_to_the_bootstrap():
    turn = np.array([[0.0, 2.0], [-2.0, 0.0]])
    system = sampled(np.eye(2), [turn, -turn], True)
    found = ss.shift_factor(system, rng=0)
    assert found.beta == pytest.approx(oracle.exact_beta(np.eye(2), [turn, -turn]), abs=1e-9)
    assert (found.report.estimator, "too large" in found.report.notes[0]) == ("bootstrap", True)
    forced = ss.shift_factor(system, estimator="taylor", rng=0)
    assert (forced.beta, "too large" in forced.report.notes[0]) == (0, True)
