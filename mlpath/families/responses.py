"""The earlier spellings of a family's methods, until nothing imports them."""

from mlpath.arrays import Array
from mlpath.families.base import Family


def mean_response(family: Family, eta: Array, variance: Array | None = None) -> Array:
    return family.mean(eta) if variance is None else family.marginal_mean(eta, variance)


def support(family: Family, eta: Array) -> tuple[Array, Array]:
    return family.support(eta)
