"""`shrink_covariance` as a scikit-learn estimator. Only this module imports scikit-learn."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.covariance import EmpiricalCovariance
from sklearn.utils.validation import validate_data

from sparseshift.dense.divergence import Rule
from sparseshift.dense.shrinkage import shrink_covariance


class SteinCovariance(EmpiricalCovariance):
    """A covariance estimator that stands in for ``sklearn.covariance.LedoitWolf``.

    Parameters
    ----------
    rule, assume_centered
        As in `shrink_covariance`.
    store_precision : bool
        Whether to keep `precision_`.

    Attributes
    ----------
    covariance_, precision_ : (p, p) ndarray
    location_ : (p,) ndarray

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((60, 20))
    >>> SteinCovariance().fit(X).precision_.shape
    (20, 20)
    """

    def __init__(
        self, *, rule: Rule | str = "nonlinear", assume_centered: bool = False, store_precision: bool = True
    ) -> None:
        super().__init__(store_precision=store_precision, assume_centered=assume_centered)
        self.rule = rule

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit to the (n, p) data. `y` is ignored."""
        X = validate_data(self, X, dtype=[np.float64, np.float32], ensure_min_samples=2)
        names = getattr(self, "feature_names_in_", None)
        estimate = shrink_covariance(X, self.assume_centered, rule=self.rule, names=names)
        self.location_, self.covariance_ = estimate.location, estimate.covariance
        self.precision_ = estimate.precision if self.store_precision else None
        return self
