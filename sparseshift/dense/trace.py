"""The exact distribution of a Wishart matrix's trace: Σ_j s_j χ²_ν, for the eigenvalues s of the scale.

With the cumulant function K(t) = −(ν/2) Σ log(1 − 2 s_j t), a tail is the integral of exp(K(t) − tx) / (2πi t) along
a contour that crosses the real axis at c: the upper tail if c > 0, and minus the lower one if c < 0. Through the saddle
point, on a hyperbola that opens to the right, the integrand hardly oscillates and dies fast. So the trapezoidal rule
keeps its relative accuracy however small the tail is.
"""

import math

import numpy as np
from scipy.special import expit, log1p

NODE_SPACING = 1 / 16


def trace_tails(x: float, dof: float, s: np.ndarray) -> tuple[float, float]:
    """P(trace ≤ x) and P(trace ≥ x), for s of order 1."""
    from scipy.optimize import brentq

    mean = dof * s.sum()
    if not 0 <= x < 1e15 * (mean + 1):
        return (0.0, 1.0) if x < 0 else (1.0, 0.0)
    x = max(x, 1e-280 * mean)  # with a tiny dof, true draws underflow to zero
    upper = x > mean
    largest = s.max()

    def crossing(z: float) -> tuple[float, np.ndarray]:
        """Map the real line onto the allowed c. Also give 1 − 2sc, free of cancellation near the pole."""
        if upper:
            return expit(z) / (2 * largest), (largest - s + s * expit(-z)) / largest
        return -math.exp(z) / x, 1 + 2 * s * (math.exp(z) / x)

    def saddle_equation(z: float) -> float:
        c, factors = crossing(z)
        return c * (dof * (s / factors).sum() - x) - 1

    bracket = (-100, 100) if upper else (-1, math.log(dof * len(s) + 2))
    c, factors = crossing(brentq(saddle_equation, *bracket, xtol=1e-14))
    rates = 2 * c * s / factors  # from here on, t is in units of c
    logs = np.where(factors < 0.5, np.log(factors), log1p(-2 * c * s))
    height = math.exp(-dof / 2 * logs.sum() - c * x)
    if height == 0:
        return (1.0, 0.0) if upper else (0.0, 1.0)

    # The width of the saddle, held to the distance of the nearest singularity.
    width = math.copysign(1 / math.sqrt(dof / 2 * np.square(rates).sum() + max(1, rates.max()) ** 2), c)
    nodes = np.arange(0, math.asinh(100 / (width * c * x)) + 4, NODE_SPACING)
    offsets = width * (1j * np.sinh(nodes) + (np.cosh(nodes) - 1) / 2)
    tangents = abs(width) * (1j * np.cosh(nodes) + np.sinh(nodes) / 2)
    exponents = -dof / 2 * log1p(-offsets[:, None] * rates).sum(axis=1) - offsets * c * x
    integrand = (np.exp(exponents) * tangents / (1 + offsets)).imag
    tail = float(height * NODE_SPACING * (integrand.sum() - integrand[0] / 2) / math.pi)
    return (1 - tail, tail) if upper else (tail, 1 - tail)
