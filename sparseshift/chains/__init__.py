"""All that is particular to a sampled Markov chain.

`Samples` are the checked counts. *Priors* lend them pseudo-samples, which makes a `FittedChain`. A `Question` turns a
fitted chain and a policy into equations, and an *estimate* holds their solution with its error bars.
"""

from sparseshift.chains.estimate import ValueEstimate
from sparseshift.chains.starts import StartValue
from sparseshift.chains.system import MarkovSystem
from sparseshift.chains.values import estimate_values

__all__ = ["MarkovSystem", "StartValue", "ValueEstimate", "estimate_values"]
