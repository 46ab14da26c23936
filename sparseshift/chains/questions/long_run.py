"""The long-run shares of one chain.

Within a closed class they are the null vector of (I - P)ᵀ. They are also the visits between two returns to any one of
its states, the *pin*. Those equations are regular, but well conditioned only if the pin is visited often. So the null
vector comes first. The pinned equations then give small shares their digits, weigh the classes, and carry errors.

A chain with no closed class ends its episodes. Each is followed by a new one, so the shares are one episode's visits.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sparseshift.chains.fitted import FittedChain
from sparseshift.chains.question import Question
from sparseshift.chains.questions.asking import within_rounding
from sparseshift.chains.questions.classes import TRANSIENT, Classes
from sparseshift.chains.questions.flows import PROBE_RTOL, stepped
from sparseshift.errors import ConvergenceError
from sparseshift.linalg.operators import as_block
from sparseshift.linalg.solvers import Inverse
from sparseshift.runtime.caching import cached_property
from sparseshift.shifts.options import Options

_LEAK = 1e-13  # makes I - P regular, for inverse iteration
_MOST_ROUNDS, _MOST_STEPS = 8, 4
_DIGITS = 100  # each share's balance must hold to this many times rtol


@dataclass(frozen=True, eq=False)
class LongRun:
    """Each part is computed when first asked for.

    Attributes
    ----------
    question : Question
        At γ = 1, with no state declared absorbing.
    start : (n,) ndarray
    near : LongRun or None
        That of a similar chain, to set out from.
    """

    question: Question
    chain: FittedChain
    classes: Classes
    start: np.ndarray
    options: Options
    near: "LongRun | None" = None

    @cached_property
    def shares(self) -> np.ndarray:
        """(n,)."""
        if self.renews:
            return self.passing / self.passing.sum()
        return self.within * self.classes.spread(self.weights)

    @cached_property
    def renews(self) -> bool:
        """Whether the start leads to no closed class."""
        if not self.classes.count:
            return True
        return bool(self.question.samples.ends.any() and not self.passing[self._pins].any())

    @cached_property
    def weights(self) -> np.ndarray:
        """(classes,) The chance of settling in each."""
        if self.classes.count == 1:
            return np.ones(1)
        return self.passing[self._pins] / self.passing[self._pins].sum()

    @cached_property
    def passing(self) -> np.ndarray:
        """(n,) The visits from the start until an ending or a pin."""
        return self._visits(self.start)

    @cached_property
    def within(self) -> np.ndarray:
        """(n,) Each state's share of its own class."""
        x, recurrent = self._null_vector, self.classes.labels != TRANSIENT
        # A share that is small for a few rare steps is mended by as many products. A long tail takes more.
        for _ in range(_MOST_STEPS):
            before, x = x, stepped(self.question, self.chain, x)
            if (abs(x - before) < _DIGITS * self.options.rtol * x)[recurrent].all():
                return self.classes.shares(x)
        pinned = np.zeros(len(x))
        pinned[self._pins] = 1
        guess = x * self.classes.spread(1 / x[self._pins])
        return self.classes.shares(self._visits(stepped(self.question, self.chain, pinned), guess))

    @cached_property
    def inverse(self) -> Inverse:
        """That of the pinned equations, in which a pin takes no step."""
        pinned = np.zeros(self.question.samples.size)
        pinned[self._pins] = 1
        chain = self.chain.thinned(self.question.samples.of_rows(pinned), None)
        return Inverse(self.question.operator(chain), self.options.solver)

    @cached_property
    def leaking(self) -> Inverse:
        operator = replace(self.question, gamma=1 - _LEAK).operator(self.chain)
        return Inverse(operator, self.options.solver) if self.near is None else self.near.leaking.nearby(operator)

    @property
    def residual(self) -> float:
        """Of the balance equations, relative to the shares."""
        x = self.shares
        misfit = stepped(self.question, self.chain, x) - x
        if self.renews:
            misfit -= misfit.sum() * self.start
        return float(np.linalg.norm(misfit) / np.linalg.norm(x))

    @property
    def flows(self) -> list[np.ndarray]:
        """The flows whose strays `response` takes."""
        return [self.shares] if self.renews or self.classes.count == 1 else [self.shares, self.passing]

    def response(self, strays: np.ndarray, passing: np.ndarray | None = None) -> np.ndarray:
        """(n, k) What the shares err by."""
        moved = self.inverse.solve(strays, rtol=PROBE_RTOL, transpose=True)
        if self.renews:
            return moved - np.outer(self.shares, moved.sum(axis=0))
        moved -= self.within[:, None] * self.classes.spread(self.classes.sums(moved))
        if passing is not None:
            entered = self.inverse.solve(passing, rtol=PROBE_RTOL, transpose=True)[self._pins]
            entered = (entered - np.outer(self.weights, entered.sum(axis=0))) / self.passing[self._pins].sum()
            moved += self.within[:, None] * self.classes.spread(entered)
        return moved

    def sensitivities(self, rewards: np.ndarray) -> list[np.ndarray]:
        """For each of the `flows`, values (n, k) such that ``shares @ rewards`` errs by its strays times those."""
        if self.renews:
            return [self.inverse.solve(rewards - self.shares @ rewards, rtol=1e-6)]
        gains = self.classes.sums(self.within[:, None] * rewards)
        excess = (rewards - self.classes.spread(gains)) * (self.classes.labels != TRANSIENT)[:, None]
        excess[self._pins] = 0
        found = [self.inverse.solve(excess, rtol=1e-4)]
        if self.classes.count > 1:
            paid = np.zeros_like(rewards)
            paid[self._pins] = (gains - self.weights @ gains) / self.passing[self._pins].sum()
            found.append(self.inverse.solve(paid, rtol=1e-6))
        return found

    @cached_property
    def _pins(self) -> np.ndarray:
        return self.classes.largest(self._null_vector) if self.classes.count else np.zeros(0, int)

    @cached_property
    def _null_vector(self) -> np.ndarray:
        """By inverse iteration, solving for the correction alone, which stays small however small the leak."""
        classes, rtol, near = self.classes, self.options.rtol, self.near
        x = self.question.samples.visits + 1
        if near is not None and near.classes is classes:
            x = near.within
        for _ in range(_MOST_ROUNDS):
            x = classes.shares(x)
            misfit = stepped(self.question, self.chain, x) - x
            if (error := np.linalg.norm(misfit) / np.linalg.norm(x)) <= rtol:
                return np.maximum(x, 0)
            x = x + self.leaking.solve(as_block(misfit), rtol=0.8 * rtol / error, transpose=True)[:, 0]
        raise ConvergenceError(
            f"the long-run shares stalled at a relative residual of {error:.1e}, above rtol={rtol:g}"
        )

    def _visits(self, b: np.ndarray, guess: np.ndarray | None = None) -> np.ndarray:
        near = None if guess is None else as_block(guess)
        solve = partial(self.inverse.solve, as_block(b), transpose=True, guess=near, entrywise=True)
        return within_rounding(lambda rtol: solve(rtol=rtol), self.options.rtol, lambda x: x)[:, 0]
