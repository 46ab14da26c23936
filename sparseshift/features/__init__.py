"""Continuous observations: binned into states, or described by features."""

from sparseshift.counts.grid import Grid

__all__ = ["Grid"]
