"""Value estimation: `solve` on a Markov system, in the words of reinforcement learning."""

from sparseshift.chains.estimate import StartValue, ValueEstimate
from sparseshift.chains.values import estimate_values

__all__ = ["StartValue", "ValueEstimate", "estimate_values"]
