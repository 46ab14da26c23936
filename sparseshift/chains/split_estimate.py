"""`estimate_values` on many MPI ranks. The statistics are those of one process, over a `SplitPartition`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from sparseshift.chains.estimate import ValueEstimate
from sparseshift.chains.model import Model
from sparseshift.chains.split_model import require_alike, split_model, split_starts
from sparseshift.chains.starts import StartValue
from sparseshift.errors import IN_FLAGS, option
from sparseshift.linalg.ranks import Ranks
from sparseshift.runtime.caching import cached_property
from sparseshift.shifts import Report
from sparseshift.shifts.options import Options
from sparseshift.shifts.solve import running

if TYPE_CHECKING:
    import pandas

_ONLY = {
    "shift": ("adaptive", "none"),
    "norm": ("l2",),
    "prior": (None, "rhs"),
    "estimator": ("auto", "analytic"),
    "executor": (None,),
}


def estimate_on_ranks(
    evaluate: Callable[[Model, Options], ValueEstimate],
    comm: Any,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    **refused: Any,
) -> "SplitEstimate":
    """`arguments` are those of `split_model`, and the `refused` keywords must be None."""
    ranks = Ranks(comm)
    with ranks.together():
        options = _split_options(ranks, Options.from_keywords(keywords), refused)
        with running(options):
            return SplitEstimate(ranks, evaluate(split_model(ranks, *arguments), options))


def _split_options(ranks: Ranks, options: Options, refused: dict[str, Any]) -> Options:
    splitting = option("split") if IN_FLAGS.get() else "comm="
    for name in (name for name, value in refused.items() if value is not None):
        raise ValueError(f"{option(name)} does not work with {splitting}; leave one of them out")
    for name, allowed in _ONLY.items():
        if not isinstance(value := getattr(options, name), str | None) or value not in allowed:
            given = option(name, value) if isinstance(value, str) else option(name)
            raise ValueError(f"{given} does not work with {splitting}; leave one of them out")
    solver = options.solver if isinstance(options.solver, str) else None
    require_alike(ranks, {"shift": options.shift, "rtol": options.rtol, "samples": options.samples, "solver": solver})
    rng = np.random.default_rng(options.rng) if ranks.rank == 0 else None
    first, cores = ranks.everyones(rng)[0], ranks.cores()
    progress = options.progress and ranks.rank == 0
    return replace(options, rng=rng or first, workers=options.workers or cores, progress=progress)


@dataclass(frozen=True, eq=False)
class Gathered:
    """The arrays of all ranks, in the order of the states. As an array, it is its `values`."""

    states: np.ndarray
    values: np.ndarray
    plugin: np.ndarray
    visits: np.ndarray
    stderr: np.ndarray | None
    report: Report

    def to_frame(self) -> "pandas.DataFrame":
        """As `ValueEstimate.to_frame`."""
        return ValueEstimate.to_frame(self)  # type: ignore[arg-type]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)


class SplitEstimate(ValueEstimate):
    """The estimate for one rank's `states`.

    `value_of`, `gather` and the first use of `stderr` or `to_frame` are collective: all ranks must call them.
    """

    def __init__(self, ranks: Ranks, part: ValueEstimate) -> None:
        part.report, part.rewards  # noqa: B018 (they may need all ranks, and yet one alone must be able to print them)
        vars(self).update(vars(part))
        self._ranks = ranks

    @cached_property
    def stderr(self) -> np.ndarray:
        with self._ranks.together():
            return super().stderr

    def value_of(self, start: Any = None, level: float = 0.95) -> StartValue:
        with self._ranks.together():
            require_alike(self._ranks, {"choice of start=None": start is None})
            return super().value_of(None if start is None else split_starts(self._ranks, start, self._model), level)

    def gather(self, root: int | None = 0, *, stderr: bool = True) -> Gathered | None:
        """All ranks' results on the rank `root`, and ``None`` on the others; with ``root=None``, on every rank.

        That rank needs room for whole vectors. Without `stderr`, the error bars are left out, and not computed.
        """
        ranks = self._ranks
        with ranks.together():
            if root is not None and root not in range(ranks.size):
                raise ValueError(f"root must be a rank from 0 to {ranks.size - 1}, or None; got {root!r}")
            require_alike(ranks, {"root": root, "stderr": stderr})
            arrays = [
                self.states,
                self.values,
                self.plugin,
                self.visits,
                *([self.stderr] if stderr and self._is_sized else []),
            ]
            for rank in range(ranks.size) if root is None else [root]:
                received = ranks.exchange(len(self.values) * (np.arange(ranks.size) == rank), *arrays)[1]
                if rank == ranks.rank:
                    states, values, plugin, visits, *errors = received
            if root not in (None, ranks.rank):
                return None
            return Gathered(states, values, plugin, visits, errors[0] if errors else None, self.report)

    @property
    def transitions(self) -> NoReturn:
        raise ValueError("transitions does not work with comm=, since no rank holds the whole chain")

    @property
    def action_values(self) -> NoReturn:
        raise ValueError("action_values does not work with comm=, which pools the actions of each state")

    def __repr__(self) -> str:
        share = f"{len(self.values):,} of {self._model.partition.total:,} states"
        return f"ValueEstimate of {share}, on rank {self._ranks.rank} of {self._ranks.size}\n{self.report}"
