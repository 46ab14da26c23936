"""The dense module beside its peers: times, and the mean Stein loss of covariance estimators."""

import numpy as np
import scipy.linalg
import scipy.stats
import sklearn.covariance

from sparseshift import dense

from .workloads import LONG


def spectrum(name, p):
    """Population eigenvalues. Every estimator here commutes with rotations, so the eigenvectors do not matter."""
    index = np.arange(p)
    if name.startswith("ar1-"):
        return np.linalg.eigvalsh(scipy.linalg.toeplitz(float(name.removeprefix("ar1-")) ** index))
    return {
        "identity": np.ones(p),
        "spiked": np.r_[np.ones(p - 3), 5.0, 10.0, 20.0],
        "clustered": np.select([index < 0.2 * p, index < 0.6 * p], [1.0, 3.0], 10.0),
        "uniform": np.linspace(1, 10, p),
        "geometric": np.geomspace(1, 1e4, p),
        "power-law": 1 / (1.0 + index),
        "equicorrelated": np.r_[np.full(p - 1, 0.7), 0.7 + 0.3 * p],
        "log-normal": np.exp(scipy.stats.norm.ppf((index + 0.5) / p)),
    }[name]


def isotonized(l, n):
    """Stein's rule l / u, with neighbours pooled until it is positive and keeps the order of l (ascending)."""
    gaps = l[:, None] - l
    np.fill_diagonal(gaps, np.inf)
    u = 1 + ((l[:, None] + l) / gaps).sum(axis=1) / n
    pools = []  # rows of (sum of l, sum of u, size)
    for pool in np.column_stack([l, u, np.ones_like(l)]):
        while pools and (pools[-1][1] <= 0 or (pool[1] > 0 and pools[-1][0] * pool[1] > pool[0] * pools[-1][1])):
            pool = pool + pools.pop()
        pools.append(pool)
    sums, weights, sizes = np.transpose(pools)
    return np.repeat(sums / weights, sizes.astype(int))


def _smoothed_transform(l, n):
    """Ledoit and Wolf's smoothed Stein shrinker (real part) and its conjugate (imaginary part)."""
    bandwidth = (len(l) / n) ** 0.7 / len(l) ** 0.35
    return (1 / (1 - l / l[:, None] - 1j * bandwidth)).mean(axis=1)


def linear_inverse(l, n):
    """Ledoit and Wolf's LIS."""
    c = len(l) / n
    return 1 / np.maximum((1 - c + 2 * c * _smoothed_transform(l, n).real) / l, 1 / l.max())


def quadratic_inverse(l, n):
    """Ledoit and Wolf's QIS."""
    c = len(l) / n
    d = l / abs(1 - c + c * _smoothed_transform(l, n)) ** 2
    return d * l.sum() / d.sum()


RIVALS = {"isotonized": isotonized, "LIS": linear_inverse, "QIS": quadratic_inverse}
ESTIMATORS = ["sparseshift", "sparseshift-linear", *RIVALS, "LedoitWolf", "OAS", "sample", "oracle"]
SPECTRA = ["spiked", "ar1-0.7", "ar1-0.9", "clustered", "identity", "uniform", "geometric", "power-law"]


def estimate(estimator, X, truth):
    """A covariance, with the mean estimated. The oracle has the best eigenvalues for the sample's eigenvectors."""
    if estimator.startswith("sparseshift"):
        return dense.shrink_covariance(X, rule="linear" if estimator.endswith("linear") else "nonlinear").covariance
    if estimator in ("LedoitWolf", "OAS"):
        return getattr(sklearn.covariance, estimator)(store_precision=False).fit(X).covariance_
    l, vectors = np.linalg.eigh(np.cov(X, rowvar=False))
    if estimator == "oracle":
        l = 1 / ((1 / truth) @ vectors**2)
    elif estimator != "sample":
        l = RIVALS[estimator](l, len(X) - 1)
    return (vectors * l) @ vectors.T


def mean_loss(p, n, name, estimator, trials):
    """Every estimator sees the same draws."""
    truth, rng = spectrum(name, p), np.random.default_rng(2718)
    samples = (rng.standard_normal((n, p)) * np.sqrt(truth) for _ in range(trials))
    return float(np.mean([dense.stein_loss(estimate(estimator, X, truth), np.diag(truth)) for X in samples]))


