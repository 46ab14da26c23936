"""The paper's shift: Â⁻¹ - βK̂, with one factor β."""

from sparseshift.shifts.scalar.shift import ScalarShift

__all__ = ["ScalarShift"]
