"""Error studies: how much each method gains on a system whose truth is known."""

from sparseshift.studies.plots import plot_errors
from sparseshift.studies.study import Study, error_study

__all__ = ["Study", "error_study", "plot_errors"]
