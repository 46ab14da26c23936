"""Pictures of error studies, and the paper's figures. They need Matplotlib, and leave pyplot's state alone."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sparseshift.studies.paper import Entry, bootstrap_failure, lowest_eigenvalue
from sparseshift.studies.study import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart; the baseline is grey.
COLOURS = ("#666666", "#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = "os^Dv<>"


def plot_errors(studies: Mapping[float, Study], ax: "Axes | None" = None) -> "Axes":
    """Draw each method's error, with its ±2σ band, against the sample counts that key `studies`.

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
    ax = ax or _panels(1, 1)[1][0]
    visits = sorted(studies)
    error, spread = (100 * np.array([getattr(studies[n], name) for n in visits]).T for name in ("error", "two_sigma"))
    for k, method in enumerate(studies[visits[0]].methods):
        colour, marker = COLOURS[k % len(COLOURS)], MARKERS[k % len(MARKERS)]
        ax.plot(visits, error[k], color=colour, marker=marker, markersize=4, label=method.replace("$", r"\$"))
        # A band that reaches zero has no end on a logarithmic axis.
        lower = np.maximum(error[k] - spread[k], error[k] / 10)
        ax.fill_between(visits, lower, error[k] + spread[k], color=colour, alpha=0.18, linewidth=0)
    ax.set(xscale="log", yscale="log", xlabel="samples a state", ylabel=f"squared {studies[visits[0]].norm} error (%)")
    ax.set_xticks(visits, [f"{n:g}" for n in visits])
    ax.set_xticks([], minor=True)
    _plain_log_labels(ax)
    ax.legend(frameon=False)
    return ax


def value_error_figure(chains: Mapping[str, Mapping[Any, Study]]) -> "Figure":
    """One panel of value error against sample count for each chain."""
    figure, axes = _panels(1, len(chains))
    for ax, (chain, studies) in zip(axes, chains.items(), strict=True):
        plot_errors(studies, ax).set(title=chain, ylabel="squared value error (%)")
    _one_legend(figure, axes)
    return figure


def table_figure(table: int, chains: Mapping[str, Mapping[Any, Study]], entries: Sequence[Entry]) -> "Figure":
    """One of the paper's tables as curves, with the published figures as crosses."""
    figure, axes = _panels(-(-len(chains) // 3), min(len(chains), 3), height=2.7)
    for ax, (chain, studies) in zip(axes, chains.items(), strict=False):
        plot_errors(studies, ax).set_title(chain)
        printed = [e for e in entries if (e.table, e.chain) == (table, chain) and e.sigmas is not None]
        ax.plot([e.visits for e in printed], [e.published for e in printed], "kx", markersize=7, label="published")
    _one_legend(figure, axes[: len(chains)])
    for ax in axes[len(chains) :]:
        ax.remove()
    return figure


def figure_1() -> "Figure":
    """Inversion biases upward: X ~ Gamma(2, 1/2) has mean 1, and 1/X has mean 2."""
    figure, (ax,) = _panels(1, 1, width=5.5)
    x = np.linspace(0.005, 4, 400)
    densities = {"X": 4 * x * np.exp(-2 * x), "1/X": 4 / x**3 * np.exp(-2 / x)}
    for (name, density), mean, colour in zip(densities.items(), (1, 2), COLOURS, strict=False):
        ax.plot(x, density, color=colour, label=f"{name}, with mean {mean}")
        ax.axvline(mean, color=colour, linestyle=":")
    ax.set(title="Inverting X ~ Γ(2, 1/2) doubles its mean", xlabel="value", ylabel="density", xlim=(0, 4), ylim=0)
    ax.legend(frameon=False)
    return figure


def figure_2() -> "Figure":
    """For noise of any size k but 0 and ±1, some right-hand side has a negative shift factor."""
    figure, (ax,) = _panels(1, 1, width=5.5)
    k = np.linspace(-10, 10, 1000)  # an even count steps over the poles at ±1
    ax.plot(k, [lowest_eigenvalue(size) for size in k], color=COLOURS[2])
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set(title=r"Lowest eigenvalue of $E[\hat A^{-T}\hat A^{-1} - \hat A^{-T}]$ in §4.1", xlabel="noise size k")
    return figure


def figure_4() -> "Figure":
    """The bootstrap shrinks where it should enlarge."""
    figure, (errors, factors) = _panels(1, 2)
    omega = np.geomspace(0.02, 0.5, 30)
    best, bootstrapped, plugin, shifted = np.array([bootstrap_failure(each) for each in omega]).T
    errors.plot(omega, 100 * plugin, color=COLOURS[0], label="plug-in")
    errors.plot(omega, 100 * shifted, color=COLOURS[1], label="bootstrapped shift")
    errors.set(title="The shift makes the error worse (§8.2)", ylabel="squared Frobenius error (%)")
    factors.plot(omega, best, color=COLOURS[2], label="best")
    factors.plot(omega, bootstrapped, color=COLOURS[1], label="bootstrapped, on average")
    factors.axhline(0, color="black", linewidth=0.8)
    factors.set(title="Its factor has the wrong sign", ylabel="shift factor β", yscale="symlog")
    for ax in (errors, factors):
        ax.set(xscale="log", xlabel="true parameter ω")
        ax.set_xticks([0.02, 0.05, 0.1, 0.2, 0.5], ["0.02", "0.05", "0.1", "0.2", "0.5"])
        ax.legend(frameon=False)
    return figure


def _panels(rows: int, columns: int, width: float = 4.0, height: float = 3.3) -> tuple["Figure", list["Axes"]]:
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


def _one_legend(figure: "Figure", axes: Sequence["Axes"]) -> None:
    for ax in axes:
        ax.legend().remove()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
