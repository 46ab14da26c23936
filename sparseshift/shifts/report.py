"""What a call did."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True, repr=False)
class Report:
    """How a solution was reached. Printing it gives a summary.

    Attributes
    ----------
    shift, norm, prior, estimator : str
        The options, with "auto" resolved.
    samples : int
        The draws or probes behind the shift; 0 if it is exact.
    solver : str
        The method that solved with the observed matrix in the end.
    setups, solves, iterations : int
        Its factorizations or preconditioners, right-hand sides and iterations, in the calling process.
    switches : list of str
        Each change of method, with its reason.
    residual : float
        The true relative residual of the plug-in solution; the largest, if there are several.
    notes : list of str
        Anything else that bears on the result.
    details : dict
        The facts behind the notes, in full.
    """

    shift: str
    norm: str
    prior: str
    estimator: str
    samples: int
    solver: str
    setups: int
    solves: int
    iterations: int
    switches: list[str]
    residual: float
    notes: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return asdict(self)

    def __repr__(self) -> str:
        shift = self.shift
        if self.estimator:
            effort = f"{self.samples:,} samples" if self.samples else "exact"
            shift += f" ({self.norm} norm, {self.prior} prior, {self.estimator} estimator, {effort})"
        work = f"set-ups {self.setups}, solves {self.solves:,}, iterations {self.iterations:,}"
        lines = [f"shift: {shift}", f"solver: {self.solver} ({work}, residual {self.residual:.1e})"]
        return "\n".join([*lines, *self.switches, *self.notes])
