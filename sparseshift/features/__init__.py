"""Continuous observations: binned into states, or described by features."""

from sparseshift.counts.grid import Grid
from sparseshift.features.estimate import LinearEstimate
from sparseshift.features.lstd import LinearSums, estimate_linear_values

__all__ = ["Grid", "LinearEstimate", "LinearSums", "estimate_linear_values"]
