import numpy as np
import pytest
from scipy.stats import ortho_group

from sparseshift.dense import (
    LinearShrinkage,
    sample_wishart,
    spectral_divergence,
    stein_constant,
    stein_loss,
    stein_risk,
    tune_shrinkage,
)
from sparseshift.dense.nonlinear import tuned_nonlinear

S = np.diag([4.0, 1.0])


def root(l):
    return np.sqrt(l * l.mean())


def root_slopes(l):
    return (l.mean() + l / len(l)) / (2 * root(l))


def root_divergence(l):
    """In closed form, and free of cancellation at ties."""
    i, j = np.triu_indices(len(l), 1)
    return root_slopes(l).sum() + (np.sqrt(l.mean()) / (np.sqrt(l[i]) + np.sqrt(l[j]))).sum()


def apply_rule(rule, matrix):
    l, vectors = np.linalg.eigh(matrix)
    return (vectors * rule(l)) @ vectors.T


def test_loss_matches_its_definition_in_any_units():
    estimate, truth = sample_wishart(9, np.eye(4), size=2, rng=0)
    ratio = np.linalg.solve(truth, estimate)
    expected = np.trace(ratio) - np.linalg.slogdet(ratio)[1] - 4
    units = np.outer(*2 * [[1e-150, 1, 1e9, 1e150]])
    assert stein_loss(estimate, truth) == pytest.approx(expected, rel=1e-12)
    assert stein_loss(estimate * units, truth * units) == pytest.approx(expected, rel=1e-12)


def test_tiny_loss_keeps_its_digits():
    assert stein_loss(1 + 1e-8, 1) == pytest.approx(0.5e-16, rel=1e-6, abs=0)


@pytest.mark.parametrize(("n", "expected"), [(8, -0.413314413), (10, -0.323887)])
def test_constant(n, expected):
    assert stein_constant(n, 2) == pytest.approx(expected, abs=1e-9 if n == 8 else 1e-6)


def test_constant_is_the_bias_of_the_log_determinant():
    logs = np.linalg.slogdet(sample_wishart(6.5, np.eye(4), 40_000, rng=0) / 6.5)[1]
    assert abs(logs.mean() - stein_constant(6.5, 4)) < 4 * logs.std() / 200


@pytest.mark.parametrize(
    ("eigenvalues", "n", "intensity", "shrunk", "D", "risk", "digits"),
    [
        ([4, 1], 8, 0, [4, 1], 3, 0.413314413, 9),
        ([4, 1], 8, 0.5, [3.25, 1.75], 2, 0.162900490, 9),
        ([4, 1], 8, 1, [2.5, 2.5], 1, 0.170152311, 9),
        ([9, 1], 10, 0.25, [8, 2], 2.5, 0.270745, 6),
    ],
)
@pytest.mark.parametrize("built_in", [True, False])
def test_worked_examples(eigenvalues, n, intensity, shrunk, D, risk, digits, built_in):
    rule = LinearShrinkage(intensity) if built_in else lambda l: (1 - intensity) * l + intensity * l.mean()
    rotation = ortho_group.rvs(2, random_state=0)
    np.testing.assert_allclose(rule(np.array(eigenvalues)), shrunk)
    assert spectral_divergence(eigenvalues, rule) == pytest.approx(D)
    assert stein_risk((rotation * eigenvalues) @ rotation.T, n, rule) == pytest.approx(risk, abs=10.0**-digits)


@pytest.mark.parametrize("p", [1, 2, 3, 10])
def test_divergence_of_the_identity_rule(p):
    assert spectral_divergence(np.arange(1, p + 1), lambda l: l) == pytest.approx(p * (p + 1) / 2)


def test_divergence_is_that_of_the_matrix_map():
    matrix = sample_wishart(7, np.eye(4), rng=1)
    expected = 0
    for i, j in zip(*np.triu_indices(4), strict=True):
        step = np.zeros((4, 4))
        step[i, j] = step[j, i] = 1e-5
        expected += (apply_rule(root, matrix + step) - apply_rule(root, matrix - step))[i, j] / 2e-5
    assert spectral_divergence(np.linalg.eigvalsh(matrix), root) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("gap", [0, 1e-16, 1e-13, 1e-10, 0.9e-7, 1.1e-7, 1e-5, 1e-2])
@pytest.mark.parametrize("derivative", [None, root_slopes])
@pytest.mark.parametrize("repeats", [2, 3, 200])
def test_divergence_is_continuous_at_ties(gap, derivative, repeats):
    l = np.r_[5.0, 2 * (1 + gap * np.arange(repeats)), 0.5, 0.5]
    assert spectral_divergence(l, root, derivative=derivative) == pytest.approx(root_divergence(l), rel=1e-8)


@pytest.mark.parametrize("assume_centered", [True, False])
@pytest.mark.parametrize("rule", [LinearShrinkage(0.4), root])
def test_risk_estimate_is_unbiased(rule, assume_centered):
    rng = np.random.default_rng(0)
    n, variances, trials = 11, np.array([1, 2, 6]), 2000
    errors = []
    for X in rng.standard_normal((trials, n, 3)) * np.sqrt(variances):
        sample = X.T @ X / n if assume_centered else np.cov(X + 5, rowvar=False)
        risk = stein_risk(sample, n, rule, assume_centered=assume_centered)
        errors.append(risk - stein_loss(apply_rule(rule, sample), np.diag(variances)))
    stderr = np.std(errors) / np.sqrt(trials)
    assert abs(np.mean(errors)) < 3.5 * stderr
    assert stderr < 0.025  # leaving out the divergence would cost 0.6


