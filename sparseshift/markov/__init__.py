"""Value estimation: `solve` on a Markov system, in the words of reinforcement learning."""

from sparseshift.markov.estimate import ValueEstimate
from sparseshift.markov.values import estimate_values

__all__ = ["ValueEstimate", "estimate_values"]
