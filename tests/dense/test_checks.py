import json

import numpy as np
import pytest
import scipy.linalg
from scipy import integrate, stats

from sparseshift.dense import check_wishart, sample_wishart
from sparseshift.dense.trace import trace_tails

SCALE = np.array([[4, 1.5, 0.3], [1.5, 1, -0.2], [0.3, -0.2, 2]])
FACTOR = np.linalg.cholesky(SCALE)


def failed(*arguments, **options):
    return {problem.split(":")[0] for problem in check_wishart(*arguments, **options).problems}


def scatter(normals, factor=FACTOR):
    """Draws by the definition, from (N, dof, p) variables."""
    vectors = normals @ factor.T
    return vectors.mT @ vectors


def normals(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def test_worked_example_of_a_plausible_draw():
    W = np.array([[12, 2], [2, 7]])
    report = check_wishart(W, 5, np.diag([2, 1]))
    assert report.ok
    assert (report.trace, report.trace_mean, report.trace_std**2) == pytest.approx((19, 15, 50))
    assert report.trace_z == pytest.approx(4 / np.sqrt(50))
    assert report.rank == 2
    convolution = integrate.quad(lambda q: stats.chi2.pdf(q, 5) * stats.chi2.cdf(19 - 2 * q, 5), 0, 9.5)[0]
    assert report.trace_pvalue == pytest.approx(2 * (1 - convolution))
    ratio = (19 - np.sqrt(41)) / (19 + np.sqrt(41))
    assert check_wishart(W, 5, np.eye(2)).smallest_eigenvalue == pytest.approx(ratio)


def test_worked_example_of_a_structural_zero():
    W = [[1, 0, 1], [0, 1, 1], [1, 1, 2]]
    report = check_wishart(W, 2, np.eye(3))
    assert (report.ok, report.rank, report.trace) == (True, 2, 4)
    assert abs(report.smallest_eigenvalue) < 1e-15
    assert failed(W, 3, np.eye(3)) == failed(W, 1, np.eye(3)) == {"rank"}


@pytest.mark.parametrize("unit", [1e-150, 1e-9, 1, 1e150])
def test_worked_example_of_a_tiny_negative_eigenvalue(unit):
    W = unit * np.array([[10, 6.000000000001], [6.000000000001, 3.600000000001]])
    original, scale = W.copy(), unit * np.eye(2)
    report = check_wishart(W, 5, scale)
    assert report.smallest_eigenvalue == pytest.approx(-49 * np.finfo(float).eps, rel=0.03, abs=0)
    assert "within rounding" in str(report)
    assert failed(W, 5, scale) == {"rank"}  # singular, though not indefinite
    assert check_wishart(W, 1, 5 * scale).ok
    assert "eigenvalues" in failed(W - 1e-10 * scale, 5, scale)
    np.testing.assert_array_equal(W, original)


def test_exercises():
    report = check_wishart(np.diag([4, 8, 12]), 4, np.diag([1, 2, 3]))
    assert (report.trace_mean, report.trace_std**2) == pytest.approx((24, 112))
    report = check_wishart(sample_wishart(3, np.eye(5), rng=0), 3, np.eye(5))
    assert (report.ok, report.rank, report.expected_rank) == (True, 3, 3)
    assert check_wishart(np.diag([9, 30, 20]), 4, 2 * np.eye(3)).trace_pvalue == pytest.approx(
        2 * stats.chi2.sf(59 / 2, 12)
    )
    assert failed(np.diag([16, -1]), 5, np.diag([2, 1])) == {"eigenvalues"}  # the trace alone is perfect


@pytest.mark.parametrize("p", [1, 3, 50])
@pytest.mark.parametrize("dof", [0.05, 1, 5.5, 1000])
def test_tails_of_a_chi_square(p, dof):
    law = stats.chi2(p * dof)
    chances = np.array([1e-200, 1e-30, 1e-6, 0.3, 0.5])
    points = np.r_[law.ppf(chances), law.isf(chances), p * dof]
    for x in points[points > 1e-280]:
        np.testing.assert_allclose(trace_tails(x, dof, np.ones(p)), [law.cdf(x), law.sf(x)], rtol=1e-11)


def test_tails_with_unequal_weights():
    assert trace_tails(200, 5, np.array([2.0, 1]))[1] == pytest.approx(2.77376959599e-19, rel=1e-11, abs=0)
    s = np.array([1, 0.3, 1e-3, 1e-12])  # with two degrees of freedom, a sum of exponentials
    for x in (0.1, 3, 50, 1200):
        exact = sum(np.exp(-x / (2 * a)) * np.prod([a / (a - b) for b in s if b != a]) for a in s)
        assert trace_tails(x, 2, s)[1] == pytest.approx(exact, rel=1e-11, abs=0)


def test_tails_with_very_many_degrees_of_freedom_are_normal():
    assert trace_tails(1e14 - 3 * np.sqrt(2e14), 1e14, np.ones(1))[0] == pytest.approx(stats.norm.cdf(-3), rel=1e-5)


@pytest.mark.parametrize(
    ("p", "dof", "draws"), [(3, 5, 1), (3, 2.05, 1), (3, 5, 20), (3, 2.05, 20), (4, 2, 3), (1, 3, 20)]
)
def test_false_alarm_rate_is_the_stated_one(p, dof, draws):
    scale = scipy.linalg.toeplitz(0.6 ** np.arange(p))
    alarms = sum(not check_wishart(W, dof, scale, alpha=0.2) for W in sample_wishart(dof, scale, (600, draws), rng=0))
    assert stats.binomtest(alarms, 600, 0.2).pvalue > 0.001


@pytest.mark.parametrize("dof", [1, 2, 3, 8])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_large_true_stack_passes(dof, dtype):
    assert check_wishart(scatter(normals(20_000, dof, 3)).astype(dtype), dof, SCALE).problems == []


def test_true_draws_that_are_singular_to_rounding_pass():
    scale = scipy.linalg.toeplitz(0.9 ** np.arange(30))
    assert check_wishart(sample_wishart(29, scale, 1000, rng=0).astype(np.float32), 29, scale).problems == []
    assert check_wishart(sample_wishart(0.001, 1, 100, rng=0), 0.001, 1).problems == []
    assert check_wishart(0, 0.001, 1).problems == []


def test_draws_from_scipy_pass():
    assert check_wishart(stats.wishart.rvs(2.5, SCALE, 2000, random_state=0), 2.5, SCALE).ok


@pytest.mark.parametrize("gap", [1e-9, 1e-14])
def test_true_draws_of_a_nearly_singular_scale_pass(gap):
    scale = np.full((3, 3), 1 - gap) + gap * np.eye(3)
    report = check_wishart(sample_wishart(3, scale, 3000, rng=0), 3, scale)
    assert report.ok
    assert ("spread" in report.pvalues) == (gap > 1e-12)


def test_wrong_scale():
    assert "trace" in failed(1.1 * scatter(normals(500, 5, 3)), 5, SCALE)
    assert failed(scatter(normals(1, 30, 3))[0] / 30, 30, SCALE) == {"trace"}
    assert "mean" in failed(scatter(normals(500, 5, 3), np.sqrt(SCALE * np.eye(3))), 5, SCALE)


def test_wrong_dof():
    assert "trace" in failed(scatter(normals(500, 6, 3)), 5, SCALE)
    assert failed(scatter(normals(500, 12, 3)) * 10 / 12, 10, SCALE) == {"spread"}  # its mean is right


def test_transposed_factor_has_the_right_trace_and_is_caught():
    draws = scatter(normals(30, 5, 3), FACTOR.T)
    assert "mean" in failed(draws, 5, SCALE)
    assert check_wishart(draws, 5, SCALE).trace_pvalue > 0.05


def test_wrong_rank():
    assert "rank" in failed(scatter(normals(1, 2, 3)), 3, SCALE)
    assert "rank" in failed(scatter(normals(1, 3, 3)), 2, SCALE)
    assert "rank" in failed(sample_wishart(49, np.eye(50), rng=0), 50, np.eye(50))
    assert "rank" in failed(scatter(normals(50, 2, 3)).astype(np.float32), 3, SCALE)
    draws = scatter(normals(1000, 6, 3))
    draws[17] = 3 * scatter(normals(2, 3))
    assert check_wishart(draws, 6, SCALE).problems == [
        "rank: 2 in 1 of 1,000 draws (first at index 17), below the expected 3"
    ]


def test_repeated_draws_and_variables_that_are_not_normal():
    assert "spread" in failed(np.tile(5 * SCALE, (50, 1, 1)), 5, SCALE)
    uniform = np.random.default_rng(0).uniform(-np.sqrt(3), np.sqrt(3), (5000, 1, 3))
    assert "form" in failed(scatter(uniform), 1, SCALE)


@pytest.mark.parametrize("units", [[1e-150] * 3, [1e150] * 3, [1e-150, 1, 1e150]])
def test_verdict_is_the_same_in_any_units(units):
    squares = np.outer(units, units)
    good = scatter(normals(200, 5, 3))
    cases = [
        good,
        good[0],
        2 * good,
        good + 1e-9 * np.eye(3, k=1),
        2.5 * scatter(normals(2, 3)),
        good[0] * (2 - np.eye(3)),
    ]
    for W in cases:
        assert failed(W * squares, 5, SCALE * squares) == failed(W, 5, SCALE)
    assert [bool(failed(W, 5, SCALE)) for W in cases] == [False, False, True, True, True, True]


def test_a_trace_that_is_unusual_only_in_its_own_units_is_noted():
    scale = np.diag([1e4, *np.ones(19)])
    W = 30 * scale
    W[0, 0] *= 2.5
    report = check_wishart(W, 30, scale)
    assert report.ok
    assert report.trace_pvalue < 1e-4
    assert "unusual in these units" in str(report)


def test_rounded_entries_pass_once_their_precision_is_given():
    W = np.vectorize(lambda x: float(f"{x:.6g}"))(scatter(normals(50, 2, 3)))
    assert "give its precision" in str(check_wishart(W, 2, SCALE))
    assert check_wishart(W, 2, SCALE, eps=1e-5).ok


@pytest.mark.parametrize(
    ("W", "check"),
    [
        (np.eye(2), "shape"),
        (np.ones((3, 3, 10)), "shape"),
        (np.ones((0, 3, 3)), "shape"),
        (np.ones(3), "shape"),
        (np.diag([1, np.nan, 1]), "finite"),
        (1e300 * SCALE, "finite"),
        (5 * SCALE + np.eye(3, k=1), "symmetry"),
        (np.zeros((3, 3)), "rank"),
        (-5 * SCALE, "eigenvalues"),
        (1e-300 * scatter(normals(4, 5, 3)), "trace"),
        (1e90 * scatter(normals(4, 5, 3)), "trace"),
    ],
)
def test_faults_are_reported_not_raised(W, check):
    report = check_wishart(W, 5, SCALE)
    assert not report
    assert f"PROBLEM      {check}:" in str(report)
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["ok"] is False


def test_any_layout_and_one_variable():
    draws = scatter(normals(40, 5, 3))
    frozen = np.asfortranarray(draws.reshape(4, 10, 3, 3))
    frozen.flags.writeable = False
    assert check_wishart(frozen, 5, SCALE).pvalues == pytest.approx(check_wishart(draws, 5, SCALE).pvalues)
    assert check_wishart(3.0, 2, 1.0).trace_pvalue == pytest.approx(2 * np.exp(-1.5))


@pytest.mark.parametrize(("options", "message"), [({"alpha": 5}, "alpha"), ({"eps": 6}, "eps"), ({"dof": 1.5}, "dof")])
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        check_wishart(SCALE, **{"dof": 5, "scale": SCALE, **options})