def test_risk_of_the_tuned_rule_counts_its_tuning():
    n, truth = 20, np.diag([1.0, 1.5])
    errors = [
        stein_risk(sample, n, "nonlinear") - stein_loss(apply_rule(lambda l: tuned_nonlinear(l, n), sample), truth)
        for sample in sample_wishart(n, truth / n, 300, rng=0)
    ]
    assert abs(np.mean(errors)) < 3 * np.std(errors) / np.sqrt(300)
    assert stein_risk(S, 8, "linear") > tune_shrinkage(S, 8).risks.min() + 0.1


def test_an_estimated_mean_costs_one_observation():
    assert stein_risk(S, 9, root, assume_centered=False) == stein_risk(S, 8, root)


def test_risk_estimate_can_be_negative():
    assert stein_risk(np.eye(2), 8, LinearShrinkage(1)) == pytest.approx(1.25 + 0.25 + 0.413314413 - 2)


@pytest.mark.parametrize("unit", [1e-300, 1e-150, 1e150, 1e300])
@pytest.mark.parametrize("rule", [LinearShrinkage(0.3), "nonlinear", "linear", lambda l: l / 2 + l.mean() / 3])
def test_risk_ignores_the_unit(unit, rule):
    matrix = np.diag([4, 1, 1, 2.0])
    assert stein_risk(unit * matrix, 12, rule) == pytest.approx(stein_risk(matrix, 12, rule), abs=1e-6)


def test_rule_may_work_in_place():
    def double(l):
        l *= 2
        return l

    assert stein_risk(S, 8, double) == stein_risk(S, 8, lambda l: 2 * l)


def test_tuning_on_a_grid():
    curve = tune_shrinkage(S, 8, grid=[0, 0.5, 1])
    assert (curve.best, curve.rule) == (0.5, LinearShrinkage(0.5))
    np.testing.assert_allclose(curve.risks, [0.413314413, 0.162900490, 0.170152311], atol=1e-9)


def test_continuous_tuning():
    curve = tune_shrinkage(S, 8)
    assert curve.best == pytest.approx(0.7255329, abs=1e-7)
    assert curve.risks.min() == pytest.approx(0.1418953, abs=1e-7)
    assert tune_shrinkage(np.eye(3), 8).best == 1


@pytest.mark.parametrize("derivative", [None, lambda a: lambda l: np.full(len(l), a)])
def test_tuning_finds_that_the_best_multiple_of_the_sample_is_one(derivative):
    curve = tune_shrinkage(S, 8, lambda a: lambda l: a * l, bounds=(0.3, 7), derivative=derivative)
    assert curve.best == pytest.approx(1, abs=1e-4)


def test_risk_curve_plots():
    from matplotlib.figure import Figure

    curve = tune_shrinkage(S, 8, grid=[1, 0, 0.5])
    line, best = curve.plot(Figure().subplots()).lines
    np.testing.assert_array_equal(line.get_xydata(), np.column_stack([[0, 0.5, 1], curve.risks[[1, 2, 0]]]))
    assert list(best.get_xdata()) == [0.5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stein_risk(S, 3, root), r"n > p \+ 1"),
        (lambda: stein_risk(S, 4, root, assume_centered=False), r"n > p \+ 2 with an estimated mean"),
        (lambda: stein_risk(S, np.nan, root), "n must be a finite number"),
        (lambda: stein_risk([[4, 1], [0, 1]], 8, root), r"not symmetric: entry \[0, 1\]"),
        (lambda: stein_risk(1e-200 * np.array([[4, 1], [0, 1]]), 8, root), "not symmetric"),
        (lambda: stein_risk([[1, 2], [2, 1]], 8, root), "negative variance"),
        (lambda: stein_risk([[1, 2], [2, 4]], 8, root), "collinear"),
        (lambda: stein_risk(np.diag([1, 0]), 8, root), "zero or negative at indices 1; drop constant"),
        (lambda: stein_risk(np.diag([1, np.nan]), 8, root), "NaN"),
        (lambda: stein_risk(np.ones((9, 2)), 9, root), "not data"),
        (lambda: stein_risk(S, 8, lambda l: l - 1), "non-positive eigenvalue 0"),
        (lambda: stein_risk(S, 8, lambda l: l * np.nan), "rule is NaN"),
        (lambda: stein_risk(S, 8, lambda l: l.mean()), "one value for each eigenvalue"),
        (lambda: stein_risk(S, 8, root, derivative=np.diag), "derivative must return"),
        (lambda: stein_risk(np.eye(2), 8, lambda l: l * [1, 2]), "repeated eigenvalues"),
        (lambda: stein_risk(S, 8, "best"), "rule must be one of"),
        (lambda: stein_risk(S, 8, LinearShrinkage), "rule must be a function"),
        (lambda: LinearShrinkage(1.5), "between 0 and 1"),
        (lambda: stein_loss(S, np.eye(3)), "shape"),
        (lambda: stein_loss([[1, 2], [2, 1]], S), "estimate is not positive definite"),
        (lambda: stein_loss(1e300, 1e-300), "same units"),
        (lambda: stein_constant(1, 2), "n above p - 1"),
        (lambda: spectral_divergence([1, 0], root), "positive"),
        (lambda: tune_shrinkage(S, 8, grid=[]), "non-empty"),
        (lambda: tune_shrinkage(S, 8, bounds=(1, 0)), "low < high"),
        (lambda: tune_shrinkage(S, 8, grid=[0], bounds=(0, 1)), "not both"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
