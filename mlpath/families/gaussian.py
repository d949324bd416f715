"""The normal distribution with the identity link."""

import numpy as np
from scipy import special

from mlpath.arrays import Array
from mlpath.families.base import Family

_NODES, _WEIGHTS = special.roots_hermitenorm(20)


class Gaussian(Family):
    """η plus a normal error. The methods take its variance as 1, and callers scale them by Ψ."""

    name = "gaussian"
    statsmodels = "Gaussian", "Identity"
    left_side = "{}"
    identity_link = True
    normal_errors = True
    latent_variance = 1.0

    @property
    def tags(self) -> tuple[str, ...]:
        return ()

    def check(self, name: str, outcome: Array) -> None:
        """Every finite value will do."""

    def separation_side(self, outcome: Array) -> Array:
        return np.zeros(np.shape(outcome))

    def log_kernel(self, outcome: Array, eta: Array) -> Array:
        return -((outcome - eta) ** 2) / 2

    def log_constant(self, outcome: Array) -> float:
        return -outcome.size * float(np.log(2 * np.pi)) / 2

    def derivatives(self, outcome: Array, eta: Array) -> tuple[Array, Array, Array]:
        score = outcome - eta
        return score, np.ones(score.shape), np.zeros(score.shape)

    def start(self, outcome: Array) -> Array:
        return outcome

    def mean(self, eta: Array) -> Array:
        return eta

    def marginal_mean(self, eta: Array, variance: Array) -> Array:
        return eta

    def variance(self, mean: Array) -> Array:
        return np.ones(np.shape(mean))

    def support(self, eta: Array) -> tuple[Array, Array]:
        """The Gauss–Hermite rule."""
        return eta[:, None] + _NODES, np.tile(_WEIGHTS / _WEIGHTS.sum(), (len(eta), 1))

    def draw(self, eta: Array, deviate: Array) -> Array:
        return eta + deviate


GAUSSIAN = Gaussian()
