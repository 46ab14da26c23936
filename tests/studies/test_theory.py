"""The paper's theorems and counter-examples. A `DiscreteSystem` makes every expectation exact."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

from sparseshift import DiscreteSystem, gallery, shift_factor
from sparseshift.studies.figures import bootstrap_failure, lowest_eigenvalue

noisy_matrices = given(
    seed=st.integers(0, 2**32),
    size=st.integers(2, 6),
    pairs=st.integers(1, 3),
    noise=st.sampled_from([0.01, 0.3, 1, 30]),
)


def symmetric_noise(seed, size, pairs, noise):
    rng = np.random.default_rng(seed)
    A, half = rng.standard_normal((size, size)), noise * rng.standard_normal((pairs, size, size))
    atoms = np.concatenate([half, -half])
    assume(np.linalg.cond([A, *(A + atoms)]).max() < 1e3)
    return A, atoms, rng


def factor(A, atoms, prior="isotropic"):
    return shift_factor(DiscreteSystem(A, list(atoms)), norm="residual", prior=prior).beta


def minimiser_of_equation_57(A, atoms, R):
    inverses, root = np.linalg.inv(A + atoms), np.linalg.cholesky(R)
    error, direction = (A @ inverses - np.eye(len(A))) @ root, A @ inverses @ np.linalg.inv(R) @ root
    return minimize_scalar(lambda beta: np.sum((error - beta * direction) ** 2)).x


@settings(max_examples=40)
@noisy_matrices
def test_theorem_2_symmetric_noise_calls_for_shrinking(seed, size, pairs, noise):
    A, atoms, _ = symmetric_noise(seed, size, pairs, noise)
    beta = factor(A, atoms)
    assert beta > 0
    assert beta == pytest.approx(minimiser_of_equation_57(A, atoms, np.eye(size)), rel=1e-5, abs=1e-9)


@settings(max_examples=40)
@noisy_matrices
def test_corollary_3_only_antisymmetric_relative_noise_gives_zero(seed, size, pairs, noise):
    A, atoms, _ = symmetric_noise(seed, size, pairs, noise)
    relative = atoms - atoms.mT
    assert factor(A, relative @ A) == pytest.approx(0, abs=1e-9)
    nudge = np.repeat([0.1, -0.1], pairs)[:, None, None] * np.eye(size)
    assert factor(A, (relative + nudge) @ A) > 1e-9


@settings(max_examples=40)
@noisy_matrices
def test_theorem_4_any_second_moment_calls_for_shrinking(seed, size, pairs, noise):
    A, atoms, rng = symmetric_noise(seed, size, pairs, noise)
    root = rng.standard_normal((size, size))
    R = root @ root.T + 0.1 * np.eye(size)
    beta = factor(A, atoms, R)
    assert beta > 0
    assert beta == pytest.approx(minimiser_of_equation_57(A, atoms, R), rel=1e-5, abs=1e-9)
    assert factor(A, 0 * atoms, R) == pytest.approx(0, abs=1e-9)


@settings(max_examples=40)
@given(seed=st.integers(0, 2**32), size=st.integers(2, 6))
def test_section_5_small_noise_need_not_be_symmetric(seed, size):
    A, _, rng = symmetric_noise(seed, size, 1, 0.01)
    skewed = rng.exponential(size=(3, size, size))
    Y = 1e-4 * (skewed - skewed.mean(axis=0))
    second_order = np.mean(np.sum((Y + Y.mT) ** 2, axis=(1, 2))) / 2 / size  # eqs. 54 and 55
    assert factor(A, Y @ A) == pytest.approx(second_order, rel=0.01)


@pytest.mark.parametrize(
    ("example", "norm", "expected"),
    [
        (gallery.one_right_hand_side, None, -0.99969989),
        (gallery.masking_outliers, None, -0.99802129),
        (gallery.ill_conditioned, None, -3330.88926),
        (gallery.ill_conditioned, "residual", 1.00019978),
    ],
)
def test_section_4_exact_factors(example, norm, expected):
    system, b, its_norm = example()
    found = shift_factor(system, b, norm=norm or its_norm)
    assert (found.beta, found.stderr) == (pytest.approx(expected, rel=1e-8), 0)


def test_figure_2_some_right_hand_side_always_fails():
    assert max(lowest_eigenvalue(k) for k in np.linspace(-30, 30, 200)) < 0
    assert lowest_eigenvalue(1e8) == pytest.approx(1 / 2 - np.sqrt(1 / 2))  # from eq. 35


@pytest.mark.parametrize("omega", [0.001, 0.01, 0.1])
def test_section_8_2_the_bootstrap_shrinks_where_it_should_enlarge(omega):
    best, bootstrapped, plugin, shifted = bootstrap_failure(omega)
    assert best == pytest.approx(-1 / (3 * omega**2), rel=0.1)
    assert 0.9 < bootstrapped < 1.01
    assert plugin < shifted
