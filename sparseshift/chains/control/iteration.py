"""The exact solver: policy iteration whose evaluations are only as accurate as the next greedy step needs.

Where the chain mixes fast, a few products evaluate a policy. Elsewhere `Inverse` does, and between its solves greedy
sweeps in both directions carry improvements across many states at once. It ends on the Bellman residual max |TV - V|,
not on an unchanged policy, so ties cannot make it cycle.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from sparseshift.chains.control.endings import keep_proper, proper_choice
from sparseshift.chains.control.process import Backup, Process
from sparseshift.chains.control.relaxation import Relaxation
from sparseshift.errors import ConvergenceError, SingularMatrixError, option
from sparseshift.linalg.operators import Operator, as_block
from sparseshift.linalg.solvers import DENSE_SIZE, Inverse, Solver, SolverLog
from sparseshift.runtime.progress import stage

_ROUNDING = 32 * np.finfo(np.float64).eps
_LOOSEST, _TIGHTEST = 0.05, 1e-6  # the share of the residual that one solve leaves
_SLOW_ROUND = 0.7  # a round that leaves more of the residual than this shows slow mixing
_SWEEPS, _SETTLED = 16, 1e-4  # sweeps stop early once so small a share of the states change their action
_MOST_STALLS = 3  # of solves, before the method that then took over is kept
_PATIENCE = 8  # rounds without a new least residual, before evaluations become exact and sweeps stop


class Plan(NamedTuple):
    """A solved process.

    Attributes
    ----------
    process : Process
        With γ = 1, it bars the pairs that would gain by closing a loop that never ends.
    choice, values : (n,) ndarray
    residual : float
        The Bellman residual, over the largest reward that the choice collects.
    """

    process: Process
    choice: np.ndarray
    values: np.ndarray
    residual: float


class PolicyIteration:
    """Solves processes that are alike, such as blends of one log, and keeps what it learns about them."""

    def __init__(self, solver: str | Solver = "auto") -> None:
        self.solver, self.log, self.rounds = solver, SolverLog("products"), 0
        self._mixes_fast, self._stalls = solver == "auto", 0
        self._inverse: Inverse | None = None
        self._relaxation: Relaxation | None = None

    def solve(self, process: Process, values: np.ndarray, choice: np.ndarray, rtol: float) -> Plan:
        """Start from a guess of the values. Ties keep the given `choice`, which need not be offered or proper."""
        if process.gamma < 1:
            self._mixes_fast &= len(values) > DENSE_SIZE
            return self._iterate(process, values, process.back_up(values, choice), rtol)
        self._mixes_fast, cold = False, Backup(values, proper_choice(process), 0)
        if values.any():
            # A poor guess can suggest a policy that ends, but only after astronomically many steps.
            with suppress(SingularMatrixError, ConvergenceError):
                backup = process.back_up(values, choice)
                choice = keep_proper(process, cold.choice, backup.choice, backup.values - values)
                return self._iterate(process, values, backup._replace(choice=choice), rtol)
        try:
            return self._iterate(process, np.zeros_like(values), cold, rtol)
        except SingularMatrixError as error:
            raise SingularMatrixError(
                "with gamma = 1, episodes can last so long that their values are beyond double precision; "
                f"use gamma < 1 or {option('horizon')}"
            ) from error

    def _iterate(self, process: Process, values: np.ndarray, backup: Backup, rtol: float) -> Plan:
        endless, choice = process.gamma == 1, backup.choice
        least, last, highest, idle, careful, share, moved = np.inf, np.inf, -np.inf, 0, False, 1.0, not endless
        unit, tolerance = _tolerance(process, choice, values, rtol)
        with stage("improving the policy", unit="rounds") as advance:
            while True:
                # Loose values could show a gain for closing a loop, so with γ = 1 none are loose.
                looseness = 0.0 if careful or endless else min(_LOOSEST, share)
                relaxed = self._relax(process, backup, values, tolerance / 4, looseness) if self._mixes_fast else None
                if relaxed is None:
                    self._mixes_fast, self._relaxation = False, None
                    if moved and not careful:
                        values, choice = _sweep(process, backup.values, choice, tolerance / 2 * endless)
                        tolerance = _tolerance(process, choice, values, rtol)[1]
                    values = self._evaluate(process, choice, values, tolerance / 4, looseness)
                else:
                    values = relaxed
                unit, tolerance = _tolerance(process, choice, values, rtol)
                backup = process.back_up(values, choice, tolerance / 2 * endless)
                gains, share = backup.values - values, backup.changes / len(values)
                self.rounds += 1
                advance(1)
                if not np.isfinite(residual := abs(gains).max()):
                    raise ValueError("the values overflow; scale the rewards down")
                better = keep_proper(process, choice, backup.choice, gains) if endless else backup.choice
                if residual <= tolerance:
                    return Plan(process, better, values, residual / unit)

                moved = bool((better != choice).any())
                if endless and (refused := (better != backup.choice) & (gains > tolerance)).any():
                    if not moved:
                        process, idle = process.without((process.first_pairs + backup.choice)[refused]), 0
                    careful = True  # sweeps would pump such a loop's values up
                # Exact policy iteration need not lower the residual, but it raises the values, and so it ends.
                risen = careful and (total := values.sum()) > highest + tolerance
                idle, highest = 0 if residual < least or risen else idle + 1, total if risen else highest
                if idle > _PATIENCE and careful:
                    raise ConvergenceError(
                        f"rounding errors hold the Bellman residual at {least / unit:.1e}, above "
                        f"{option('rtol', rtol)}; pass {option('rtol', float(f'{10 * least / unit:.0e}'))} or more"
                    )
                if idle > _PATIENCE:
                    careful, idle = True, 0
                self._mixes_fast &= residual < _SLOW_ROUND * last
                least, last, choice = min(least, residual), residual, better

    def _relax(
        self, process: Process, backup: Backup, values: np.ndarray, tolerance: float, looseness: float
    ) -> np.ndarray | None:
        """Values nearer those of the backup's choice, or None if products alone are too slow."""
        self._relaxation = relaxation = self._relaxation or Relaxation(process)
        residual, before = backup.values - values, relaxation.products
        share = max(looseness, tolerance / max(abs(residual).max(), tolerance), _TIGHTEST)
        correction = relaxation.correction(process, backup.choice, residual, share)
        self.log.solves += 1
        self.log.iterations += relaxation.products - before
        return None if correction is None else values + correction

    def _invert(self, operator: Operator) -> Inverse:
        """A discount near 1 suggests multigrid. But good policies drift, and that suits plain iterations far better."""
        if self._inverse is not None:
            return self._inverse.nearby(operator)
        inverse = Inverse(operator, self.solver)
        if self.solver == "auto" and self._stalls < _MOST_STALLS:
            inverse.set_up()
            if inverse.log.solver == "multigrid":
                return Inverse(operator, "krylov")
        return inverse

    def _evaluate(
        self, process: Process, choice: np.ndarray, values: np.ndarray, tolerance: float, looseness: float
    ) -> np.ndarray:
        """Values whose residual under the choice is within the tolerance, or `looseness` of what it was."""
        operator, rewards = process.operator(choice), as_block(process.earnings(choice))
        inverse = self._invert(operator)
        for _ in range(1 if looseness else 2):
            residual = operator.residual(rewards, as_block(values))
            if (size := abs(residual).max()) > tolerance:
                rtol = max(looseness, tolerance / size, _TIGHTEST)
                try:
                    values = values + inverse.solve(residual, rtol=rtol)[:, 0]
                except ConvergenceError:
                    if inverse.solver == self.solver:
                        raise
                    self._stalls, self._inverse = self._stalls + 1, None
                    if looseness:  # sweeps will change the policy, and the next one may be easier
                        return values
                    inverse = Inverse(operator, self.solver)
                    values = values + inverse.solve(residual, rtol=rtol)[:, 0]
        if (log := inverse.log).setups:
            # One awkward policy must not send all later ones to a slower method.
            self._stalls += bool(log.switches)
            self._inverse = None if log.switches and self._stalls <= _MOST_STALLS else inverse
            self.log.solver = log.solver
            self.log.switches += [switch for switch in log.switches if switch not in self.log.switches]
            self.log.setups += log.setups
            self.log.solves += log.solves
            self.log.iterations += log.iterations
        return values


def _tolerance(process: Process, choice: np.ndarray, values: np.ndarray, rtol: float) -> tuple[float, float]:
    """The size of the rewards, and the residual that is small enough: `rtol` of that, or what rounding leaves."""
    rewards = process.rewards
    unit = abs(rewards[process.first_pairs + choice]).max() or abs(rewards).min(where=rewards != 0, initial=1.0)
    return unit, max(rtol * unit, _ROUNDING * abs(values).max())


def _sweep(process: Process, values: np.ndarray, choice: np.ndarray, margin: float) -> tuple[np.ndarray, np.ndarray]:
    values, better = values.copy(), choice.copy()
    forward = np.arange(len(values), dtype=np.int32)
    orders, before = (forward, forward[::-1].copy()), values.copy()
    for _ in range(_SWEEPS // 2):
        if sum(process.sweep(values, better, order, margin) for order in orders) <= _SETTLED * len(values):
            break
    return values, keep_proper(process, choice, better, values - before) if process.gamma == 1 else better
