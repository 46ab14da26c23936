"""Choosing actions: better policies from a log, their honest values, and exact Markov decision processes."""
