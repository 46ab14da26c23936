"""Pictures of error studies. They need Matplotlib, and leave pyplot's state alone."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from sparseshift.studies.study import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart; the baseline is grey.
COLOURS = ("#666666", "#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = "os^Dv<>"


def plot_errors(studies: Mapping[Any, Study], ax: "Axes | None" = None, *, relative: bool = False) -> "Axes":
    """Draw each method's error, with its ±2σ band, against the sample counts that key `studies`.

    With `relative`, each error is divided by the first method's. The draws are paired, so those bands are narrower.

    Examples
    --------
    >>> from sparseshift import gallery
    >>> from sparseshift.studies import error_study
    >>> chain = gallery.ring()
    >>> studies = {n: error_study(chain.system(n), chain.rewards, ["none", "scalar"], trials=10) for n in (8, 32)}
    >>> plot_errors(studies).figure.savefig(getfixture("tmp_path") / "errors.png")
    """
    if len({(study.methods, study.norm) for study in studies.values()}) != 1:
        raise ValueError("studies must map sample counts to studies of the same methods in the same norm")
    ax = ax or panels(1, 1)[1][0]
    visits = sorted(studies)
    ordered = [studies[n] for n in visits]
    first = ordered[0]
    figures = [(s.ratio, s.ratio_two_sigma) if relative else (100 * s.error, 100 * s.two_sigma) for s in ordered]
    for k, (method, (error, spread)) in enumerate(zip(first.methods, np.transpose(figures), strict=True)):
        colour, marker = COLOURS[k % len(COLOURS)], MARKERS[k % len(MARKERS)]
        ax.plot(visits, error, color=colour, marker=marker, markersize=4, label=method.replace("$", r"\$"))
        lower = np.maximum(error - spread, error / 10)  # a band that reaches zero has no end on a logarithmic axis
        ax.fill_between(visits, lower, error + spread, color=colour, alpha=0.18, linewidth=0)
    unit = f"relative to {first.methods[0]}" if relative else "(%)"
    ax.set(xscale="log", yscale="log", xlabel="samples per state")
    ax.set_ylabel(f"squared {first.norm} error {unit}", parse_math=False)
    ax.set_xticks(visits, [f"{n:g}" for n in visits])
    ax.set_xticks([], minor=True)
    _plain_log_labels(ax)
    ax.legend(frameon=False)
    return ax


def panels(rows: int, columns: int, width: float = 4.0, height: float = 3.3) -> tuple["Figure", list["Axes"]]:
    """A new figure and its axes, row by row. `width` and `height` are those of one panel, in inches."""
    try:
        from matplotlib.figure import Figure
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("plots need Matplotlib: pip install 'sparseshift[plot]'") from error
    figure = Figure((width * columns, height * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).ravel())
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(alpha=0.25)
    return figure, axes


def _plain_log_labels(ax: "Axes") -> None:
    from matplotlib.ticker import LogLocator, NullFormatter

    low, high = ax.get_ylim()
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter(NullFormatter())
