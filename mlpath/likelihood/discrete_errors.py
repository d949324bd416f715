"""What an error is for a binary or count outcome, and how well the outcome reveals it.

Such an equation's error is a standard normal deviate z, so its variance in Ψ is 1. A binary outcome
is 1 when z is high enough: a Gaussian copula, which for a probit is the usual latent response. A
count has the part of z that other errors predict as a shock to its log rate, and the rest as its
Poisson quantile. Either way the outcome's mean is what its own linear predictor says.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special, stats
from scipy.interpolate import CubicSpline
from scipy.sparse.csgraph import connected_components

from mlpath.arrays import Array
from mlpath.families.discrete import FAMILIES
from mlpath.optimise.variances import VarianceParameters

# A logistic distribution function is within 0.01 of the normal one with this deviation.
_LATENT_DEVIATIONS = {"probit": 1.0, "logit": 1.702}
# With it, two even binary outcomes agree as often as their tetrachoric correlation says, to 0.02.
_TETRACHORIC_POWER = 1 / 12
_NODES, _WEIGHTS = special.roots_hermitenorm(15)
_WEIGHTS /= _WEIGHTS.sum()
# Keeps a regression on the linear predictor defined where that is constant.
_LEAST_VARIANCE = 1e-2
# Larger counts share shocks far beyond their Poisson noise, which would push correlations to 1.
_LARGE_COUNT = 100
_LOG_RATES = np.linspace(-12, 7, 96)
# Above this mean the guess at a count's quantile needs no correction.
_NORMAL_COUNT = 1e6


def conditioning_sets(families: Sequence[str], space: VarianceParameters) -> list[Array]:
    """For each equation, the others on whose errors the joint density conditions it.

    Within each set of linked equations, the Gaussian ones come first and jointly, then the binary
    ones, then the counts.
    """
    kinds = np.array([(family != "gaussian") + (family == "poisson") for family in families])
    ranks = kinds * len(kinds) + np.arange(len(kinds))
    sets = connected_components(space.psi(np.ones(space.variances)), directed=False)[1]
    return [
        np.flatnonzero((sets == sets[k]) & (ranks < ranks[k]) & (kind > 0))
        for k, kind in enumerate(kinds)
    ]


def shock_scale(family: str, mean: float) -> float:
    """The change in the linear predictor that one unit of z stands for, given the mean outcome.

    For a count, it makes Ψ's correlation that of the count's own residual at the mean rate.
    """
    return min(mean, _LARGE_COUNT) ** -0.5 if family == "poisson" else _LATENT_DEVIATIONS[family]


def stretch(family: str, seen: Array, latent: Array) -> Array:
    """What scales a regression on other residuals so that the rest of z has unit variance.

    Those residuals explain the share `seen` of z, and their errors the share `latent`, which is
    more if some are discrete. The stretch grows without bound as that nears 1, so any degree of
    association has a correlation inside its bounds.
    """
    power = 1 / 2 if family == "poisson" else _TETRACHORIC_POWER
    return ((1 - seen) / (1 - latent)) ** power / np.sqrt(1 - seen)


def score(family: str, outcome: Array) -> Array:
    """The outcome on the scale on which it predicts other equations' errors."""
    return np.log(outcome + 0.5) if family == "poisson" else outcome


class Residual(NamedTuple):
    """d = score − intercept − slope × η, which is uncorrelated with η and stands in for the error.

    `loading` is cov(d, z).
    """

    intercept: Array
    slope: Array
    variance: Array
    loading: Array


def linear_residual(family: str, centre: Array, variance: Array) -> Residual:
    """The regression of an outcome's score on a normal linear predictor with these moments."""
    deviation = np.sqrt(variance + _LEAST_VARIANCE)
    eta = centre[..., None] + deviation[..., None] * _NODES
    means, variances, loadings = _score_moments(family, eta)
    mean, explained = means @ _WEIGHTS, means @ (_WEIGHTS * _NODES)
    left = means - mean[..., None] - explained[..., None] * _NODES
    slope = explained / deviation
    return Residual(
        mean - slope * centre, slope, (variances + left**2) @ _WEIGHTS, loadings @ _WEIGHTS
    )


def realise(family: str, eta: Array, shared: Array, own: Array, share: Array, mean: float) -> Array:
    """The outcome whose z is `shared`, the part that other errors predict, plus its `own`.

    `share` is the variance of the first part, and `mean` the outcome's observed mean.
    """
    if family != "poisson":
        return (special.ndtr(-shared - own) < FAMILIES[family].mean(eta)).astype(float)
    rest = np.sqrt(1 - share)
    scale = shock_scale(family, mean) / rest
    rate = FAMILIES[family].mean(eta + scale * shared - scale**2 * share / 2)
    return _count_quantile(*np.broadcast_arrays(rate, own / rest))


def _count_quantile(rate: Array, deviate: Array) -> Array:
    """A Poisson quantile, by steps from Cornish and Fisher's guess; scipy's search is slower."""
    guess = np.maximum(np.round(rate + np.sqrt(rate) * deviate + (deviate**2 - 1) / 6), 0)
    counts, rates, chances = guess.ravel(), rate.ravel(), special.ndtr(deviate).ravel()
    rising = falling = np.flatnonzero(rates < _NORMAL_COUNT)
    while len(rising := rising[special.pdtr(counts[rising], rates[rising]) < chances[rising]]):
        counts[rising] += 1
    # Below zero the distribution function is NaN, which ends the descent.
    while len(
        falling := falling[special.pdtr(counts[falling] - 1, rates[falling]) >= chances[falling]]
    ):
        counts[falling] -= 1
    return counts.reshape(rate.shape)


def _score_moments(family: str, eta: Array) -> tuple[Array, Array, Array]:
    """Given η, the score's mean, its variance and its covariance with z."""
    if family != "poisson":
        mean = FAMILIES[family].mean(eta)
        return mean, mean * (1 - mean), _density_at(mean)
    means, variances, loadings = _count_moments()(np.clip(eta, *_LOG_RATES[[0, -1]]))
    beyond = np.maximum(eta - _LOG_RATES[-1], 0)
    return means + beyond, np.exp(variances - beyond), np.exp(loadings - beyond / 2)


@cache
def _count_moments() -> CubicSpline:
    """A count's three moments, the last two as logarithms, as smooth functions of its log rate."""
    counts, rates = np.arange(1400)[:, None], np.exp(_LOG_RATES)
    chances, scores = stats.poisson.pmf(counts, rates), score("poisson", counts)
    means = np.sum(chances * scores, axis=0)
    variances = np.sum(chances * (scores - means) ** 2, axis=0)
    thresholds = _density_at(stats.poisson.sf(counts[:-1], rates))
    loadings = np.sum(np.diff(scores, axis=0) * thresholds, axis=0)
    return CubicSpline(_LOG_RATES, [means, np.log(variances), np.log(loadings)], axis=1)


def _density_at(chance: Array) -> Array:
    """The normal density at the quantile of a chance."""
    return np.exp(-(special.ndtri(chance) ** 2) / 2) / np.sqrt(2 * np.pi)
