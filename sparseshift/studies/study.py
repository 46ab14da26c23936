"""Does shifting pay on your model? Measure each method's error on the same noisy draws of a true system."""

import os
from concurrent.futures import Executor
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sparseshift.runtime.executors import SIZE_FOR_THREADS
from sparseshift.runtime.progress import showing_progress
from sparseshift.runtime.shards import Shard
from sparseshift.runtime.threads import using_workers
from sparseshift.studies.experiment import Experiment, Methods
from sparseshift.studies.ledger import WHOLE, FilePath, Ledger, merge
from sparseshift.studies.running import run_experiments

if TYPE_CHECKING:
    import pandas

NAME = "study"


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The errors of some methods on the same draws. Printing it gives a table.

    Attributes
    ----------
    methods : tuple of str
        Their names. The first is the baseline of `ratio`.
    norm : str
    squared_errors : (trials, methods) ndarray
    squared_norms : (trials,) ndarray
        Of the true solution, in the units of `squared_errors`.
    """

    methods: tuple[str, ...]
    norm: str
    squared_errors: np.ndarray
    squared_norms: np.ndarray

    @property
    def trials(self) -> int:
        return len(self.squared_norms)

    @property
    def error(self) -> np.ndarray:
        """(methods,) The mean squared error, over the mean squared norm of the true solution."""
        return _ratio_of_means(self.squared_errors, self.squared_norms)[0]

    @property
    def two_sigma(self) -> np.ndarray:
        """(methods,) Two standard errors of `error`."""
        return _ratio_of_means(self.squared_errors, self.squared_norms)[1]

    @property
    def ratio(self) -> np.ndarray:
        """(methods,) Each error over the first method's."""
        return _ratio_of_means(self.squared_errors, self.squared_errors[:, 0])[0]

    @property
    def ratio_two_sigma(self) -> np.ndarray:
        """(methods,) Two standard errors of `ratio`. The draws are paired, so what the methods share cancels."""
        return _ratio_of_means(self.squared_errors, self.squared_errors[:, 0])[1]

    @classmethod
    def load(cls, *checkpoints: FilePath) -> Self:
        """Read a finished study from its checkpoint, or merge the checkpoints of all its shards."""
        ledger = merge(checkpoints)
        if list(ledger.rows) != [NAME]:
            raise ValueError(f"{checkpoints[0]} holds the paper's tables; read it with `sparseshift reproduce --merge`")
        return cls.from_ledger(ledger, NAME)

    @classmethod
    def from_ledger(cls, ledger: Ledger, name: str) -> Self:
        rows, settings = np.array(ledger.rows[name]), ledger.settings[name]
        return cls(tuple(settings["method names"]), settings["norm"], rows[:, 1:], rows[:, 0])

    def to_frame(self) -> "pandas.DataFrame":
        """One row for each method."""
        import pandas

        columns = {name: getattr(self, name) for name in ("error", "two_sigma", "ratio", "ratio_two_sigma")}
        return pandas.DataFrame(columns, index=pandas.Index(self.methods, name="method"))

    def __repr__(self) -> str:
        width = max(map(len, self.methods))
        lines = [f"Squared {self.norm} error over {self.trials:,} trials, ± 2σ, and as a share of the first method's"]
        for name, error, spread, ratio, ratio_spread in zip(
            self.methods, 100 * self.error, 100 * self.two_sigma, self.ratio, self.ratio_two_sigma, strict=True
        ):
            lines.append(f"{name:<{width}} {error:>9.4g}% ± {spread:<9.3g} {ratio:>7.3f} ± {ratio_spread:.3f}")
        return "\n".join(lines)


def error_study(
    system: Any,
    b: ArrayLike | None = None,
    methods: Methods = ("none", "scalar", "adaptive"),
    *,
    norm: str = "l2",
    trials: int = 100,
    rng: Any = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool = False,
    checkpoint: FilePath | None = None,
    shard: str | None = None,
) -> Study:
    """Draw noisy observations of a true system, solve each by every method, and compare with the true solution.

    Parameters
    ----------
    system
        The truth, with the noise of one observation: any system of the package, or ``chain.system(visits)``.
    b : (n,) or (n, k) array_like, optional
        By default each trial draws its own standard normal right-hand sides.
    methods : list, or dict from names to methods
        Each is a shift's name, a dict of options for `solve`, or a function ``(observed, b, rng) -> x``. Unless their
        options say otherwise they minimise `norm`, with the isotropic prior where there is no `b`.
    norm : {"l2", "residual", "energy"}
        The norm of the error. The last two are weighted by the true matrix.
    trials : int
    rng, workers, executor, progress
        As in `solve`. One seed gives one result, whatever runs the trials. Threads do not speed up a small system, so
        by default it gets one; a process pool does.
    checkpoint : path, optional
        A file that keeps the finished trials. The same call resumes from it; other settings are refused.
    shard : str, optional
        "i/n": run only every n-th trial, starting from i. ``Study.load(*checkpoints)`` merges the n checkpoints.

    Examples
    --------
    >>> from sparseshift import gallery
    >>> chain = gallery.paper_chain("ring")
    >>> study = error_study(chain.system(visits=16), chain.rewards, ["none", "scalar"], norm="residual", rng=0)
    >>> bool(study.ratio[1] + study.ratio_two_sigma[1] < 0.7)
    True
    """
    if not isinstance(trials, Integral) or trials < 2:
        raise ValueError(f"trials must be a whole number of at least 2; got {trials!r}")
    part = WHOLE if shard is None else Shard.parse(str(shard))
    if part != WHOLE and (checkpoint is None or rng is None):
        raise ValueError(
            "a shard needs checkpoint=, a file of its own to merge, and rng=, the same seed in every shard"
        )
    if part.total > trials:
        raise ValueError(f"{trials} trials cannot be split into {part.total} shards")
    experiment = Experiment(system, b, methods, norm, int(trials), _seed(rng, checkpoint))
    if workers is None and system.size < SIZE_FOR_THREADS:
        workers = 1
    with using_workers(workers), showing_progress(progress):
        return Study.from_ledger(run_experiments({NAME: experiment}, executor, checkpoint, part), NAME)


def _seed(rng: Any, checkpoint: FilePath | None) -> int:
    if rng is None and checkpoint is not None and os.path.exists(checkpoint):
        rng = Ledger.load(checkpoint).settings.get(NAME, {}).get("seed")  # an unseeded study resumes too
    generator = np.random.default_rng(rng)
    return int(rng if isinstance(rng, Integral) else generator.integers(2**53))


def _ratio_of_means(above: np.ndarray, below: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean over the mean of `below`, and two standard errors of that by the delta method."""
    scale = below.mean()
    if scale == 0:  # a noise-free baseline
        return np.where(above.any(axis=0), np.inf, 1.0), np.zeros(above.shape[1])
    ratio = above.mean(axis=0) / scale
    if len(below) < 2:
        return ratio, np.full_like(ratio, np.inf)
    return ratio, 2 * np.std((above - np.outer(below, ratio)) / scale, axis=0, ddof=1) / np.sqrt(len(below))
