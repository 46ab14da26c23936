import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sparseshift import DiscreteSystem, gallery
from sparseshift.runtime import progress
from sparseshift.studies import error_study, plot_errors

RING = gallery.ring()
A = np.array([[3.0, 1.0], [1.0, 2.0]])
NOISE = np.array([[1.0, 0.0], [0.0, -0.8]])
TWO_ATOMS = DiscreteSystem(A, [NOISE, -NOISE])


def by_numpy(observed, b, rng):
    return np.linalg.solve(observed.matrix @ np.eye(observed.size), b)


@pytest.mark.parametrize("b", [np.array([1.0, -2.0]), None])
@pytest.mark.parametrize(("norm", "weight"), [("l2", np.eye(2)), ("residual", A @ A), ("energy", A)])
def test_the_error_is_that_of_equation_7(norm, weight, b):
    R = np.eye(2) if b is None else np.outer(b, b)
    exact = np.linalg.inv(A)
    errors = [np.linalg.inv(A + noise) - exact for noise in (NOISE, -NOISE)]
    expected = np.mean([np.trace(R @ E.T @ weight @ E) for E in errors]) / np.trace(R @ exact @ weight @ exact)
    study = error_study(TWO_ATOMS, b, ["none"], norm=norm, trials=300, rng=0)
    assert abs(study.error[0] - expected) < 1.5 * study.two_sigma[0] < 0.25 * expected


def test_two_sigma_covers_the_truth_nineteen_times_in_twenty():
    system = DiscreteSystem(np.eye(1), [[[shift]] for shift in (-0.2, 0.0, 0.2)])
    truth = np.mean((1 / np.array([0.8, 1.0, 1.2]) - 1) ** 2)
    studies = [error_study(system, [1.0], [by_numpy], norm="residual", trials=40, rng=seed) for seed in range(100)]
    assert 88 <= sum(abs(study.error[0] - truth) < study.two_sigma[0] for study in studies) <= 99


def test_methods_see_the_same_draws_and_cannot_spoil_them():
    def vandal(observed, b, rng):
        b *= 0
        return b

    methods = ["none", vandal, by_numpy, {"shift": "none", "solver": "lu"}]
    study = error_study(RING.system(16), RING.rewards, methods, trials=10, rng=0)
    assert study.methods == ("none", "vandal", "by_numpy", "shift=none solver=lu")
    assert study.error[1] == pytest.approx(1)
    assert_allclose(study.ratio[2:], 1)
    assert_allclose(study.ratio_two_sigma[2:], 0, atol=1e-7)


def test_one_seed_gives_one_result_however_it_is_run():
    def study(**options):
        return error_study(RING.system(8), RING.rewards, trials=12, **options).squared_errors

    alone = study(rng=3, workers=1)
    with ThreadPoolExecutor(3) as threads:
        assert_array_equal(study(rng=3, executor=threads), alone)
    assert_array_equal(study(rng=3, workers=2), alone)
    assert not np.allclose(study(rng=4), alone)


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_errors_are_relative_at_any_scale(scale):
    errors = [error_study(TWO_ATOMS, [s, s], [by_numpy], norm="residual", trials=5, rng=0).error for s in (1, scale)]
    assert_allclose(*errors)


def test_a_long_study_shows_progress(capsys, monkeypatch):
    def slow(observed, b, rng):
        time.sleep(0.1)
        return b

    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.0)
    monkeypatch.setattr(progress, "TICK_SECONDS", 0.001)
    error_study(TWO_ATOMS, methods=[slow], trials=3, progress=True)
    assert "/3 trials" in capsys.readouterr().err


def test_a_study_prints_pickles_and_plots():
    studies = {n: error_study(RING.system(n), RING.rewards, ["none", "matrix"], trials=5) for n in (8, 4)}
    study = pickle.loads(pickle.dumps(studies[4]))
    assert f"{100 * study.to_frame().loc['matrix', 'error']:.4g}% ±" in str(study).splitlines()[2]
    curve = plot_errors(studies).lines[1]
    assert_allclose(curve.get_xydata(), [[n, 100 * studies[n].error[1]] for n in (4, 8)])
    assert_allclose(plot_errors(studies, relative=True).lines[1].get_ydata(), [studies[n].ratio[1] for n in (4, 8)])


def test_a_failing_trial_is_never_dropped():
    with pytest.raises(np.linalg.LinAlgError, match=r"method 'none' in trial \d"):
        error_study(DiscreteSystem(np.eye(2), [np.eye(2), -np.eye(2)]), [1.0, 1.0], ["none"], rng=0)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"system": RING}, TypeError, r"chain.system\(visits\)"),
        ({"b": [1.0, 2.0, 3.0]}, ValueError, r"b must have shape \(2,\)"),
        ({"b": [0.0, 0.0]}, ValueError, "not be all zero"),
        ({"methods": ["none", "none"]}, ValueError, "two methods are called 'none'"),
        ({"methods": [3]}, TypeError, "a method is"),
        ({"methods": [lambda observed, b, rng: b * np.nan]}, ValueError, "must return a finite array"),
        ({"norm": "max"}, ValueError, "norm must be one of"),
        ({"trials": 1}, ValueError, "at least 2"),
        ({"shard": "0/2"}, ValueError, "a shard needs checkpoint="),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        error_study(**{"system": TWO_ATOMS} | arguments)
