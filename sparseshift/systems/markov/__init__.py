"""I - γP̂, where each row of P̂ is the empirical law of some sampled transitions (§9.2)."""

from sparseshift.systems.markov.samples import Samples
from sparseshift.systems.markov.system import MarkovSystem

__all__ = ["MarkovSystem", "Samples"]
