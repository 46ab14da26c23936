"""What the answers to all questions have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from sparseshift.chains.model import Model
from sparseshift.chains.starts import StartValue
from sparseshift.runtime.caching import cached_property
from sparseshift.shifts import Report
from sparseshift.shifts.options import Options
from sparseshift.shifts.solve import running

if TYPE_CHECKING:
    import pandas

_KEYS = ("state", "target")


@dataclass(eq=False, repr=False)
class Answer(ABC):
    """A figure for each state.

    Attributes
    ----------
    values : (n,) ndarray
        The shifted estimate.
    plugin : (n,) ndarray
        The unshifted one.
    report : Report
        What the call did and found.
    """

    bounds: ClassVar[tuple[float, float]] = (0.0, np.inf)  # what the figure cannot pass
    _model: Model
    _options: Options
    values: np.ndarray
    plugin: np.ndarray
    report: Report

    @property
    def states(self) -> np.ndarray:
        """(n,) The labels, in the order of every other array."""
        return self._model.states

    @property
    def visits(self) -> np.ndarray:
        """(n,) The samples out of each state."""
        return self._model.visits

    @cached_property
    def stderr(self) -> np.ndarray:
        """The standard error of each value, in the shape of `values`. It is computed when first asked for."""
        with running(self._options):
            return np.where(np.isinf(self.values), np.inf, self._errors())

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The low and the high end of each value's confidence interval, within `bounds`."""
        return self._around(self.values, self.stderr, level).interval

    def to_frame(self) -> "pandas.DataFrame":
        """One row a state: ``value``, ``plugin``, ``stderr``, the 95% interval ``low`` to ``high``, and ``visits``."""
        import pandas

        columns = self.columns()
        keys = [pandas.Index(columns.pop(key), name=key, tupleize_cols=False) for key in _KEYS if key in columns]
        return pandas.DataFrame(columns).set_index(keys)

    def columns(self) -> dict[str, np.ndarray]:
        """The index and the columns of `to_frame`, without pandas."""
        low, high = self.interval()
        found = {"value": self.values, "plugin": self.plugin, "stderr": self.stderr, "low": low, "high": high}
        return {"state": self.states} | found | {"visits": self.visits}

    def __repr__(self) -> str:
        span = f"from {self.values.min():.6g} to {self.values.max():.6g}"
        return f"{type(self).__name__} of {len(self.values):,} states, {span}\n{self.report}"

    @abstractmethod
    def _errors(self) -> np.ndarray: ...

    def _around(self, value: Any, stderr: Any, level: float) -> StartValue:
        """An infinite value could be any."""
        finite = np.isfinite(value)
        found = StartValue.around(np.where(finite, value, 0), np.where(finite, stderr, np.inf), level)
        parts = value, found.stderr, np.clip(found.low, *self.bounds), np.clip(found.high, *self.bounds)
        return StartValue(*(parts if np.ndim(value) else map(float, parts)))
