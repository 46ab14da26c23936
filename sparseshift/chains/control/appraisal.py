"""The values of a fixed way of acting, and how often it uses each pair."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sparseshift.chains.control.process import Process
from sparseshift.linalg.operators import as_block
from sparseshift.linalg.solvers import Inverse
from sparseshift.shifts.options import Options


class Appraisal(NamedTuple):
    """The values of one way of acting.

    Attributes
    ----------
    values, later : (n,) ndarray
        `later` are those that the first step leads to; they differ only with a horizon.
    shares : (pairs,) ndarray
        How much the first step draws on each pair's samples.
    occupancy : callable
        From weights on the start states to the expected discounted uses of each pair, (pairs,).
    """

    values: np.ndarray
    later: np.ndarray
    shares: np.ndarray
    occupancy: Callable[[np.ndarray], np.ndarray]


def appraise(process: Process, shares: np.ndarray, horizon: int | None, options: Options) -> Appraisal:
    """The values of mixing each state's pairs, unblended, by fixed `shares`."""
    operator, actions = process.mixed_operator(shares), process.shape[1]
    rewards = as_block(process.by_state(shares * np.where(process.offered, process.rewards, 0)))
    if horizon is None:
        inverse = Inverse(operator, options.solver)
        values = later = inverse.solve(rewards, rtol=options.rtol)

        def visits(start: np.ndarray) -> np.ndarray:
            return inverse.solve(start, rtol=1e-6, transpose=True)
    else:
        values = later = np.zeros_like(rewards)
        for _ in range(horizon):
            later, values = values, values + operator.residual(rewards, values)

        def visits(start: np.ndarray) -> np.ndarray:
            total = np.zeros_like(start)
            for _ in range(horizon):
                total += operator.T.residual(start, total)
            return total

    return Appraisal(values[:, 0], later[:, 0], shares, lambda start: shares * visits(as_block(start)).repeat(actions))
