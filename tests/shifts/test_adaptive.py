"""The default shift on systems that are not chains, and the choice of its steps."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from sparseshift import DiscreteSystem, error_study, gallery, solve
from sparseshift.shifts.adaptive.stein import Risk


@given(st.integers(0, 2**32 - 1), st.integers(1, 5))
def test_the_steps_are_those_of_a_general_minimiser(seed, count):
    rng = np.random.default_rng(seed)
    directions, gains = rng.normal(size=(count, 3)), rng.normal(size=count)
    gram = directions @ directions.T

    def risk(steps):
        return steps @ gram @ steps - 2 * gains @ steps

    within = {"type": "ineq", "fun": lambda steps: 1 - steps.sum()}
    best = minimize(risk, np.zeros(count), bounds=[(0, 1)] * count, constraints=within, tol=1e-12)
    steps = Risk(gram, gains).best_steps()
    assert steps.min() >= 0
    assert steps.sum() <= 1 + 1e-12
    assert risk(steps) <= best.fun + 1e-6


@pytest.mark.parametrize(
    "example",
    [gallery.one_right_hand_side, gallery.masking_outliers, gallery.ill_conditioned],
    ids=lambda f: f.__name__,
)
def test_on_the_counterexamples_it_does_little_harm(example):
    system, b, _ = example()
    b = np.ones(2) if b is None else b
    noise = [atom.matrix - system.matrix for atom in system.atoms]
    solutions = [solve(DiscreteSystem(atom.matrix, noise), b, rng=0) for atom in system.atoms]
    errors = [np.square([each.x, each.plugin] - np.linalg.solve(system.matrix, b)) for each in solutions]
    shifted, plugin = np.sum(errors, axis=(0, 2))
    assert shifted <= 1.05 * plugin


@pytest.mark.parametrize("system", [gallery.elliptic_path(64), gallery.elliptic_square(12)], ids=["path", "square"])
def test_on_noisy_laplacians_it_halves_the_error(system):
    assert error_study(system, np.ones(system.size), ["none", "adaptive"], trials=20, rng=0).ratio[1] < 0.5
