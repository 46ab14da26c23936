"""The paper's 2 x 2 systems on which shrinking the inverse is the wrong thing to do."""

from typing import NamedTuple

import numpy as np

from sparseshift.systems import DiscreteSystem


class Counterexample(NamedTuple):
    """A true system, and the right-hand side (None: isotropic) and norm for which its best shift factor is negative."""

    system: DiscreteSystem
    b: np.ndarray | None
    norm: str


def one_right_hand_side(k: float = 100.0) -> Counterexample:
    """§4.1: symmetric noise of size `k`, but a right-hand side that is not isotropic. The factor tends to -1.

    >>> from sparseshift import shift_factor
    >>> system, b, norm = one_right_hand_side()
    >>> round(shift_factor(system, b, norm=norm).beta, 4)
    -0.9997
    """
    noise = np.array([[0.0, k], [0.0, -k]])
    return Counterexample(DiscreteSystem(np.eye(2), [noise, -noise]), np.array([2.0, -1.0]), "residual")


def masking_outliers(k: float = 100.0) -> Counterexample:
    """§4.2: noise of mean zero that is not symmetric, with two outliers of size `k`. The factor tends to -1.

    >>> from sparseshift import shift_factor
    >>> system, b, norm = masking_outliers()
    >>> round(shift_factor(system, b, norm=norm).beta, 4)
    -0.998
    """
    return Counterexample(DiscreteSystem(np.eye(2), [size * np.eye(2) for size in (1, k, -k - 1)]), None, "residual")


def ill_conditioned(epsilon: float = 0.01) -> Counterexample:
    """§4.3: noise moves a nearly singular matrix away from singularity. In the l2 norm the factor is near -1/(3ε²).

    >>> from sparseshift import shift_factor
    >>> system, b, norm = ill_conditioned()
    >>> round(shift_factor(system, b, norm=norm).beta)
    -3331
    """
    return misleading_bootstrap(-epsilon)


def misleading_bootstrap(omega: float = 0.01) -> Counterexample:
    """§8.2: the matrix [[1, ω], [-ω, 0]] with ω off by 1 either way.

    For a small `omega` the true factor is far below 0, yet the bootstrap around either observation gives nearly 1.

    >>> from sparseshift import shift_factor
    >>> observed = misleading_bootstrap().system.redraw(np.random.default_rng(0))
    >>> round(shift_factor(observed).beta, 2)
    1.0
    """
    turn = np.array([[0.0, 1.0], [-1.0, 0.0]])
    return Counterexample(DiscreteSystem(np.diag([1.0, 0.0]) + omega * turn, [turn, -turn]), None, "l2")
