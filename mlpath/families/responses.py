"""An outcome's mean, given its linear predictor or averaged over a normal one."""

import numpy as np
from scipy import special

from mlpath.arrays import Array
from mlpath.families.discrete import FAMILIES

# A logistic variable is a normal one whose scale is twice a Kolmogorov variable. The trapezoid
# rule over that scale converges geometrically, however wide the predictor's own spread is.
_SCALES = np.exp(np.linspace(-0.55, 2.0, 18))
_TERMS = np.arange(1, 12)[:, None]
_WEIGHTS = _SCALES**2 * np.sum(
    (-1.0) ** (_TERMS + 1) * _TERMS**2 * np.exp(-((_TERMS * _SCALES) ** 2) / 2), axis=0
)
_WEIGHTS /= _WEIGHTS.sum()


def mean_response(family: str, eta: Array, variance: Array | None = None) -> Array:
    """E(y) where the linear predictor is normal with mean `eta` and this variance."""
    if family not in FAMILIES:
        return eta
    if variance is None or not variance.any():
        return FAMILIES[family].mean(eta)
    if family == "poisson":
        return FAMILIES[family].mean(eta + variance / 2)
    if family == "probit":
        return special.ndtr(eta / np.sqrt(1 + variance))
    averaged = np.zeros(np.broadcast_shapes(eta.shape, variance.shape))
    for weight, scale in zip(_WEIGHTS, _SCALES, strict=True):
        averaged += weight * special.ndtr(eta / np.sqrt(scale**2 + variance))
    return np.where(variance > 0, averaged, FAMILIES[family].mean(eta))


def support(family: str, eta: Array) -> tuple[Array, Array]:
    """(N, n) values of a discrete outcome, and weights that average any function of it.

    A large count takes every h-th value, where the distribution is smooth enough to allow it.
    """
    mean = FAMILIES[family].mean(eta)[:, None]
    if family != "poisson":
        return np.tile([0.0, 1.0], (len(eta), 1)), np.hstack([1 - mean, mean])
    lowest = np.floor(np.maximum(mean - 5 * np.sqrt(mean), 0))
    values = lowest + np.ceil((mean + 5 * np.sqrt(mean) + 2 - lowest) / 19) * np.arange(20)
    logs = values * np.log(mean) - special.gammaln(values + 1)
    return values, special.softmax(logs, axis=1)
