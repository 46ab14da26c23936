import numpy as np
import pandas as pd
import pytest

import sparseshift as ss


def test_cells_are_those_of_a_histogram():
    points = np.random.default_rng(0).uniform([0, -1, 5], [1, 1, 9], (300_000, 3))
    grid = ss.Grid([0, -1, 5], [1, 1, 9], [3, 4, 5])
    expected, _ = np.histogramdd(points, [3, 4, 5], [(0, 1), (-1, 1), (5, 9)])
    np.testing.assert_array_equal(np.bincount(grid(points), minlength=grid.size), expected.ravel())


def test_each_position_falls_in_its_own_cell():
    grid = ss.Grid([0, -1], [1, 1], [7, 4], [True, False])
    np.testing.assert_array_equal(grid(grid.positions), np.arange(28))
    np.testing.assert_allclose(grid.positions[1], [1 / 14, -0.25])


def test_a_bin_holds_its_lower_edge():
    assert ss.Grid(0, 1, 100)(np.arange(100) / 100).tolist() == list(range(100))


def test_outside_the_box_is_the_nearest_bin_or_wraps():
    assert ss.Grid(0, 4, 4)([-1e308, -0.5, 4, 1e308]).tolist() == [0, 0, 3, 3]
    assert ss.Grid(0, 4, 4, periodic=True)([-0.5, 4, 9.5]).tolist() == [3, 0, 1]


def test_observations_of_any_shape_and_kind():
    grid = ss.Grid(0, 1, [2, 2])
    assert grid(np.float32([0.9, 0.1])) == 2
    assert grid(np.full((5, 3, 2), 0.9)).shape == (5, 3)
    assert grid(pd.DataFrame({"x": [0.1, 0.9], "v": [1, 0]})).tolist() == [1, 2]
    assert grid([]).shape == (0,)
    line = ss.Grid(0, 1, 4)
    assert (line(0.6), line([0.6, 0.1]).tolist(), line([[0.6], [0.1]]).tolist()) == (2, [2, 0], [2, 0])


def test_a_huge_grid_bins_without_listing_its_cells():
    grid = ss.Grid(0, 1, [100] * 6)
    np.testing.assert_allclose(grid.centres(grid(np.full(6, 0.991))), 0.995)
    with pytest.raises(ss.TooLargeError, match="centres"):
        _ = grid.positions


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ss.Grid([0, 0], [1, 1, 1], 3), "one for each axis"),
        (lambda: ss.Grid([0, -np.inf], 1, 3), "low leaves axis 1 unbounded"),
        (lambda: ss.Grid(0, np.finfo(np.float32).max, 3), "high leaves axis 0 unbounded"),
        (lambda: ss.Grid([0, 1], 1, 3), "axis 1 runs from 1.0 to 1.0"),
        (lambda: ss.Grid(0, 1, 2.5), "whole numbers"),
        (lambda: ss.Grid(0, 1, [10**6] * 4), "fewer bins"),
        (lambda: ss.Grid(0, 1, [3, 3], periodic=[0, 1]), "True or False"),
        (lambda: ss.Grid(0, 1, [3, 3])(np.zeros((4, 3))), r"\(n, 2\)"),
        (lambda: ss.Grid(0, 1, [3, 3])(np.array([[0, 0], [0, np.nan]])), "NaN at row 1, column 1"),
        (lambda: ss.Grid(0, 1, 3).centres([1, 3]), "0 to 2, not 3"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
