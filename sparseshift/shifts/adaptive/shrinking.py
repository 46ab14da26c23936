"""The adaptive shift of a system that offers no smoother equations."""

from sparseshift.shifts.scalar import ScalarShift


class ShrinkageMix(ScalarShift):
    pass
