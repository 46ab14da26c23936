"""Other questions to a sampled chain: where things end, how long they take, and where they settle.

Absorption and hitting times are the values of a chain whose targets end the episode. Occupancy and long-run shares
solve the transposed equations. Removal effects take one of each. Every answer is exact for one fitted chain.
"""

from sparseshift.chains.questions.absorption import Absorption, estimate_absorption
from sparseshift.chains.questions.hitting import HittingTimes, estimate_hitting_times
from sparseshift.chains.questions.occupancy import Occupancy, estimate_occupancy
from sparseshift.chains.questions.removal import RemovalEffects, removal_effects
from sparseshift.chains.questions.stationary import Stationary, estimate_stationary

__all__ = [
    "Absorption", "HittingTimes", "Occupancy", "RemovalEffects", "Stationary", "estimate_absorption",
    "estimate_hitting_times", "estimate_occupancy", "estimate_stationary", "removal_effects",
]  # fmt: skip
