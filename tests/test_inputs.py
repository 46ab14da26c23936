import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from sparseshift import TooLargeError
from sparseshift.inputs import real_array, real_number, right_hand_sides, sparse_matrix

ARRAY = np.array([[0, 2, 1], [0, 0, 0], [3, 0, 4]])


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32, np.float64])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
@pytest.mark.parametrize("kind", ["array", "matrix"])
def test_every_format_gives_one_form(kind, form, dtype):
    matrix = sparse_matrix(getattr(sp, f"{form}_{kind}")(ARRAY.astype(dtype)), "A", nonnegative=True)
    assert type(matrix) is sp.csr_array
    assert (matrix.data.dtype, matrix.indices.dtype, matrix.indptr.dtype) == (np.float64, np.int32, np.int32)
    assert (matrix.data.tolist(), matrix.indices.tolist()) == ([2, 1, 3, 4], [1, 2, 0, 2])


@given(
    st.lists(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 255)), max_size=5), min_size=4, max_size=4),
    st.sampled_from([np.int32, np.int64]),
)
def test_unsorted_and_repeated_entries_add_up_and_the_callers_stay(rows, index_type):
    expected, given = np.zeros((4, 4)), sp.csr_array((4, 4))
    for row, entries in enumerate(rows):
        for column, value in entries:
            expected[row, column] += value
    given.indptr = np.cumsum([0, *map(len, rows)], dtype=index_type)
    given.indices = np.array([column for entries in rows for column, _ in entries], index_type)
    given.data = np.array([value for entries in rows for _, value in entries], np.uint8)
    for part in (given.indptr, given.indices, given.data):
        part.flags.writeable = False
    matrix, canonical = sparse_matrix(given, "A", nonnegative=True), sp.csr_array(expected)
    for part in ("indptr", "indices", "data"):
        assert np.array_equal(getattr(matrix, part), getattr(canonical, part))


@pytest.mark.parametrize("size", [3, 300_000])
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (np.inf, "infinite"), (-1, "negative")])
@pytest.mark.parametrize("form", ["csr", "coo"])
def test_a_bad_entry_is_located(form, value, cause, size):
    matrix = sp.eye_array(size, format=form)
    matrix.data[-2] = value
    with pytest.raises(ValueError, match=rf"^counts must .*{cause}.* at row {size - 2}, column {size - 2}; correct"):
        sparse_matrix(matrix, "counts", nonnegative=True)


@pytest.mark.parametrize("index", [-1, 3, 2**32 + 1])
def test_a_corrupt_index_is_named_and_never_wrapped(index):
    matrix = sp.csr_array(ARRAY)
    matrix.indices = np.array([1, 2, index, 2])
    with pytest.raises(ValueError, match=f"corrupt .* row 2 has the column index {index};"):
        sparse_matrix(matrix, "counts")


@pytest.mark.parametrize("pointers", [[0, 3, 2, 4], [1, 2, 2, 4], [0, 2, 2, 9], [0, 4]])
def test_corrupt_row_pointers_are_refused(pointers):
    matrix = sp.csr_array(ARRAY)
    matrix.indptr = np.array(pointers)
    with pytest.raises(ValueError, match="indptr does not rise"):
        sparse_matrix(matrix, "counts")


def test_a_size_past_the_limit_is_refused_before_any_work():
    with pytest.raises(TooLargeError, match="3,000,000,000 rows, and the limit is"):
        sparse_matrix(sp.coo_array((3 * 10**9, 3 * 10**9)), "counts")


@pytest.mark.parametrize(
    ("check", "error", "message"),
    [
        (lambda: sparse_matrix(np.ones((2, 3)), "A"), ValueError, r"square .* \(2, 3\)"),
        (lambda: sparse_matrix(sp.csr_array(1j * ARRAY), "A"), TypeError, "real numbers"),
        (lambda: real_array(["a"], "r"), TypeError, "r must be an array of real numbers"),
        (lambda: real_array([[1, 2], [3]], "r"), TypeError, "r must be an array of real numbers"),
        (lambda: real_array(np.ma.masked_equal([1, 2], 2), "r"), ValueError, "masked"),
        (lambda: real_array([1, None], "r", item="state"), ValueError, "NaN at state 1"),
        (lambda: right_hand_sides([1, 2], "b", 3), ValueError, r"shape \(3,\) or \(3, k\)"),
        (lambda: real_number(np.nan, "gamma", 0, 1), ValueError, "gamma must be between 0 and 1"),
        (lambda: real_number("0.9", "gamma", 0, 1), TypeError, "gamma must be a number"),
    ],
)
def test_errors_name_the_argument_and_the_cause(check, error, message):
    with pytest.raises(error, match=message):
        check()
