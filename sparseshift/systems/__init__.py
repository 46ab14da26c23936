"""Observed matrices with their noise: how to draw another observation, and the noise's second moments."""

from sparseshift.systems.base import NoiseMoments, NoisySystem
from sparseshift.systems.discrete import DiscreteSystem
from sparseshift.systems.entry import EntrySystem
from sparseshift.systems.laplacian import DroppedEdges, GammaNoise, LaplacianSystem, TwoPointNoise
from sparseshift.systems.parametric import ParametricSystem
from sparseshift.systems.wishart import WishartSystem

__all__ = [
    "DiscreteSystem",
    "DroppedEdges",
    "EntrySystem",
    "GammaNoise",
    "LaplacianSystem",
    "NoiseMoments",
    "NoisySystem",
    "ParametricSystem",
    "TwoPointNoise",
    "WishartSystem",
]
