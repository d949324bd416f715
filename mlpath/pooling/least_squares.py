"""Least squares estimates that pool the groups, remove their means, or regress their own fits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlpath.arrays import Array
from mlpath.design.problem import Problem
from mlpath.pooling.regressions import clustered_variance


@dataclass(frozen=True)
class LeastSquares:
    """Estimates and their standard errors, NaN where the data do not determine them."""

    estimate: Array
    se: Array

    @classmethod
    def missing(cls, count: int) -> "LeastSquares":
        return cls(np.full(count, np.nan), np.full(count, np.nan))


@dataclass(frozen=True)
class Clusters:
    """The clusters within which the groups' own estimates are correlated.

    Attributes
    ----------
    groups : (N,)
    influence : (N,)
        Each row's part in the error of its group's estimate.
    factors
        The (N,) levels of each factor that nests in no other.
    """

    groups: Array
    influence: Array
    factors: Sequence[Array]


@dataclass(frozen=True)
class OwnCoefficient:
    """One coefficient's (J,) `values` in the groups' own regressions.

    Attributes
    ----------
    places, predictors
        The places in γ of its between-group model, and that model's (S, J) columns.
    clusters
        None if the groups are independent.
    """

    places: list[int]
    predictors: Array
    values: Array
    clusters: Clusters | None = None


def common_fit(problem: Problem, k: int, without_means: bool, clustered: bool) -> LeastSquares:
    """One regression for all groups, from equation k of a completely reduced system.

    `without_means` drops each group's first pseudo-observation, as a dummy for the group would.
    """
    reduced, scaling = problem.reduced, problem.scaling
    places = reduced.fold[reduced.column_equation == k].argmax(axis=1)
    rows = np.flatnonzero((reduced.row_equation == k) & (reduced.row_slot >= without_means))
    columns, count = reduced.fixed[rows[:, None], places], reduced.observations[k]
    cross = (columns @ columns.mT).sum(axis=0)
    values, vectors = np.linalg.eigh(cross[:-1, :-1])
    kept = values > 1e-11 * count
    inverse = (vectors[:, kept] / values[kept]) @ vectors[:, kept].T
    gamma, rank = inverse @ cross[:-1, -1], np.count_nonzero(kept)
    residuals = np.append(-gamma, 1.0) @ columns
    to_data, groups = scaling.fixed[places[:-1, None], places[:-1]], reduced.groups

    spare = count - rank - groups * without_means
    if not clustered and (k, k) not in reduced.space.errors:
        variance = np.sum(to_data @ inverse * to_data, axis=1)
    elif spare <= 0:
        variance = np.full(len(gamma), np.nan)
    elif clustered:
        influence = to_data @ inverse @ np.einsum("mpj,mj->pj", columns[:, :-1], residuals)
        # Group dummies nest in the clusters, so together they cost one degree of freedom.
        correction = groups / (groups - 1) * (count - 1) / (count - rank - without_means)
        variance = correction * np.sum(influence**2, axis=1)
        # Where each group determines a coefficient of its own, the scores vanish identically.
        variance[variance < 1e-18 * np.sum(to_data @ inverse * to_data, axis=1)] = np.nan
    else:
        variance = np.sum(residuals**2) / spare * np.sum(to_data @ inverse * to_data, axis=1)
    lost = np.linalg.norm(to_data @ vectors[:, ~kept], axis=1)
    estimable = np.where(lost < 1e-7 * np.linalg.norm(to_data, axis=1), 1.0, np.nan)
    estimate = scaling.origin[places[:-1]] + to_data @ gamma
    return LeastSquares(estimate * estimable, np.sqrt(variance) * estimable)


def second_stage(own: OwnCoefficient, robust: bool) -> LeastSquares:
    """Slopes as outcomes: regress the groups' own estimates, with HC2 errors if `robust`."""
    values, predictors, used = own.values, own.predictors, np.isfinite(own.values)
    design, count = predictors[:, used].T, len(predictors)
    scale = np.linalg.norm(design, axis=0)
    if len(design) < count or not scale.all():
        return LeastSquares.missing(count)
    left, singular, right = np.linalg.svd(design / scale, full_matrices=False)
    if singular[-1] < 1e-11:
        return LeastSquares.missing(count)
    weights = (right.T / singular / scale[:, None]) @ left.T
    estimate, room = weights @ values[used], 1 - np.sum(left**2, axis=1)
    residuals, exact = values[used] - design @ estimate, room < 1e-9
    squares = residuals**2
    # A group that is fitted exactly shows nothing of its own variance, so it takes the others'.
    common = np.nan if exact.all() else squares.sum() / room.sum()
    variances = np.divide(squares, room, out=np.full(len(room), common), where=robust & ~exact)
    if own.clusters is None or not robust:
        return LeastSquares(estimate, np.sqrt(weights**2 @ variances))
    errors = np.divide(residuals, np.sqrt(np.abs(room)), out=np.zeros(len(room)), where=~exact)
    variance = _clustered(weights, errors, used, own.clusters) + weights**2 @ (variances * exact)
    return LeastSquares(estimate, np.sqrt(variance))


def _clustered(weights: Array, errors: Array, used: Array, clusters: Clusters) -> Array:
    """The variance of `weights` times the groups' estimates; HC2 if each is its own cluster."""
    rows = used[clusters.groups]
    groups = (np.cumsum(used) - 1)[clusters.groups[rows]]
    # A group's influences sum to zero, so each row also carries its share of the group's error.
    shares = clusters.influence[rows] + (errors / np.bincount(groups))[groups]
    factors = [codes[rows] for codes in clusters.factors]
    return clustered_variance(weights[:, groups] * shares, factors) * (1 - 1 / len(errors))
