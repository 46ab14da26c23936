"""From a system and a solver to a shifted solution. Nothing here knows any particular system."""

from sparseshift.shifts.report import Report
from sparseshift.shifts.solve import ShiftFactor, Solution, shift_factor, solve

__all__ = ["Report", "ShiftFactor", "Solution", "shift_factor", "solve"]
