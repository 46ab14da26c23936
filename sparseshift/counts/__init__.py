"""From logged transitions to labelled counts."""

from sparseshift.counts.counting import count_episodes, count_transitions
from sparseshift.counts.tally import LoggedRewards
from sparseshift.counts.transition_counts import TransitionCounts

__all__ = ["LoggedRewards", "TransitionCounts", "count_episodes", "count_transitions"]
