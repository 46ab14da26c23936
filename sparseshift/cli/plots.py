"""The picture that ``--plot`` draws: the shifted solution beside the plug-in one."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sparseshift.io.outputs import output

if TYPE_CHECKING:
    from sparseshift.chains import ValueEstimate
    from sparseshift.chains.questions.answer import Answer

MOST_NAMED, MOST_DRAWN, MOST_PANELS = 40, 2000, 4
_VALUE, _INTERVAL, _PLUGIN = "#1f5f99", "#b5d1ea", "#e07b1a"
_SKEWED = 30  # values whose largest is this many times their median go on a logarithmic axis


def plot_values(path: str, estimate: "ValueEstimate") -> None:
    reach = 1.96 * estimate.stderr
    columns = estimate.values, estimate.plugin, estimate.values - reach, estimate.values + reach
    _plot_panels(path, estimate.states, {"value": np.array(columns)})


def plot_answer(path: str, answer: "Answer", name: str) -> None:
    """Chances get one panel a target, for the likeliest few. States that take no step are left out."""
    asked = answer.visits > 0
    columns = np.array([answer.values, answer.plugin, *answer.interval()])[:, asked]
    if (targets := getattr(answer, "targets", None)) is None:
        panels = {name: columns}
    else:
        likeliest = np.sort(np.argsort(-columns[0].sum(axis=0), kind="stable")[:MOST_PANELS])
        panels = {f"{name} of {str(targets[k])[:24]}": columns[:, :, k] for k in likeliest}
    _plot_panels(path, answer.states[asked], panels)


def _plot_panels(path: str, labels: np.ndarray, panels: dict[str, np.ndarray]) -> None:
    """Each panel is (4, n): the values, the plug-in ones, and the ends of the intervals.

    Few states are named, in the order of the first panel. Many are ranked in each.
    """
    named = len(labels) <= MOST_NAMED
    size = max(7, 1 + 3 * len(panels)), 1.6 + 0.25 * len(labels) if named else 4.5
    figure = Figure(figsize=size, layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    first = np.argsort(next(iter(panels.values()))[0], kind="stable")
    for axes, (name, columns) in zip(row, panels.items(), strict=True):
        ranks = _some(len(labels))
        _draw(axes, ranks, columns[:, first if named else np.argsort(columns[0], kind="stable")[ranks]], named)
        infinite = np.isinf(columns[0]).sum()
        axes.set_xlabel(name + (f" (infinite for {infinite:,} of the states)" if infinite else ""), parse_math=False)
    if named:
        row[0].set_yticks(range(len(labels)), [str(label)[:40] for label in labels[first]], parse_math=False)
    else:
        row[0].set_ylabel(f"{len(labels):,} states, ranked by value")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    _save(figure, path)


def _draw(axes: Axes, ranks: np.ndarray, columns: np.ndarray, named: bool) -> None:
    values, plugin, low, high = np.where(np.isfinite(columns) & np.isfinite(columns[0]), columns, np.nan)
    axes.plot(values, ranks, "o" if named else "-", color=_VALUE, ms=6, lw=2, zorder=4, label="estimate")
    axes.plot(plugin, ranks, "x" if named else ".", color=_PLUGIN, ms=7 if named else 2, zorder=3, label="plug-in")
    axes.hlines(ranks, low, high, color=_INTERVAL, lw=5 if named else 1, label="95% interval")
    axes.grid(color="0.92")
    axes.set_axisbelow(True)
    if not len(found := values[~np.isnan(values)]):
        return
    if found.min() >= 0 and len(positive := found[found > 0]) and found.max() > _SKEWED * np.median(positive):
        axes.set(xscale="log", xlim=(np.quantile(positive, 0 if named else 0.01) / 3, 3 * found.max()))
    elif not named:  # a few very wide intervals would squeeze the rest
        left, right = min(np.nanquantile(low, 0.01), found.min()), max(np.nanquantile(high, 0.99), found.max())
        if margin := 0.04 * (right - left):
            axes.set_xlim(left - margin, right + margin)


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
