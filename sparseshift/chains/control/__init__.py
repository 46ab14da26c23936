"""Choosing actions: better policies from a log, their honest values, and exact Markov decision processes."""

from sparseshift.chains.control.compare import compare_policies
from sparseshift.chains.control.estimate import PolicyEstimate
from sparseshift.chains.control.improve import improve_policy

__all__ = ["PolicyEstimate", "compare_policies", "improve_policy"]
