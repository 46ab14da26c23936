"""Solve sparse linear systems whose matrix is only known from noisy data."""

__version__ = "0.1.0"
