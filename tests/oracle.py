"""The shifts in plain dense algebra, written from the paper's definitions, and small systems to try them on.

A case carries *directions*: matrices Z_k for which Σ Z_k ⊗ Z_k is the covariance of its noise. They come from each
noise model's definition, and not from the package's closed forms.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import inv

import sparseshift as ss


class Case(NamedTuple):
    system: ss.NoisySystem
    A: np.ndarray
    directions: list


def definite(size, rng):
    root = rng.standard_normal((size, 2 * size))
    return np.eye(size) + root @ root.T / (2 * size)


def markov_directions(table, gamma):
    """`table` holds the counts, and the endings in a last column."""
    size, directions = len(table), []
    for row, column in zip(*np.nonzero(table), strict=True):
        visits = table[row].sum()
        law = table[row] / visits
        Z = np.zeros((size, size))
        Z[row] = gamma * (np.eye(size + 1)[column] - law)[:size] * np.sqrt(law[column] / max(visits, 1))
        directions.append(Z)
    return directions


def markov(size, rng, noise=1.0):
    table = np.zeros((size, size + 1))
    for row in table:
        np.add.at(row, rng.integers(size + 1, size=4), np.ceil(rng.integers(5, 30, 4) / noise**2))
    A = np.eye(size) - 0.8 * table[:, :size] / table.sum(axis=1, keepdims=True)
    system = ss.MarkovSystem(sp.csr_array(table[:, :size]), gamma=0.8, ends=table[:, size])
    return Case(system, A, markov_directions(table, 0.8))


def entry(size, rng, noise=1.0):
    A = 3 * np.eye(size) + rng.uniform(-1, 1, (size, size)) * (rng.random((size, size)) < 2 / size)
    std, eye = 0.25 * noise * rng.random((size, size)) * (A != 0), np.eye(size)
    directions = [std[i, j] * np.outer(eye[i], eye[j]) for i, j in zip(*np.nonzero(std), strict=True)]
    return Case(ss.EntrySystem(sp.csr_array(A), sp.csr_array(std)), A, directions)


def laplacian(size, rng, noise=1.0, law=None):
    """A path between two walls, with chords. They may repeat, loop or end on the boundary."""
    law = law or ss.TwoPointNoise(0.3 * noise)
    edges = np.r_[np.c_[-1 : size - 1, :size], [[size - 1, -1]], rng.integers(-1, size, (size, 2))]
    weights, diagonal = rng.uniform(0.5, 2, len(edges)), rng.uniform(0.1, 0.5, size)
    nodes = np.r_[np.eye(size), np.zeros((1, size))]
    parts = [w * np.outer(nodes[i] - nodes[j], nodes[i] - nodes[j]) for (i, j), w in zip(edges, weights, strict=True)]
    std = np.sqrt((1 - law.keep) / law.keep) if isinstance(law, ss.DroppedEdges) else law.sigma
    system = ss.LaplacianSystem(edges, weights, noise=law, diagonal=diagonal)
    return Case(system, sum(parts) + np.diag(diagonal), [std * part for part in parts])


def wishart(size, rng, noise=1.0):
    A, dof = definite(size, rng), round(12 * size / noise**2)
    root = np.linalg.cholesky(A).T
    directions = [
        (np.outer(root[i], root[j]) + np.outer(root[j], root[i])) / np.sqrt(dof * (1 + (i == j)))
        for i in range(size)
        for j in range(i + 1)
    ]
    return Case(ss.WishartSystem(A, dof), A, directions)


def atoms(size, rng, noise=1.0, symmetric=False):
    """A matrix and three perturbations of mean zero. They are skewed, so odd orders of a series matter."""
    A, Z = definite(size, rng), 0.25 * noise * rng.standard_normal((3, size, size)) / np.sqrt(size)
    if symmetric:
        Z = (Z + Z.transpose(0, 2, 1)) / 2
    else:
        A += np.triu(rng.standard_normal((size, size)), 1) / size
    return A, list(Z - Z.mean(axis=0))


def discrete(size, rng, noise=1.0):
    A, perturbations = atoms(size, rng, noise)
    return Case(ss.DiscreteSystem(A, perturbations), A, [Z / np.sqrt(3) for Z in perturbations])


CASES = {build.__name__: build for build in (markov, entry, laplacian, wishart, discrete)}
DEFINITE = ("laplacian", "wishart")


def _setting(A, norm, b, R, B):
    """The error's weight W, the prior R, and the two sides of the shift K = left Â⁻¹ right."""
    eye = np.eye(len(A))
    W = B if B is not None else {"l2": eye, "residual": A.T @ A, "energy": A}[norm]
    right = eye if R is None else inv(R) if B is None else R
    R = R if R is not None else eye if b is None else np.outer(b, b)
    return W, R, eye if B is None else B, right


def exact_beta(A, perturbations, norm="l2", *, b=None, R=None, B=None):
    """The minimiser of E‖(S⁻¹ - βK - A⁻¹)R^½‖²_W, over S = A + Z."""
    W, R, left, right = _setting(A, norm, b, R, B)
    above = below = 0
    for Z in perturbations:
        K = left @ inv(A + Z) @ right
        above += np.trace(K.T @ W @ (inv(A + Z) - inv(A)) @ R)
        below += np.trace(K.T @ W @ K @ R)
    return above / below


def series_beta(A, perturbations, norm="l2", *, order=2, published=False, b=None, R=None, B=None):
    """The same, with its numerator and denominator cut off at a power of Z."""
    W, R, left, right = _setting(A, norm, b, R, B)
    G, above, below = inv(A), 0, 0
    for Z in perturbations:
        terms = [np.linalg.matrix_power(-G @ Z, k) @ G * (1 + (published and k == 2)) for k in range(order + 1)]
        for i, j in np.ndindex(order + 1, order + 1):
            if i + j <= order and not (published and i + j == 1):
                K = left @ terms[i] @ right
                above += np.trace(K.T @ W @ terms[j] @ R) if j else 0
                below += np.trace(K.T @ W @ left @ terms[j] @ right @ R)
    return above / below


def second_order_beta(case, norm="l2", **setting):
    scaled = [sign * np.sqrt(len(case.directions)) * Z for Z in case.directions for sign in (1, -1)]
    return series_beta(case.A, scaled or [0 * case.A], norm, **setting)


def scalar_shift(A, beta, *, R=None, B=None):
    _, _, left, right = _setting(A, "l2", None, R, B)
    return inv(A) - beta * left @ inv(A) @ right


def matrix_shift(case):
    """The X of least E‖(A + Z)X - I‖², as one tall least-squares problem."""
    tall = np.vstack([case.A, *case.directions])
    return np.linalg.lstsq(tall, np.eye(len(tall), len(case.A)), rcond=0)[0]


SETTINGS = ("rhs", "isotropic", "R", "B", "B and rhs", "B and R")


def setting(name, size, rng):
    """A right-hand side, the options that ask for a prior and a weight, and the oracle's keywords for the same."""
    b, R, B = rng.standard_normal(size), definite(size, rng), definite(size, rng)
    options = {"prior": R if "R" in name else "rhs" if "rhs" in name else "isotropic"}
    keywords = {"R": R} if "R" in name else {"b": b} if "rhs" in name else {}
    if "B" in name:
        options["weight"], keywords["B"] = B, B
    return b, options, keywords


def objectives(energy=True):
    """Every pair of a norm and a setting that has a meaning."""
    norms = ("l2", "residual", "energy")[: 2 + energy]
    return [(norm, name) for norm in norms for name in SETTINGS if norm == "l2" or "B" not in name]
