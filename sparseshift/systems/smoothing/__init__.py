"""Smoother versions of a sampled Markov chain, which the adaptive shift steps toward."""

from sparseshift.systems.smoothing.rivals import Smoothing
from sparseshift.systems.smoothing.rows import Rows

__all__ = ["Rows", "Smoothing"]
