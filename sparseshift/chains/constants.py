"""Every statistical constant of the default shift and its error bars.

``python -m bench.benchmarks.accuracy constants`` measures what is lost without each.
"""

STICKY = 0.85
"""How often any state may repeat an outcome by chance. An outcome seen c times counts as STICKY^(c - 1) rare ones."""

LUCK = 0.05
"""A closed class is opened if a log like this one is expected to show more than this many such classes by luck."""

NEARBY = 20.0
"""How many states lie near one whose place is unknown."""

EVEN = 8.0
"""The most pseudo-samples that a row takes from its own outcomes, or from the other actions of its state."""

POOLED = 4.0
"""The most that it takes from the pool, for each rare outcome. Also the most samples for which a row is typical."""

LIMIT = 6.0
"""A prior that would move a row by this many of the row's standard errors lends half as much, and then ever less."""

TRUST = 0.3
"""How much of the noise that a prior seems to remove is believed, where it all lies in one mode."""

ROUGH = 3.5
"""What that belief grows by, as noise comes to explain all the differences between the values."""

MODES = 10.0
"""The number of modes at which belief is halfway from `TRUST` to 1."""

GUARD = 2.0
"""The most standard errors by which noisy states may move. Well-measured ones, and the start, move by 1 at most."""

BALANCE = 0.05
"""A log is made of episodes if its arrivals exceed its departures by less than this share of their noise."""

UNSEEN = 0.5
"""The pseudo-samples that stand for the outcomes which a row has not shown, in error bars."""
