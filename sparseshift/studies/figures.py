"""The pictures of ``sparseshift reproduce``. The paper's Figures 1, 2 and 4 are exact, and need no trials."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from sparseshift import gallery
from sparseshift.shifts import shift_factor
from sparseshift.studies.paper import TABLE_METHODS, Entry
from sparseshift.studies.plots import COLOURS, panels, plot_errors
from sparseshift.studies.study import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Curves = Mapping[str, Mapping[int, Study]]


def value_error_figure(chains: Curves) -> "Figure":
    """For each chain, value error against sample count, and below it the same as a share of the plug-in's."""
    figure, axes = panels(2, len(chains), width=3.1, height=2.4)
    for above, below, (chain, studies) in zip(axes, axes[len(chains) :], chains.items(), strict=False):
        plot_errors(studies, above).set(title=chain, xlabel="", ylabel="")
        below.sharey(axes[len(chains)])
        plot_errors(studies, below, relative=True).set(ylabel="")
    axes[0].set_ylabel("squared value error (%)")
    axes[len(chains)].set_ylabel("relative to the plug-in")
    _one_legend(figure, axes)
    return figure


def table_figure(chains: Curves, entries: Sequence[Entry]) -> "Figure":
    """One of the paper's tables as curves, with its published figures and their ±2σ a little to the right."""
    figure, axes = panels(-(-len(chains) // 3), min(len(chains), 3), height=2.7)
    for ax, (chain, studies) in zip(axes, chains.items(), strict=False):
        plot_errors(studies, ax).set(title=chain, ylim=ax.get_ylim())
        for k, method in enumerate(TABLE_METHODS):
            if sound := [e for e in entries if (e.chain, e.method) == (chain, method) and e.sigmas is not None]:
                visits, error, spread = np.array([(e.visits, e.published, e.published_two_sigma) for e in sound]).T
                beside, label = visits * (1.03 + 0.02 * k), f"{method}, published"
                ax.errorbar(beside, error, spread, fmt="x", color=COLOURS[k], elinewidth=0.8, label=label)
    _one_legend(figure, axes[: len(chains)])
    for ax in axes[len(chains) :]:
        ax.remove()
    return figure


def figure_1() -> "Figure":
    """Inversion biases upward: X ~ Gamma(2, 1/2) has mean 1, and 1/X has mean 2."""
    figure, (ax,) = panels(1, 1, width=5.5)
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
    figure, (ax,) = panels(1, 1, width=5.5)
    k = np.linspace(-10, 10, 1000)  # an even count steps over the poles at ±1
    ax.plot(k, [lowest_eigenvalue(size) for size in k], color=COLOURS[2])
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set(title=r"Lowest eigenvalue of $E[\hat A^{-T}\hat A^{-1} - \hat A^{-T}]$ in §4.1", xlabel="noise size k")
    return figure


def figure_4() -> "Figure":
    """The bootstrap shrinks where it should enlarge."""
    figure, (errors, factors) = panels(1, 2)
    omega = np.linspace(0.02, 0.3, 57)
    best, bootstrapped, plugin, shifted = np.array([bootstrap_failure(each) for each in omega]).T
    errors.plot(omega, 100 * plugin, color=COLOURS[0], label="plug-in")
    errors.plot(omega, 100 * shifted, color=COLOURS[1], label="bootstrapped shift")
    errors.set(title="The shift makes the error worse (§8.2)", ylabel="squared Frobenius error (%)")
    factors.plot(omega, best, color=COLOURS[2], label="best")
    factors.plot(omega, bootstrapped, color=COLOURS[1], label="bootstrapped, on average")
    factors.axhline(0, color="black", linewidth=0.8)
    factors.set_yscale("symlog", linthresh=1)
    factors.set(title="Its factor has the wrong sign", ylabel="shift factor β", ylim=(-1000, 2))
    factors.yaxis.set_major_formatter("{x:g}")
    for ax in (errors, factors):
        ax.set(xlabel="true parameter ω", xlim=0)
        ax.legend(frameon=False)
    return figure


def lowest_eigenvalue(k: float) -> float:
    """Figure 2: the least of vᵀE[Â⁻ᵀÂ⁻¹ - Â⁻ᵀ]v over unit vectors, for the noise of §4.1."""
    inverses = np.linalg.inv([[[1, noise], [0, 1 - noise]] for noise in (k, -k)])
    moment = np.mean(inverses.mT @ inverses - (inverses + inverses.mT) / 2, axis=0)
    return float(np.linalg.eigvalsh(moment)[0])


def bootstrap_failure(omega: float) -> tuple[float, float, float, float]:
    """Figure 4: the best factor, the mean bootstrapped one, and the relative squared errors without and with it."""
    truth = gallery.misleading_bootstrap(omega).system
    observations = [gallery.misleading_bootstrap(omega + noise).system for noise in (1, -1)]
    factors = np.array([shift_factor(observed, estimator="bootstrap").beta for observed in observations])
    exact, *inverses = (np.linalg.inv(system.matrix) for system in (truth, *observations))
    plugin, shifted = (
        np.mean(np.sum(((1 - beta)[:, None, None] * inverses - exact) ** 2, axis=(1, 2))) / np.sum(exact**2)
        for beta in (np.zeros(2), factors)
    )
    return shift_factor(truth, estimator="bootstrap").beta, float(factors.mean()), float(plugin), float(shifted)


def _one_legend(figure: "Figure", axes: Sequence["Axes"]) -> None:
    for ax in axes:
        ax.legend().remove()
    columns = 5 if len(axes) > 2 else 2
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=columns, frameon=False)
