"""Smoother versions of a sampled Markov chain, which the adaptive shift steps toward."""

from sparseshift.systems.smoothing.chains import SmoothedChains
from sparseshift.systems.smoothing.doubts import doubts
from sparseshift.systems.smoothing.rows import Rows

__all__ = ["Rows", "SmoothedChains", "doubts"]
