"""The non-Gaussian outcome distributions, as functions of the linear predictor η."""

from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from mlpath.arrays import Array

# Far beyond any count, yet sums and products of its exponential stay finite.
_LARGEST_EXPONENT = 200.0


class Family(ABC):
    """A distribution and its link.

    Attributes
    ----------
    latent_variance
        The error variance of the latent response behind a binary outcome; None for counts.
    """

    latent_variance: float | None

    @abstractmethod
    def mean(self, eta: Array) -> Array: ...

    @abstractmethod
    def link(self, mean: Array) -> Array: ...

    @abstractmethod
    def variance(self, mean: Array) -> Array: ...

    @abstractmethod
    def draw(self, rng: np.random.Generator, eta: Array) -> Array:
        """Random outcomes, as floats."""

    @abstractmethod
    def log_kernel(self, outcome: Array, eta: Array) -> Array:
        """Each row's log-probability, less the part that `log_constant` sums."""

    @abstractmethod
    def log_constant(self, outcome: Array) -> float: ...

    @abstractmethod
    def limit_side(self, outcome: Array) -> Array:
        """+1 or -1 where an outcome becomes certain as η runs off to that side, and else 0."""

    @abstractmethod
    def expansion(self, outcome: Array, eta: Array) -> tuple[Array, Array, Array]:
        """The score, the weight (minus the score's slope in η) and the weight's slope."""

    def score(self, outcome: Array, eta: Array) -> Array:
        """The log-probability's slope in η; as written, for a canonical link."""
        return outcome - self.mean(eta)


class _Binary(Family):
    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def draw(self, rng: np.random.Generator, eta: Array) -> Array:
        return (rng.random(np.shape(eta)) < self.mean(eta)).astype(float)

    def log_constant(self, outcome: Array) -> float:
        return 0.0

    def limit_side(self, outcome: Array) -> Array:
        return 2.0 * outcome - 1


class _Logit(_Binary):
    latent_variance = np.pi**2 / 3

    def mean(self, eta: Array) -> Array:
        return 1 / (1 + _exp(-eta))

    def link(self, mean: Array) -> Array:
        return special.logit(mean)

    def log_kernel(self, outcome: Array, eta: Array) -> Array:
        margin = self.limit_side(outcome) * eta
        return np.minimum(margin, 0) - np.log(1 + np.exp(-np.abs(margin)))

    def expansion(self, outcome: Array, eta: Array) -> tuple[Array, Array, Array]:
        mean = self.mean(eta)
        weight = self.variance(mean)
        return outcome - mean, weight, weight * (1 - 2 * mean)


class _Probit(_Binary):
    latent_variance = 1.0

    def mean(self, eta: Array) -> Array:
        return special.ndtr(eta)

    def link(self, mean: Array) -> Array:
        return special.ndtri(mean)

    def log_kernel(self, outcome: Array, eta: Array) -> Array:
        return special.log_ndtr(self.limit_side(outcome) * eta)

    def score(self, outcome: Array, eta: Array) -> Array:
        side = self.limit_side(outcome)
        return side * np.sqrt(2 / np.pi) / special.erfcx(-side / np.sqrt(2) * eta)

    def expansion(self, outcome: Array, eta: Array) -> tuple[Array, Array, Array]:
        score = self.score(outcome, eta)
        weight = np.clip(score * (score + eta), 0, 1)
        return score, weight, score - weight * (2 * score + eta)


class _Poisson(Family):
    latent_variance = None

    def mean(self, eta: Array) -> Array:
        return _exp(eta)

    def link(self, mean: Array) -> Array:
        return np.log(mean)

    def variance(self, mean: Array) -> Array:
        return mean

    def draw(self, rng: np.random.Generator, eta: Array) -> Array:
        return np.asarray(rng.poisson(self.mean(eta)), dtype=float)

    def log_kernel(self, outcome: Array, eta: Array) -> Array:
        return outcome * np.minimum(eta, _LARGEST_EXPONENT) - self.mean(eta)

    def log_constant(self, outcome: Array) -> float:
        return -float(special.gammaln(outcome + 1.0).sum())

    def limit_side(self, outcome: Array) -> Array:
        return np.where(outcome == 0, -1.0, 0.0)

    def expansion(self, outcome: Array, eta: Array) -> tuple[Array, Array, Array]:
        mean = self.mean(eta)
        return outcome - mean, mean, mean


def _exp(exponent: Array) -> Array:
    return np.exp(np.minimum(exponent, _LARGEST_EXPONENT))


FAMILIES: dict[str, Family] = {"logit": _Logit(), "probit": _Probit(), "poisson": _Poisson()}
