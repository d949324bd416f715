"""What an error is for an outcome that is not normal, and how well the outcome reveals it.

Such an equation's error is a standard normal deviate z, so its variance in Ψ is 1, and it may
covary with other equations' errors. A `Copula` says how z decides the outcome. Whatever z covaries
with, the outcome's mean stays what its own linear predictor says.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import special

from mlpath.arrays import Array

_NODES, _WEIGHTS = special.roots_hermitenorm(15)
_WEIGHTS /= _WEIGHTS.sum()
# Keeps a regression on the linear predictor defined where that is constant.
_LEAST_VARIANCE = 1e-2


class Residual(NamedTuple):
    """d = proxy − intercept − slope × η, which is uncorrelated with η and stands in for the error.

    `loading` is cov(d, z).
    """

    intercept: Array
    slope: Array
    variance: Array
    loading: Array


class Conditional(NamedTuple):
    """η' = multiple × η + shift + scale × β'd, where β regresses z on other residuals d."""

    multiple: Array | float
    shift: Array | float
    scale: Array


class Copula(ABC):
    """The tie between an outcome and its normal deviate z.

    Attributes
    ----------
    rank
        The joint density takes normal outcomes first, and then the others by rising rank, each
        given those before it. It is at least 1.
    """

    rank: ClassVar[int]

    @abstractmethod
    def proxy(self, outcome: Array) -> Array:
        """The outcome on the scale on which it predicts other equations' errors."""

    @abstractmethod
    def proxy_moments(self, eta: Array) -> tuple[Array, Array, Array]:
        """Given η, the proxy's mean, its variance and its covariance with z."""

    @abstractmethod
    def conditional(self, seen: Array, latent: Array, mean: float) -> Conditional:
        """The linear predictor given other equations' residuals, for an outcome with this mean.

        Those residuals explain the share `seen` of z, and their errors the share `latent`, which is
        more if some are discrete.
        """

    @abstractmethod
    def draw(self, eta: Array, shared: Array, own: Array, share: Array, mean: float) -> Array:
        """The outcome whose z is `shared`, the part that other errors predict, plus its `own`.

        `share` is the variance of the first part, and `mean` the outcome's observed mean.
        """

    def residual(self, centre: Array, variance: Array) -> Residual:
        """The proxy's regression on a normal η with these moments, by Gauss–Hermite quadrature."""
        deviation = np.sqrt(variance + _LEAST_VARIANCE)
        eta = centre[..., None] + deviation[..., None] * _NODES
        means, variances, loadings = self.proxy_moments(eta)
        mean, explained = means @ _WEIGHTS, means @ (_WEIGHTS * _NODES)
        left = means - mean[..., None] - explained[..., None] * _NODES
        slope = explained / deviation
        return Residual(
            mean - slope * centre, slope, (variances + left**2) @ _WEIGHTS, loadings @ _WEIGHTS
        )


def stretch(seen: Array, latent: Array, power: float) -> Array:
    """What scales a regression on other residuals so that the rest of z has unit variance.

    It is 1 / √(1 − R²) given normal residuals. It grows without bound as `latent` nears 1, so any
    degree of association has a correlation inside its bounds.
    """
    return ((1 - seen) / (1 - latent)) ** power / np.sqrt(1 - seen)


def density_at(chance: Array) -> Array:
    """The normal density at the quantile of a chance."""
    return np.exp(-(special.ndtri(chance) ** 2) / 2) / np.sqrt(2 * np.pi)
