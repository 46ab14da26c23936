"""Solving with a matrix that has rank-one updates, by a method that knows nothing of them."""

import numpy as np

from sparseshift.linalg.operators import Operator, RankOneUpdate, as_block, column_norms, unwrap
from sparseshift.linalg.solvers.method import Correction, Method

_RESPONSE_RTOL, _MOST_ROUNDS = 1e-11, 6


def has_parts(operator: Operator) -> bool:
    return any(update.runs.parts > 1 for update in unwrap(operator)[1])


def with_updates(method: Method, operator: RankOneUpdate) -> Method | None:
    """A method for `operator`, from one for the matrix under its updates. ``None`` if that cannot be done."""
    if updated := method.updated(operator):
        return updated
    if has_parts(operator):
        return None
    for update in unwrap(operator)[1]:
        method = ShermanMorrison(method, update)
    return method


class Bordered(Method):
    """Solves with an operator by a method for its `RankOneUpdate.bordered` form."""

    def __init__(self, inner: Method, size: int) -> None:
        self._inner, self._size = inner, size
        self.columns_at_once, self.conclusive = inner.columns_at_once, inner.conclusive

    def solve(self, b: np.ndarray, *, transpose: bool, rtol: np.ndarray) -> Correction:
        padded = np.zeros((self._size, b.shape[1]))
        padded[: len(b)] = b
        found = self._inner.solve(padded, transpose=transpose, rtol=0.1 * rtol)
        return found._replace(x=found.x[: len(b)])


class ShermanMorrison(Method):
    """For an update of one part. It costs one more solve with the base, once for each direction."""

    def __init__(self, base: Method, operator: RankOneUpdate) -> None:
        self._base, self._operator = base, operator
        self.columns_at_once, self.conclusive = base.columns_at_once, base.conclusive
        self._responses: dict[bool, tuple[np.ndarray, np.ndarray]] = {}

    def solve(self, b: np.ndarray, *, transpose: bool, rtol: np.ndarray) -> Correction:
        operator = self._operator.T if transpose else self._operator
        if transpose not in self._responses:
            response = self._response(operator, transpose)
            self._responses[transpose] = response.ravel(), -1 / (1 + operator.runs.sums(operator.right, response))
        response, gains = self._responses[transpose]
        found = self._base.solve(b, transpose=transpose, rtol=0.5 * rtol)
        x = as_block(found.x)
        operator.runs.add(response, gains * operator.runs.sums(operator.right, x), x)
        return found._replace(x=x)

    def _response(self, operator: RankOneUpdate, transpose: bool) -> np.ndarray:
        """The base's solution for `left`. Its error is magnified by 1 / (1 - γ), so it is refined as far as it goes."""
        residual = left = as_block(operator.left)
        x, error = np.zeros_like(left), column_norms(left)
        goal = _RESPONSE_RTOL * error
        for _ in range(_MOST_ROUNDS):
            if not error > goal:
                break
            x += self._base.solve(residual, transpose=transpose, rtol=goal / error).x
            residual = operator.base.residual(left, x)
            before, error = error, column_norms(residual)
            if error > 0.5 * before:
                break
        return x
