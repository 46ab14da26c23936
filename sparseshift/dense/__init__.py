"""Dense covariance matrices: shrinkage tuned by Stein's risk estimate, and Wishart draws and checks."""

from typing import Any

from sparseshift.dense.checks import WishartReport, check_wishart
from sparseshift.dense.risk import spectral_divergence, stein_constant, stein_loss, stein_risk
from sparseshift.dense.rules import LinearShrinkage
from sparseshift.dense.shrinkage import CovarianceEstimate, shrink_covariance, shrink_sample_covariance
from sparseshift.dense.tuning import RiskCurve, tune_shrinkage
from sparseshift.dense.wishart import sample_wishart

__all__ = [
    "CovarianceEstimate",
    "LinearShrinkage",
    "RiskCurve",
    "WishartReport",
    "check_wishart",
    "sample_wishart",
    "shrink_covariance",
    "shrink_sample_covariance",
    "spectral_divergence",
    "stein_constant",
    "stein_loss",
    "stein_risk",
    "tune_shrinkage",
]


def __getattr__(name: str) -> Any:
    """`SteinCovariance` needs scikit-learn, so it loads on first use."""
    if name == "SteinCovariance":
        from sparseshift.dense.estimator import SteinCovariance

        return SteinCovariance
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
