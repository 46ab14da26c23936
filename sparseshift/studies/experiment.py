"""One trial of an error study: draw an observation, let every method solve it, and measure each against the truth."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sparseshift import __version__
from sparseshift.errors import NotPositiveDefiniteError
from sparseshift.inputs import right_hand_sides
from sparseshift.runtime.caching import cached_property
from sparseshift.shifts import solve
from sparseshift.shifts.options import NORMS

Method = str | Mapping[str, Any] | Callable[[Any, np.ndarray, np.random.Generator], ArrayLike]
Methods = Iterable[Method] | Mapping[str, Method]
_Plain = str | int | float | None

# Without a right-hand side, a trial draws about this many numbers for its own, in at most this many columns.
PROBE_ENTRIES, MOST_PROBES = 4096, 16


class Experiment:
    """A true system and the methods to compare on it. A trial depends on the seed and on its own number alone."""

    def __init__(self, system: Any, b: ArrayLike | None, methods: Methods, norm: str, trials: int, seed: int) -> None:
        if not hasattr(system, "redraw"):
            raise TypeError(
                f"system must be a true system that can be redrawn, such as chain.system(visits); got {type(system)}"
            )
        if norm not in NORMS:
            raise ValueError(f"norm must be one of {', '.join(NORMS)}; got {norm!r}")
        self.system, self.norm, self.trials, self.seed = system, norm, trials, seed
        self.b = None if b is None else right_hand_sides(b, "b", system.size)
        if self.b is not None and not self.b.any():
            raise ValueError("b must not be all zero, since errors are relative to its solution")
        self.methods = _named(methods)

    def run(self, trial: int) -> list[float]:
        """The squared norm of the true solution, then the squared error of each method."""
        observed, b, methods_seed = self._draw(trial)
        truth = self._truth(b) if self._fixed_truth is None else self._fixed_truth
        scale = np.abs(b).max() if self.b is not None else 1.0  # so that no square overflows
        row = [self._squared(truth / scale)]
        for name in self.methods:
            x = self._solve(name, observed, b, methods_seed, trial)
            row.append(self._squared(((self.system.matrix @ x if self.norm == "residual" else x) - truth) / scale))
        return row

    def settings(self) -> dict[str, Any]:
        """The plain values that decide the result."""
        return {"seed": self.seed, "trials": self.trials, "norm": self.norm, "method names": list(self.methods)}

    def sketches(self) -> dict[str, Any]:
        """All else that decides it, as JSON. Arrays and code appear as a few random projections of their output.

        A sketch needs no knowledge of the system's kind, and unlike a hash it survives another processor's rounding.
        """
        observed, b, methods_seed = self._draw(0)
        probe = np.random.default_rng(0).random(self.system.size)
        noise = [(drawn.matrix @ probe) for drawn in (observed, *(self._draw(trial)[0] for trial in range(1, 4)))]
        methods: dict[str, Any] = {}
        for name, method in self.methods.items():
            if isinstance(method, dict) and all(isinstance(value, _Plain) for value in method.values()):
                methods[name] = method
            else:
                methods[name] = _sketch(self._solve(name, observed, b, methods_seed, 0), tolerance=1e-5)
        return {
            "sparseshift version": __version__,
            "methods": methods,
            "matrix": _sketch(self.system.matrix @ probe),
            "noise": _sketch(np.array(noise)),
            "b": None if self.b is None else _sketch(self.b),
        }

    def _draw(self, trial: int) -> tuple[Any, np.ndarray, int]:
        rng = np.random.default_rng([trial, self.seed])
        size, b = self.system.size, self.b
        observed = self.system.redraw(rng)
        if b is None:
            b = rng.standard_normal((size, min(max(PROBE_ENTRIES // size, 1), MOST_PROBES)))
        return observed, b, int(rng.integers(2**63))

    def _solve(self, name: str, observed: Any, b: np.ndarray, seed: int, trial: int) -> np.ndarray:
        method = self.methods[name]
        try:
            if callable(method):
                x = np.asarray(method(observed, b.copy(), np.random.default_rng(seed)), dtype=float)
            else:
                defaults = {"norm": self.norm, "prior": "rhs" if self.b is not None else "isotropic", "rng": seed}
                x = solve(observed, b, **(defaults | method)).x
            if x.shape != b.shape or not np.isfinite(x).all():
                raise ValueError(f"method {name!r} must return a finite array of shape {b.shape}; got shape {x.shape}")
        except Exception as error:
            # Leaving the trial out would flatter the method on exactly the draws that are hardest for it.
            error.add_note(f"Raised by method {name!r} in trial {trial} of the error study.")
            raise
        return x

    @cached_property
    def _fixed_truth(self) -> np.ndarray | None:
        return None if self.b is None else self._truth(self.b)

    def _truth(self, b: np.ndarray) -> np.ndarray:
        """The true solution or, in the residual norm, its image."""
        return b if self.norm == "residual" else solve(self.system, b, shift="none").x

    def _squared(self, x: np.ndarray) -> float:
        squared = float(np.vdot(x, self.system.matrix @ x if self.norm == "energy" else x))
        if squared < 0:
            raise NotPositiveDefiniteError("norm='energy' needs a positive definite system; use 'l2' or 'residual'")
        return squared


def _named(methods: Methods) -> dict[str, Any]:
    """Each method as a function or as options of `solve`, under its name."""
    listed = [methods] if isinstance(methods, str) else methods
    pairs = list(listed.items()) if isinstance(listed, Mapping) else [(_name_of(method), method) for method in listed]
    named: dict[str, Any] = {}
    for name, method in pairs:
        if name in named:
            raise ValueError(f"two methods are called {name!r}; pass a dict from names to methods")
        if not (isinstance(method, str | Mapping) or callable(method)):
            raise TypeError(f"a method is a shift's name, a dict of options or a function; got {method!r}")
        options = {"shift": method} if isinstance(method, str) else method
        named[str(name)] = dict(options) if isinstance(options, Mapping) else options
    if not named:
        raise ValueError("methods is empty")
    return named


def _name_of(method: Method) -> str:
    if isinstance(method, Mapping):
        shown = {key: str(value) if np.isscalar(value) else type(value).__name__ for key, value in method.items()}
        return " ".join(f"{key}={value}" for key, value in shown.items()) or "default"
    return method if isinstance(method, str) else getattr(method, "__name__", type(method).__name__)


def _sketch(values: np.ndarray, tolerance: float = 1e-11) -> dict[str, Any]:
    rng = np.random.default_rng(1)
    projections = [float(values.ravel() @ (rng.random(values.size) - 0.5)) for _ in range(4)]
    return {"sketch": projections, "tolerance": tolerance}
