"""From logged transitions to labelled counts."""

from sparseshift.counts.counting import count_transitions
from sparseshift.counts.episode_sums import EpisodeSums
from sparseshift.counts.episodes import count_episodes
from sparseshift.counts.tally import LoggedRewards
from sparseshift.counts.transition_counts import TransitionCounts

__all__ = ["EpisodeSums", "LoggedRewards", "TransitionCounts", "count_episodes", "count_transitions"]
