"""The picture that ``--plot`` draws: the shifted solution beside the plug-in one."""

import numpy as np
from matplotlib.figure import Figure

from sparseshift.io.outputs import output

MOST_NAMED, MOST_DRAWN = 40, 2000


def plot_values(path: str, labels: np.ndarray, values: np.ndarray, plugin: np.ndarray, stderr: np.ndarray) -> None:
    """States in the order of their values, with 95% intervals; by name where they are few."""
    ranks = _some(len(values))
    shown = np.argsort(values, kind="stable")[ranks]
    named = len(values) <= MOST_NAMED
    figure = Figure(figsize=(7, 1.5 + 0.25 * len(values) if named else 4.5), layout="constrained")
    axes = figure.subplots()
    size = 5 if named else 1.5
    axes.errorbar(values[shown], ranks, xerr=1.96 * stderr[shown], fmt="o", ms=size, ecolor="#a6c8e4", label="value")
    axes.plot(plugin[shown], ranks, "x", ms=size, zorder=3, label="plug-in")
    axes.set(xlabel="value, with 1.96 standard errors", ylabel=None if named else "states, ranked by value")
    if named:
        axes.set_yticks(ranks, [str(label)[:40] for label in labels[shown]], parse_math=False)
    axes.legend(loc="lower right")
    _save(figure, path)


def plot_solution(path: str, x: np.ndarray, plugin: np.ndarray) -> None:
    """The solutions for the first right-hand side, entry by entry."""
    rows = _some(len(x))
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(rows + 1, x[rows, 0], label="shifted")
    axes.plot(rows + 1, plugin[rows, 0], "--", label="plug-in")
    axes.set(xlabel="row", ylabel="solution for the first right-hand side")
    axes.legend(loc="best")
    _save(figure, path)


def _some(length: int) -> np.ndarray:
    return np.linspace(0, length - 1, min(length, MOST_DRAWN)).round().astype(int)


def _save(figure: Figure, path: str) -> None:
    with output(path) as scratch:
        figure.savefig(scratch, dpi=150)
