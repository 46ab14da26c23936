"""Smoother versions of a sampled Markov chain, which the adaptive shift steps toward."""

from sparseshift.systems.markov.smoothing.chains import SmoothedChains
from sparseshift.systems.markov.smoothing.doubts import doubts
from sparseshift.systems.markov.smoothing.rows import Rows

__all__ = ["Rows", "SmoothedChains", "doubts"]
