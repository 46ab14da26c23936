import numpy as np
import pytest
import scipy.io
import scipy.sparse

from sparseshift.io.matrices import read_matrix, read_numbers
from sparseshift.io.outputs import write_numbers

NUMBERS = [[1.5, -2.0], [3.0, 4e-3]]
MARKET = "%%MatrixMarket matrix coordinate real general\n"


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("1.5,-2\n3,4e-3", None),
        ("# saved by NumPy\n  1.5  -2\n  3    0.004\n", None),
        ("sep=,\n1.5,-2\n\n3,0.004\n,\n", None),
        ("Table 1 of 2024\n\na;b\n1,5;-2\n3;0,004\n", ["a", "b"]),
        ('Loads\n""\na,b\n1.5,−2\n3,0.004\n', ["a", "b"]),
        (",0,1\n0,1.5,-2\n1,3,0.004\n", ["0", "1"]),
        ('"","a","b"\n"a",1.5,-2\n"b",3,0.004\n', ["a", "b"]),
    ],
)
def test_tables_of_numbers(tmp_path, text, names):
    (tmp_path / "x.csv").write_text(text)
    found = read_numbers(str(tmp_path / "x.csv"))
    assert (found[0].tolist(), found[1]) == (NUMBERS, names)


def test_columns_of_text_or_dates_are_passed_over_and_named(tmp_path):
    (tmp_path / "x.csv").write_text("day,a,b,note\n2024-01-31,1.5,-2,checked\n2024-02-01,3,0.004,not yet\n")
    with pytest.warns(UserWarning, match="the columns 'day', 'note' hold text or dates"):
        found = read_numbers(str(tmp_path / "x.csv"))
    assert (found[0].tolist(), found[1]) == (NUMBERS, ["a", "b"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,x\n3,4\n", "line 2: column 'b' holds 'x'"),
        ("a,b\n#N/A,2\n3,4\n", "line 2: column 'a' holds '#N/A'"),
        ("#DIV/0!\n3\n", "line 1: column 1 holds '#DIV/0!'"),
        ("1,2\n3,nan\n", "line 2: column 2 holds 'nan'"),
        ("1,2\n3\n", "line 2: '3' has fewer"),
        ("a,b,c\n1,2,\n", "line 2: column 'c' is empty"),
        ("b\n1,5\n2,5\n", "line 1: 'b' does not name the 2 columns"),
        ("a,b\nm,s\n1,2\n", "lines 1 and 2 could both name the columns"),
        ("0,1\n0.5,2\n", "line 1 could be names or numbers"),
        ("day,a,b\nMonday,5%,2\n", "line 2 holds '5%' in column 2"),
        ("day,b\nMonday,2\nTotal,2\n", "line 3 holds 'Total' in column 1"),
        ("a,b\nn/a,1\nn/a,2\n", "line 3 holds 'n/a' in column 1"),
        (MARKET + "2 2 1\n3 1 1\n", "line 3: column 'row' holds '3', which is not an index from 1 to 2"),
        (MARKET + "2 2 2\n1 1 1\n", "announces 2 entries, but has 1"),
        (MARKET + "2 2 1\n2 1 nan\n", "line 3: column 'value' holds 'nan'"),
        (MARKET + "1 1 1\n1 1 1.5D+02", "line 3: column 'value' holds '1.5D"),
        (MARKET + "1 1 1\n1 1 1,5\n", "line 3: column 'value' holds '1,5'"),
        (MARKET + "1 1\n", "line 2: '1 1' is not the size"),
        (MARKET.replace("general", "symmetric") + "2 2 2\n1 2 1\n2 1 1\n", "both triangles"),
        ("(2.5)\n3\n", "line 1: column 1 holds"),
        (MARKET + "9000000000 9000000000 1\n1 1 1\n", "past the limit"),
        (MARKET.replace("real", "complex") + "1 1 1\n1 1 1 1\n", "not the banner of a real"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, text, message):
    (tmp_path / "x").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_matrix(str(tmp_path / "x"))


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.coo_array])
@pytest.mark.parametrize(
    "matrix", [[[1, 0, 2], [0, 3, 0]], [[1, 2, 3], [2, 0, 5], [3, 5, 0.5]], [[0, -1, -2], [1, 0, -3], [2, 3, 0]]]
)
def test_matrix_market_as_scipy_writes_it(tmp_path, form, matrix):
    scipy.io.mmwrite(tmp_path / "x.mtx", form(np.array(matrix)), comment="two\nlines")
    assert read_numbers(str(tmp_path / "x.mtx"))[0].tolist() == matrix


def test_matrix_market_of_unsigned_integers(tmp_path):
    (tmp_path / "x.mtx").write_text(MARKET.replace("real", "unsigned-integer") + "1 2 1\n1 2 7\n")
    assert read_numbers(str(tmp_path / "x.mtx"))[0].tolist() == [[0, 7]]


def test_indices_out_of_range_and_pickles_are_refused(tmp_path):
    np.savez(tmp_path / "x.npz", format="csr", shape=[2, 2], data=[1.0], indices=[7], indptr=[0, 1, 1])
    np.save(tmp_path / "x.npy", np.array([None]))
    for name, message in (("x.npz", "indices must be < 2"), ("x.npy", "allow_pickle")):
        with pytest.raises(ValueError, match=message):
            read_matrix(str(tmp_path / name))


@pytest.mark.parametrize(
    "arrays",
    [
        {"format": "csr", "data": [1.0], "indices": np.int32([0]), "indptr": np.int32([0, 1, 1, -(2**31)])},
        {"format": "csr", "data": [1.0], "indices": np.int32([0]), "indptr": np.int32([0, 2**31 - 1, -2, 1])},
        {"format": "bsr", "data": np.ones((1, 2, 2)), "indices": [0], "indptr": [0, 1]},
        {"format": "dia", "data": np.ones((1, 3)), "offsets": [2**31 - 1]},
    ],
)
def test_indices_that_pass_scipys_own_checks_but_corrupt_memory_are_refused(tmp_path, arrays):
    np.savez(tmp_path / "x.npz", shape=[3, 3], **arrays)
    with pytest.raises(ValueError, match=r"cannot read .*x\.npz"):
        read_matrix(str(tmp_path / "x.npz"))


@pytest.mark.parametrize("ending", ["csv", "TSV", "csv.gz", "npy", "npz", "mtx", "mtx.gz", "parquet"])
def test_what_is_written_reads_back_exactly(tmp_path, ending):
    numbers, path = np.random.default_rng(0).normal(size=(3, 2)) * 1e-20, str(tmp_path / f"x.{ending}")
    write_numbers(path, numbers, ["=a", 'b,"'])
    found, names = read_numbers(path)
    np.testing.assert_array_equal(found, numbers)
    assert names == (None if ending.startswith(("np", "mtx")) else ["=a", 'b,"'])
