"""Every statistical constant of choosing actions."""

POOLING = 0.2
"""An action's variance is pooled with its state's by this share of the samples by which its mean is, and at least one.

Where actions are alike, a row that has merely missed a rare outcome must not pass for a precise one.
"""

LEAN_EVIDENCE = 2.0
"""The logger is trusted only as far as the square of the lean exceeds this many times its variance."""

LEAST_SIGNAL = 0.01
"""The variance between a state's actions is at least this share of one sample's."""

MOST_SHIFT = 3.0
"""No action's value moves by more than this many of its standard errors."""

FITS = 2
"""How often the blend is fitted, each time to the values that the last one gave."""

LUCKY_SAMPLES = 2.0
"""With γ = 1, a state with no more samples than this may be trapped by luck alone, and is not avoided."""

FOLDS = 10
"""The parts of the log in cross-fitting."""

SWITCHING = 3.0
"""Where folds choose different actions, that noise counts this many times: a sample also sways the other folds."""

LEFTOVER = 1 / 3
"""This share of the square of what cross-fitting took off a value is added to its variance, for what it missed."""
