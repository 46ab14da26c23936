import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_allclose

import sparseshift as ss

A = np.array([[4.0, -1, 0], [-1, 4, -2], [0, -2, 5]])
B = np.array([[1.0, 0.5], [2, 0], [3, -1]])
SPARSE = scipy.sparse.csr_array(A)


@pytest.fixture(autouse=True)
def files(command):
    scipy.io.mmwrite("A.mtx", SPARSE)
    scipy.sparse.save_npz("A.npz", SPARSE)
    scipy.sparse.save_npz("std.npz", 0.1 * abs(SPARSE))
    np.savetxt("A.csv", A, delimiter=",")
    np.savetxt("b.txt", B[:, 0])
    np.savetxt("line.txt", B[None, :, 0])
    pd.DataFrame(B, columns=["wind", "snow"]).to_csv("B.csv", index=False)


@pytest.mark.parametrize(
    ("arguments", "system"),
    [
        ("A.mtx b.txt --std 0.4", lambda: ss.EntrySystem(SPARSE, 0.4)),
        ("A.csv line.txt --std 0.4", lambda: ss.EntrySystem(SPARSE, 0.4)),
        ("A.npz b.txt --std std.npz", lambda: ss.EntrySystem(SPARSE, 0.1 * abs(SPARSE))),
        ("A.csv b.txt --std std.npz", lambda: ss.EntrySystem(SPARSE, 0.1 * abs(SPARSE))),
        ("A.csv b.txt --relative-std 0.1", lambda: ss.EntrySystem(SPARSE, 0.1 * abs(SPARSE))),
        ("A.mtx b.txt --dof 30", lambda: ss.WishartSystem(A, 30)),
    ],
)
def test_each_kind_of_noise_gives_what_python_gives(command, arguments, system):
    x = np.loadtxt(io.StringIO(command(f"solve {arguments} --plugin plugin.npy").out))
    assert_allclose(np.load("plugin.npy"), np.linalg.solve(A, B[:, 0]))
    assert_allclose(x, ss.solve(system(), B[:, 0], rng=0).x, rtol=1e-6)
    assert not np.allclose(x, np.load("plugin.npy"))


def test_the_wishart_shift_has_its_closed_form(command):
    command("solve A.csv b.txt --dof 30 --shift scalar --norm energy -o x.npy")
    assert_allclose(np.load("x.npy"), 27 * 24 / (30 * 29) * np.linalg.solve(A, B[:, 0]))


def test_right_hand_sides_keep_their_names(command):
    printed = command("solve A.mtx B.csv --std 0 -o x.csv --report - --plot x.svg -q")
    assert_allclose(pd.read_csv("x.csv")[["wind", "snow"]], np.linalg.solve(A, B))
    report = json.loads(printed.out)
    assert (report["format"], report["size"], report["right_hand_sides"]) == ("sparseshift-solve-report", 3, 2)
    assert "<svg" in Path("x.svg").read_text()
    assert printed.err == ""


REFUSED = {
    "one of the arguments --std --relative-std --dof is required": "A.mtx b.txt",
    "not allowed with": "A.mtx b.txt --std 1 --dof 9",
    "B.csv has shape (3, 2), but must be square": "B.csv b.txt --std 1",
    "two.csv has 2 rows of numbers, but A.mtx has 3": "A.mtx two.csv --std 1",
    "0,1: no such file": "A.mtx b.txt --std 0,1",
    "std must not be negative": "A.mtx b.txt --std -1",
    "std must be finite": "A.mtx b.txt --std nan",
    "shape (2, 2)": "A.mtx b.txt --std two.csv",
    "would overwrite the input std.npz": "A.mtx b.txt --std std.npz --plugin std.npz",
    "singular": "two.csv two.csv --std 0.1",
    "dof": "A.mtx b.txt --dof 2",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_mistake_is_named(command, message):
    assert message in command(f"solve {REFUSED[message]} -o x.csv", {"two.csv": "1,2\n2,4\n"}, code=2).err
    assert not Path("x.csv").exists()
