"""The Bernoulli distribution, with the logit and the probit link."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from mlpath.arrays import Array
from mlpath.errors import DataError, listing
from mlpath.families.base import Family, bounded_exp, shrunk_to_mean
from mlpath.families.copula import Conditional, Copula, density_at, stretch
from mlpath.families.registry import register

# A logistic variable is a normal one whose scale is twice a Kolmogorov variable. The trapezoid
# rule over that scale converges geometrically, however wide the predictor's own spread is.
_SCALES = np.exp(np.linspace(-0.55, 2.0, 18))
_TERMS = np.arange(1, 12)[:, None]
_WEIGHTS = _SCALES**2 * np.sum(
    (-1.0) ** (_TERMS + 1) * _TERMS**2 * np.exp(-((_TERMS * _SCALES) ** 2) / 2), axis=0
)
_WEIGHTS /= _WEIGHTS.sum()
# With it, two even binary outcomes agree as often as their tetrachoric correlation says, to 0.02.
_TETRACHORIC_POWER = 1 / 12


class Binary(Family):
    """What every link of a yes/no outcome shares."""

    categorical = True
    binary = True
    # The Wald test errs on the safe side as it is: at full cost it rejected only 3.5% of true
    # nulls in groups of five.
    coefficient_cost = 0.5

    @abstractmethod
    def link(self, mean: Array) -> Array:
        """The η at which the event has this probability."""

    def categories(self, name: str, labels: Sequence[Any], confusable: bool) -> list[Any]:
        """The two labels, the event last."""
        if len(labels) != 2 or confusable:
            raise DataError(
                f"A {self.name} outcome takes two values that differ in more than case or spaces, "
                f"but '{name}' takes {len(labels)}: {listing(labels)}. Recode it, or set "
                "the odd values to missing."
            )
        return list(labels)

    def check(self, name: str, outcome: Array) -> None:
        if len(wrong := outcome[(outcome != 0) & (outcome != 1)]):
            raise DataError(
                f"The {self.name} outcome '{name}' must be 0 or 1, but holds {wrong[0]:g}."
            )

    def separation_side(self, outcome: Array) -> Array:
        return 2.0 * outcome - 1

    def log_constant(self, outcome: Array) -> float:
        return 0.0

    def start(self, outcome: Array) -> Array:
        return self.link(shrunk_to_mean(outcome))

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def support(self, eta: Array) -> tuple[Array, Array]:
        mean = self.mean(eta)[:, None]
        return np.tile([0.0, 1.0], (len(eta), 1)), np.hstack([1 - mean, mean])

    def draw(self, eta: Array, deviate: Array) -> Array:
        return (special.ndtr(-deviate) < self.mean(eta)).astype(float)


@register
class Logit(Binary):
    name = "logit"
    aliases = ("binomial",)
    statsmodels = "Binomial", "Logit"
    left_side = "logit P({})"
    ratio = "odds ratio"
    log_odds = True
    latent_variance = np.pi**2 / 3

    @property
    def copula(self) -> Copula:
        # The logistic distribution function is within 0.01 of the normal one with this deviation.
        return LatentResponse(self, 1.702)

    def link(self, mean: Array) -> Array:
        return special.logit(mean)

    def log_kernel(self, outcome: Array, eta: Array) -> Array:
        margin = self.separation_side(outcome) * eta
        return np.minimum(margin, 0) - np.log(1 + np.exp(-np.abs(margin)))

    def derivatives(self, outcome: Array, eta: Array) -> tuple[Array, Array, Array]:
        mean = self.mean(eta)
        weight = self.variance(mean)
        return outcome - mean, weight, weight * (1 - 2 * mean)

    def score(self, outcome: Array, eta: Array) -> Array:
        return outcome - self.mean(eta)

    def mean(self, eta: Array) -> Array:
        return 1 / (1 + bounded_exp(-eta))

    def marginal_mean(self, eta: Array, variance: Array) -> Array:
        """The logistic-normal integral, as a scale mixture of probits."""
        if not variance.any():
            return self.mean(eta)
        averaged = np.zeros(np.broadcast_shapes(eta.shape, variance.shape))
        for weight, scale in zip(_WEIGHTS, _SCALES, strict=True):
            averaged += weight * special.ndtr(eta / np.sqrt(scale**2 + variance))
        return np.where(variance > 0, averaged, self.mean(eta))


@register
class Probit(Binary):
    name = "probit"
    statsmodels = "Binomial", "Probit"
    left_side = "probit P({})"
    latent_variance = 1.0

    @property
    def copula(self) -> Copula:
        return LatentResponse(self, 1.0)

    def link(self, mean: Array) -> Array:
        return special.ndtri(mean)

    def log_kernel(self, outcome: Array, eta: Array) -> Array:
        return special.log_ndtr(self.separation_side(outcome) * eta)

    def derivatives(self, outcome: Array, eta: Array) -> tuple[Array, Array, Array]:
        score = self.score(outcome, eta)
        weight = np.clip(score * (score + eta), 0, 1)
        return score, weight, score - weight * (2 * score + eta)

    def score(self, outcome: Array, eta: Array) -> Array:
        """The signed inverse Mills ratio."""
        side = self.separation_side(outcome)
        return side * np.sqrt(2 / np.pi) / special.erfcx(-side / np.sqrt(2) * eta)

    def mean(self, eta: Array) -> Array:
        return special.ndtr(eta)

    def marginal_mean(self, eta: Array, variance: Array) -> Array:
        return special.ndtr(eta / np.sqrt(1 + variance))


@dataclass(frozen=True)
class LatentResponse(Copula):
    """The Gaussian copula: the event occurs when z is high enough, as in a multivariate probit.

    The family's inverse link must be close to the normal distribution function with mean zero and
    this `deviation` c. Given other residuals, η' = η √(1 + s² R²) + c s β'd, for the `stretch` s.
    """

    family: Binary
    deviation: float
    rank = 1

    def proxy(self, outcome: Array) -> Array:
        return outcome

    def proxy_moments(self, eta: Array) -> tuple[Array, Array, Array]:
        mean = self.family.mean(eta)
        return mean, self.family.variance(mean), density_at(mean)

    def conditional(self, seen: Array, latent: Array, mean: float) -> Conditional:
        factor = stretch(seen, latent, _TETRACHORIC_POWER)
        return Conditional(np.sqrt(1 + factor**2 * seen), 0.0, self.deviation * factor)

    def draw(self, eta: Array, shared: Array, own: Array, share: Array, mean: float) -> Array:
        return self.family.draw(eta, shared + own)
