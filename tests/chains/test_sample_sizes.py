"""Shares are never taken for sample counts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sparseshift as ss

COUNTS = np.array([[70, 20, 7], [11, 300, 40], [3, 9, 55]])
ROWS, REWARDS = COUNTS / COUNTS.sum(axis=1, keepdims=True), np.array([1.0, 0, 4])
SHARES = {
    "rows": ROWS,
    "rows to two digits": ROWS.round(2) + np.array([0.01, 0, 0]),
    "percentages": (100 * ROWS).round(1) + np.array([0, 0.1, 0]),
    "the whole table": COUNTS / COUNTS.sum(),
    "columns": COUNTS / COUNTS.sum(axis=0),
}


@pytest.mark.parametrize("kind", SHARES)
def test_shares_have_no_noise_to_shift_by(kind):
    with pytest.raises(ValueError, match=r"look like probabilities.*number of samples"):
        ss.estimate_values(SHARES[kind], REWARDS, gamma=0.9)
    with pytest.raises(ValueError, match="look like probabilities"):
        ss.estimate_values(SHARES[kind], REWARDS, gamma=0.9, shift="none").value_of(0)


def test_weights_that_are_shares_are_refused_too():
    state, after = np.nonzero(COUNTS)
    with pytest.raises(ValueError, match="weight"):
        ss.estimate_values(
            ss.count_transitions(state, after, weight=SHARES["the whole table"].ravel()), REWARDS, gamma=0.9
        )


@pytest.mark.parametrize("table", [100 * ROWS, 0.37 * COUNTS, np.eye(3)[[1, 2, 0]]])
def test_counts_need_not_be_whole_or_many(table):
    exact = np.linalg.solve(np.eye(3) - 0.9 * table / table.sum(axis=1, keepdims=True), REWARDS)
    assert_allclose(ss.estimate_values(table, REWARDS, gamma=0.9).plugin, exact)


def test_rounding_in_a_published_table_is_no_ending():
    system = ss.MarkovSystem.from_probabilities([[0.667, 0.334], [0.333, 0.666]], 100, gamma=0.99)
    assert not system.ends.any()
    assert_allclose(ss.solve(system, [1, 1], shift="none").x, 100)
    with pytest.raises(ValueError, match=r"row 0 of P sums to 1\.01"):
        ss.MarkovSystem.from_probabilities([[0.667, 0.343], [0.333, 0.666]], 100, gamma=0.99)


def test_a_state_that_the_log_leaves_cannot_be_declared_absorbing():
    with pytest.raises(ValueError, match="absorbing= names states 1, but the log leaves them 51 times"):
        ss.estimate_values(COUNTS, REWARDS, gamma=0.9, absorbing=[1])
