"""The Poisson distribution with the log link."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special, stats
from scipy.interpolate import CubicSpline

from mlpath.arrays import Array
from mlpath.errors import DataError
from mlpath.families.base import LARGEST_EXPONENT, Family, bounded_exp, shrunk_to_mean
from mlpath.families.copula import Conditional, Copula, density_at, stretch
from mlpath.families.registry import register

# Past this, a count is no longer exact as a float.
_LARGEST_LOG_COUNT = 36
# Above this mean the guess at a count's quantile needs no correction.
_NORMAL_COUNT = 1e6
# Larger counts share shocks far beyond their Poisson noise, which would push correlations to 1.
_LARGE_COUNT = 100
_LOG_RATES = np.linspace(-12, 7, 96)


@register
class Poisson(Family):
    name = "poisson"
    statsmodels = "Poisson", "Log"
    left_side = "log E({})"
    ratio = "rate ratio"
    allows_singletons = True

    @property
    def copula(self) -> Copula:
        return LogNormalShock(self)

    def check(self, name: str, outcome: Array) -> None:
        if len(wrong := outcome[(outcome != np.round(outcome)) | (outcome < 0)]):
            raise DataError(
                f"The {self.name} outcome '{name}' must be a count, but holds {wrong[0]:g}."
            )

    def separation_side(self, outcome: Array) -> Array:
        return np.where(outcome == 0, -1.0, 0.0)

    def log_kernel(self, outcome: Array, eta: Array) -> Array:
        return outcome * np.minimum(eta, LARGEST_EXPONENT) - self.mean(eta)

    def log_constant(self, outcome: Array) -> float:
        return -float(special.gammaln(outcome + 1.0).sum())

    def derivatives(self, outcome: Array, eta: Array) -> tuple[Array, Array, Array]:
        mean = self.mean(eta)
        return outcome - mean, mean, mean

    def start(self, outcome: Array) -> Array:
        return np.log(shrunk_to_mean(outcome))

    def mean(self, eta: Array) -> Array:
        return bounded_exp(eta)

    def marginal_mean(self, eta: Array, variance: Array) -> Array:
        """The mean of a log-normal rate."""
        return self.mean(eta + variance / 2)

    def variance(self, mean: Array) -> Array:
        return mean

    def support(self, eta: Array) -> tuple[Array, Array]:
        """Twenty evenly spaced counts, with gaps where the distribution is wide and smooth."""
        mean = self.mean(eta)[:, None]
        lowest = np.floor(np.maximum(mean - 5 * np.sqrt(mean), 0))
        values = lowest + np.ceil((mean + 5 * np.sqrt(mean) + 2 - lowest) / 19) * np.arange(20)
        logs = values * np.log(mean) - special.gammaln(values + 1)
        return values, special.softmax(logs, axis=1)

    def draw(self, eta: Array, deviate: Array) -> Array:
        """The quantile, by steps from the Cornish–Fisher expansion; scipy's search is slower."""
        rate, deviate = np.broadcast_arrays(self.mean(eta), deviate)
        guess = np.maximum(np.round(rate + np.sqrt(rate) * deviate + (deviate**2 - 1) / 6), 0)
        counts, rates, chances = guess.ravel(), rate.ravel(), special.ndtr(deviate).ravel()
        low = high = np.flatnonzero(rates < _NORMAL_COUNT)
        while len(low := low[special.pdtr(counts[low], rates[low]) < chances[low]]):
            counts[low] += 1
        # Below zero the distribution function is NaN, which ends the descent.
        while len(high := high[special.pdtr(counts[high] - 1, rates[high]) >= chances[high]]):
            counts[high] -= 1
        return counts.reshape(rate.shape)

    def check_predictor(self, name: str, eta: Array) -> None:
        if eta.max() > _LARGEST_LOG_COUNT:
            raise DataError(
                f"The simulated counts of '{name}' explode. A count that feeds back needs its "
                f"logarithm, as in np.log1p(lag({name}))."
            )


@dataclass(frozen=True)
class LogNormalShock(Copula):
    """The part of z that other errors predict shifts the log rate; the rest picks the quantile.

    Given other residuals, η' = η − c² s² R² / 2 + c s β'd, for the `stretch` s. The scale c makes
    Ψ's correlation that of the count's own residual at the mean rate.
    """

    family: Family
    rank = 2

    def proxy(self, outcome: Array) -> Array:
        return _log_count(outcome)

    def proxy_moments(self, eta: Array) -> tuple[Array, Array, Array]:
        means, variances, loadings = _log_count_moments()(np.clip(eta, *_LOG_RATES[[0, -1]]))
        beyond = np.maximum(eta - _LOG_RATES[-1], 0)
        return means + beyond, np.exp(variances - beyond), np.exp(loadings - beyond / 2)

    def conditional(self, seen: Array, latent: Array, mean: float) -> Conditional:
        scale = _shock_scale(mean) * stretch(seen, latent, 1 / 2)
        return Conditional(1.0, -(scale**2) * seen / 2, scale)

    def draw(self, eta: Array, shared: Array, own: Array, share: Array, mean: float) -> Array:
        rest = np.sqrt(1 - share)
        scale = _shock_scale(mean) / rest
        return self.family.draw(eta + scale * shared - scale**2 * share / 2, own / rest)


def _shock_scale(mean: float) -> float:
    return min(mean, _LARGE_COUNT) ** -0.5


def _log_count(counts: Array) -> Array:
    return np.log(counts + 0.5)


@cache
def _log_count_moments() -> CubicSpline:
    """The proxy's three moments, the last two as logarithms, as splines in the log rate."""
    counts, rates = np.arange(1400)[:, None], np.exp(_LOG_RATES)
    chances, proxies = stats.poisson.pmf(counts, rates), _log_count(counts)
    means = np.sum(chances * proxies, axis=0)
    variances = np.sum(chances * (proxies - means) ** 2, axis=0)
    thresholds = density_at(stats.poisson.sf(counts[:-1], rates))
    loadings = np.sum(np.diff(proxies, axis=0) * thresholds, axis=0)
    return CubicSpline(_LOG_RATES, [means, np.log(variances), np.log(loadings)], axis=1)
