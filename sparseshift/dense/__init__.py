"""Dense covariance matrices: shrinkage tuned by Stein's risk estimate, and Wishart draws and checks."""

from sparseshift.dense.wishart import sample_wishart

__all__ = ["sample_wishart"]
