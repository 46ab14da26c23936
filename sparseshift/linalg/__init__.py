"""Operators, and the solvers that invert them. Nothing here knows of noise."""
