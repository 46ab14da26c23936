"""Counts, and the multinomial draws from them."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chisquare, multinomial

from sparseshift.chains import multinomial as drawing
from sparseshift.chains.samples import Samples
from sparseshift.runtime.threads import using_workers

ROWS = 20_000


def copies(row, end):
    """Many independent copies of one row."""
    arrays = np.tile(np.array(row, float), ROWS), np.tile(np.arange(len(row)), ROWS), np.arange(ROWS + 1) * len(row)
    return Samples.read(sp.csr_array(arrays, shape=(ROWS, ROWS)), np.full(ROWS, end))


def test_a_redrawn_row_has_the_multinomial_law():
    drawn = copies([1, 2], 1).redraw(np.random.default_rng(0))
    outcomes, seen = np.unique(np.c_[drawn.counts[:, :2].toarray(), drawn.ends], axis=0, return_counts=True)
    assert chisquare(seen, ROWS * multinomial.pmf(outcomes, 4, [0.25, 0.5, 0.25])).pvalue > 0.01
    assert drawn.counts.data.min() == 1


@pytest.mark.parametrize("total", [0.3, 1.5, 2.75, 1e12])
def test_weighted_rows_keep_their_total_and_the_variance_of_that_many_samples(total):
    drawn = copies([total / 2], total / 2).redraw(np.random.default_rng(0))
    assert_allclose(drawn.totals, total)
    assert np.var(drawn.ends / total) == pytest.approx(0.25 / max(total, 1), rel=0.03)


def test_rows_without_samples_or_endings_stay_so():
    drawn = Samples.read([[1, 1, 1], [0, 0, 0], [0, 0, 7]]).redraw(np.random.default_rng(0))
    assert_array_equal(drawn.totals, [3, 0, 7])
    assert not drawn.ends.any()


def test_a_draw_does_not_depend_on_the_threads(monkeypatch):
    monkeypatch.setattr(drawing, "ENTRIES_PER_BLOCK", 5000)
    samples, draws = copies([1, 2], 1), []
    for workers in (1, 3):
        with using_workers(workers):
            draws.append(samples.redraw(np.random.default_rng(0)).ends)
    assert_array_equal(*draws)
    assert abs(np.corrcoef(draws[0][:2500], draws[0][2500:5000])[0, 1]) < 0.1


@pytest.mark.parametrize(
    ("counts", "ends", "message"),
    [
        (np.eye(2), [1], r"ends must have shape \(2,\)"),
        (np.eye(2), [0, -1], "ends must not be negative.* state 1"),
        ([[1, 0], [np.nan, 1]], None, "NaN at row 1, column 0"),
    ],
)
def test_bad_counts_are_named(counts, ends, message):
    with pytest.raises(ValueError, match=message):
        Samples.read(counts, ends)
