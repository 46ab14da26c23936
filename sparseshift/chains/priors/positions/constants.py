"""Every statistical constant of the positions prior."""

INERTIA = 2.0
"""The samples' worth of trust that a cell puts in the estimate of the next wider bandwidth."""

VOTES = 32.0
"""A row speaks for its neighbours with at most this many samples, or four times the typical row's."""

STRONGEST = 1000.0
"""The most pseudo-samples that a row takes."""

ODD = 3.5
"""A row keeps half of its own counts if they are this many standard deviations of χ² from its neighbours'."""

WALL = 5.0
"""The least log odds for a wall, such as this many arrivals expected and none seen."""

FALSE_WALLS = 0.2
"""The share of the walls found, and the number of sealed parts, that may be due to chance."""

PILOT = 32.0
"""The samples in a cell of the pilot's bandwidth."""

SHARPNESS = 4.0
"""Bandwidths are mixed in proportion to their risks to the power of minus this."""

MARGIN = 1.0
"""The standard deviations by which the values' move must exceed the sampled chain's noise before the step is cut."""

WORTHWHILE = 0.1
"""Below this step the positions are set aside, and the other priors lend instead."""

HIDDEN = 0.1
"""In error bars, the share of the squared change to the next narrower bandwidth that counts as bias."""