class CovarianceLoss:
    params = (
        [(20, 25), (20, 60), (100, 125), (100, 300)] if LONG else [(20, 25)],
        SPECTRA if LONG else ["spiked", "identity"],
        ESTIMATORS if LONG else ["sparseshift", "OAS"],
    )
    param_names = ("p, n", "spectrum", "estimator")
    unit = "Stein loss"

    def track_mean_loss(self, size, name, estimator):
        return mean_loss(*size, name, estimator, trials=6000 // size[0])


class FewRows:
    """At least as many variables as rows: the mean Stein loss over that of the better of LedoitWolf and OAS."""

    params = (
        [(100, 10), (100, 50), (100, 100), *[(30, 15), (500, 50)] * LONG],
        [*SPECTRA, "equicorrelated", "log-normal"] if LONG else ["spiked", "identity", "geometric"],
    )
    param_names = ("p, n", "spectrum")
    unit = "ratio"

    def track_loss_over_scikit_learn(self, size, name):
        losses = [mean_loss(*size, name, each, 6000 // size[0]) for each in ("sparseshift", "LedoitWolf", "OAS")]
        return losses[0] / min(losses[1:])


class CovarianceFit:
    """The covariance and the precision."""

    params = (
        [(20, 80), (500, 2000), (1000, 100), *[(100, 400), (100, 10), (2000, 8000)] * LONG],
        ["sparseshift", "LedoitWolf", *["OAS"] * LONG],
    )
    param_names = ("p, n", "estimator")
    timeout = 300

    def setup(self, size, estimator):
        self.X = np.random.default_rng(0).standard_normal(size[::-1]) * np.sqrt(spectrum("uniform", size[0]))
        ours = estimator == "sparseshift"
        self.fit = dense.shrink_covariance if ours else getattr(sklearn.covariance, estimator)().fit

    def time_fit(self, *_):
        self.fit(self.X)

    def peakmem_fit(self, *_):
        self.fit(self.X)


class SteinRisk:
    params = ([20, 100, 500] if LONG else [100],)
    param_names = ("p",)

    def setup(self, p):
        self.truth = np.diag(spectrum("ar1-0.7", p))
        self.S = dense.sample_wishart(3 * p, self.truth / (3 * p), rng=0)

    def time_loss(self, p):
        dense.stein_loss(self.S, self.truth)

    def time_risk_without_derivative(self, p):
        dense.stein_risk(self.S, 3 * p, lambda l: np.sqrt(l * l.mean()))

    def time_tuning(self, p):
        dense.tune_shrinkage(self.S, 3 * p)


class WishartDraws:
    params = ([(10, 5000), *[(3, 1), (3, 100_000), (30, 1000), (100, 100), (1000, 3)] * LONG], ["sparseshift", "scipy"])
    param_names = ("p, draws", "sampler")

    def setup(self, size, sampler):
        self.scale = scipy.linalg.toeplitz(0.9 ** np.arange(size[0]))
        self.sample = dense.sample_wishart if sampler == "sparseshift" else scipy.stats.wishart.rvs
        self.rng = np.random.default_rng(0)

    def time_draws(self, size, sampler):
        self.sample(size[0] + 2.5, self.scale, size[1], self.rng)


class WishartCheck:
    params = ([(3, 1), (100, 100), *[(3, 100_000), (1000, 1)] * LONG],)
    param_names = ("p, draws",)

    def setup(self, size):
        self.scale = scipy.linalg.toeplitz(0.9 ** np.arange(size[0]))
        self.draws = dense.sample_wishart(size[0] + 2, self.scale, size[1], rng=0)

    def time_check(self, size):
        dense.check_wishart(self.draws, size[0] + 2, self.scale)


class WishartFalseAlarms:
    """The share of 4,000 true samples that fail at alpha = 0.05."""

    params = ([1, *[5, 100] * LONG], [(3, 5), *[(3, 2.1), (6, 2)] * LONG])
    param_names = ("draws", "p, dof")
    unit = "share"

    def track_false_alarms(self, draws, shape):
        p, dof = shape
        scale = scipy.linalg.toeplitz(0.5 ** np.arange(p))
        samples = dense.sample_wishart(dof, scale, (4000, draws), rng=0)
        return float(np.mean([not dense.check_wishart(W, dof, scale, alpha=0.05) for W in samples]))
