"""The regret of learned policies, and the coverage of their intervals.

python -m bench.benchmarks.control_accuracy regret|sepsis|coverage|plot [--trials N] [--seed N]
"""

import argparse
import warnings

import numpy as np

import sparseshift as ss

from .control_tasks import STEPS, judge, lower_bound, spibb

RULES = {
    "default": lambda counts, gamma: ss.improve_policy(counts, gamma=gamma).policy,
    'shift="none"': lambda counts, gamma: ss.improve_policy(counts, gamma=gamma, shift="none").policy,
    "lower bound": lower_bound,
    "SPIBB, 5": lambda counts, gamma: spibb(counts, gamma, 5),
    "SPIBB, 20": lambda counts, gamma: spibb(counts, gamma, 20),
}
TIE = 0.01  # added to both sides of a ratio of regrets, so that a task which both rules solve counts as 1


def scores(name, logger, steps, trials, seed, rules=tuple(RULES), score="regret"):
    """Each rule's mean regret, or value, over the same logs."""
    truth, rng = judge(name), np.random.default_rng(seed)
    with warnings.catch_warnings(action="ignore", category=ss.UnsampledWarning):
        logs = (truth.log(logger, steps, rng) for _ in range(trials))
        return np.mean(
            [[getattr(truth, score)(RULES[rule](log, truth.task.gamma)) for rule in rules] for log in logs], axis=0
        )


def intervals(name, logger, steps, trials, seed):
    """Coverage, then the mean standard error over the true error, of the value, the gain and a difference.

    The difference is between the logger with a tenth and with a fifth of its choices made by its favourite action.
    """
    truth, rng, rows = judge(name), np.random.default_rng(seed), []
    task, logging = truth.task, truth.loggers[logger]
    first, second = (
        logging + share * (np.eye(task.shape[1])[logging.argmax(axis=1)] - logging) for share in (0.2, 0.1)
    )
    baseline, difference = truth.value(logging), truth.value(first) - truth.value(second)
    with warnings.catch_warnings(action="ignore", category=ss.UnsampledWarning):
        for trial in range(trials):
            log = truth.log(logger, steps, rng)
            best = ss.improve_policy(log, gamma=task.gamma, rng=trial)
            compared = ss.compare_policies(log, first, second, gamma=task.gamma, start=task.start, rng=trial)
            value, found = truth.value(best.policy), (best.value_of(task.start), best.gain(task.start), compared)
            exact = value, value - baseline, difference
            rows.append(
                [(e.low <= x <= e.high, e.stderr, (e.value - x) ** 2) for e, x in zip(found, exact, strict=True)]
            )
    held, stderr, squared = np.mean(rows, axis=0).T
    return held, stderr / np.sqrt(squared)


def cells():
    return ((name, logger, steps) for name, sizes in STEPS.items() for steps in sizes for logger in judge(name).loggers)


class Regret:
    params = (["reservoir", "random", "funnel"], ["competent", "uniform"])
    param_names = ("task", "logger")

    def track_regret_over_unshifted(self, name, logger):
        ours, plain = scores(name, logger, STEPS[name][0], 10, 0, list(RULES)[:2]) + TIE
        return ours / plain

    def track_coverage(self, name, logger):
        return intervals(name, logger, STEPS[name][0], 10, 0)[0].mean()

    track_regret_over_unshifted.unit, track_coverage.unit = "ratio", "share"


def print_regret(trials, seed):
    print(f"{'task, logger, steps':34}{'regret':>8}", *(f"{rule:>12}" for rule in RULES))
    ratios = {}
    for name, logger, steps in cells():
        regrets = scores(name, logger, steps, trials, seed)
        ratios.setdefault(logger, []).append(row := (regrets + TIE) / (regrets[1] + TIE))
        print(f"{name:14}{logger:12}{steps:8}{regrets[1]:8.3f}", *(f"{ratio:12.2f}" for ratio in row), flush=True)
    everything = [row for rows in ratios.values() for row in rows]
    for logger, rows in (ratios | {"all": everything}).items():
        print(f"{'geometric mean, ' + logger:42}", *(f"{mean:12.2f}" for mean in np.exp(np.log(rows).mean(axis=0))))
    print(f"{'worst':42}", *(f"{worst:12.2f}" for worst in np.max(everything, axis=0)))


def print_sepsis(trials, seed):
    truth = judge("ICU sepsis")
    print(f"optimum {truth.optimum:.3f}, clinicians {truth.value(truth.task.expert):.3f}")
    print(f"{'steps':>8}", *(f"{rule:>12}" for rule in RULES), "  claimed: plugin values value_of")
    for steps in STEPS["ICU sepsis"]:
        values, rng = (
            scores("ICU sepsis", "clinicians", steps, trials, seed, score="value"),
            np.random.default_rng(seed),
        )
        start, claims = truth.task.start, []
        with warnings.catch_warnings(action="ignore", category=ss.UnsampledWarning):
            for trial in range(trials):
                best = ss.improve_policy(truth.log("clinicians", steps, rng), gamma=truth.task.gamma, rng=trial)
                claims.append([start @ best.plugin, start @ best.values, best.value_of(start).value])
        print(f"{steps:8}", *(f"{value:12.3f}" for value in values), " " * 10, *np.mean(claims, axis=0).round(3))


def print_coverage(trials, seed):
    print(f"{'task, logger, steps':34} coverage: value gain difference | width")
    for name, logger, steps in cells():
        held, width = intervals(name, logger, steps, trials, seed)
        print(
            f"{name:14}{logger:12}{steps:8}{'':10}",
            *map("{:5.0%}".format, held),
            "  |",
            *map("{:5.2f}".format, width),
            flush=True,
        )


def plot(trials, seed, path="docs/regret-vs-steps.png"):
    from matplotlib.figure import Figure

    figure, sizes = Figure(figsize=(8, 3.2), layout="constrained"), [500, 1000, 2000, 4000, 8000, 16_000, 32_000]
    for axes, logger in zip(figure.subplots(1, 2, sharey=True), ["competent", "uniform"], strict=True):
        curves = np.transpose([scores("funnel", logger, steps, trials, seed, list(RULES)[:4]) for steps in sizes])
        for rule, curve, style in zip(RULES, curves, ["o-", "s-", "^--", "v:"], strict=False):
            axes.semilogx(sizes, curve, style, label=rule, markersize=4, linewidth=2.5 if rule == "default" else 1.2)
        axes.set(title=f"{logger} logger", xlabel="steps in the log")
        axes.set_xticks(sizes[::2], [f"{steps:,}" for steps in sizes[::2]])
        axes.grid(alpha=0.3)
    figure.axes[0].set(ylabel="regret (1 = a uniform policy's)", ylim=(0, None))
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    tables = {"regret": print_regret, "sepsis": print_sepsis, "coverage": print_coverage, "plot": plot}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    tables[args.table](args.trials, args.seed)
