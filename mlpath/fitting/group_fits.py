"""Each group's own least squares fit of its random coefficients, and the tests built on it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from mlpath.arrays import Array
from mlpath.design.problem import Problem
from mlpath.likelihood import batched
from mlpath.optimise.objective import Evaluation


@dataclass(frozen=True)
class GroupFits:
    """Each equation's residuals y − Fγ, regressed in each group on its random columns Z.

    Attributes
    ----------
    residuals : (q, J)
        The coefficients, NaN where that equation's Z lacks full rank.
    unit_variance : (q, J)
        The diagonal of (Z'Z)⁻¹, likewise.
    rank : (K, J)
    explained : (K, J)
        The sum of squares that the regression explains.
    mean_squares : (K, J)
        The sum of squares of an equation's first pseudo-observation, which is its mean.
    squares : (K,)
        The residual sum of squares of all groups.
    projection : (q, m, J)
        From standardised pseudo-observations to standardised coefficients.
    """

    residuals: Array
    unit_variance: Array
    rank: Array
    explained: Array
    mean_squares: Array
    squares: Array
    projection: Array


def fit_groups(problem: Problem, gamma: Array) -> GroupFits:
    """Ordinary least squares in each group, at a standardised `gamma`, on the data's scale."""
    reduced, scaling = problem.reduced, problem.scaling
    height, size, groups = reduced.random.shape
    count = reduced.space.equations
    errors = np.append(-gamma, 1.0) @ reduced.fixed
    projection = np.zeros((size, height, groups))
    residuals, unit_variance = np.empty((2, size, groups))
    rank, explained = np.zeros((count, groups), dtype=int), np.zeros((count, groups))
    for k in np.unique(reduced.random_equation):
        rows, own = _run(reduced.row_equation, k), _run(reduced.random_equation, k)
        design = batched.transposed(reduced.random[rows, own])
        cross = batched.gram(reduced.random[rows, own])
        inverse, diagonal = batched.inverse_root(cross, 1e-11 * np.trace(cross))
        orthonormal = batched.product(inverse, design)
        projection[own, rows] = batched.product(batched.transposed(inverse), orthonormal)
        rank[k] = np.count_nonzero(diagonal, axis=0)
        explained[k] = np.sum(batched.apply(orthonormal, errors[rows]) ** 2, axis=0)
        estimable = np.where(rank[k] == len(cross), 1.0, np.nan)
        to_data = scaling.random[own, own]
        residuals[own] = to_data @ batched.apply(projection[own, rows], errors[rows]) * estimable
        unit_variance[own] = np.sum((to_data @ inverse) ** 2, axis=0) * estimable
        unit_variance[own] /= scaling.scales[k] ** 2
    total = np.bincount(reduced.row_equation, np.sum(errors**2, axis=1), count)
    squares = total + reduced.remainder_squares(gamma) - explained.sum(axis=1)
    units, first = scaling.scales[:, None] ** 2, reduced.row_slot == 0
    means = np.zeros((count, groups))
    means[reduced.row_equation[first]] = errors[first] ** 2 * units[reduced.row_equation[first]]
    return GroupFits(
        residuals, unit_variance, rank, explained * units, means, squares * units[:, 0], projection
    )


def _run(owners: Array, k: int) -> slice:
    return slice(*np.searchsorted(owners, [k, k + 1]))


@dataclass(frozen=True)
class VarianceTest:
    """HLM2's test, and `pvalue` from a `statistic` that keeps its level in small groups."""

    chi2: float
    df: float
    pvalue_chi2: float
    pvalue: float
    reliability: float
    groups: int
    statistic: float = np.nan
    df_num: float = np.nan
    df_denom: float = np.nan


def variance_test(
    residuals: Array,
    unit_variance: Array,
    predictors: Array,
    variances: tuple[float, float],
    pooled: tuple[float, float] | None,
) -> VarianceTest:
    """HLM2's chi-square test that a coefficient has no variance, and its exact F form.

    The coefficient's between-group model has the (S, J) `predictors`.

    `variances` are its τ and its equation's σ². `pooled` is the groups' residual sum of squares
    and its degrees of freedom, or None where the error variances are known.
    """
    used = np.isfinite(residuals)
    tau, sigma2 = variances
    groups, unit = int(used.sum()), unit_variance[used]
    reliability = float(np.mean(tau / (tau + sigma2 * unit))) if groups else np.nan
    freedom = groups - len(predictors)
    if freedom <= 0:
        return VarianceTest(np.nan, np.nan, np.nan, np.nan, reliability, groups)
    scaled, design = residuals[used] / np.sqrt(unit), predictors[:, used]
    chi2 = float(scaled @ scaled / sigma2)

    if len(design) and np.ptp(design[0]) == 0:
        design[1:] -= design[1:].mean(axis=1, keepdims=True)
    design = design / np.sqrt(unit)
    design /= np.maximum(np.linalg.norm(design, axis=1, keepdims=True), 1e-300)
    weights, _, rank, _ = np.linalg.lstsq(design.T, scaled, rcond=1e-10)
    between, spare = np.sum((scaled - weights @ design) ** 2), groups - int(rank)
    test = VarianceTest(chi2, freedom, special.chdtrc(freedom, chi2), np.nan, reliability, groups)
    if pooled is None:
        return replace(test, pvalue=special.chdtrc(spare, between), statistic=between, df_num=spare)
    if pooled[1] <= 0:
        return test
    ratio = between / spare / (pooled[0] / pooled[1])
    pvalue = special.fdtrc(spare, pooled[1], ratio)
    return replace(test, pvalue=pvalue, statistic=ratio, df_num=spare, df_denom=pooled[1])


def mahalanobis(problem: Problem, fits: GroupFits, point: Evaluation) -> Array:
    """Each group's Mahalanobis distance of its least squares residuals, all standardised."""
    reduced = problem.reduced
    tau, psi = reduced.space.tau(point.theta), reduced.space.psi(point.theta)
    distances = np.full(reduced.groups, np.nan)
    if not len(tau):
        return distances
    sigma = reduced.error_cov(psi)
    # From [X y] to the basis in which C is the identity, and to the residuals.
    whitener = np.eye(len(point.gamma) + 1)
    whitener[:-1, :-1], whitener[:-1, -1] = np.linalg.cholesky(point.profile().cov), -point.gamma
    for run in batched.blocks(reduced.groups, reduced.fixed[..., 0].size):
        projection = fits.projection[..., run]
        columns = batched.product(projection, whitener.T @ reduced.fixed[..., run])
        cov = batched.product(sigma @ projection, batched.transposed(projection)) + tau[..., None]
        scale = np.einsum("iij->ij", cov).min(axis=0)
        cov -= batched.gram(batched.transposed(columns[:, :-1]))
        inverse, diagonal = batched.inverse_root(cov, 1e-9 * scale)
        squares = np.sum(batched.apply(inverse, columns[:, -1]) ** 2, axis=0)
        distances[run] = np.where(diagonal.all(axis=0), squares, np.nan)
    return np.where(np.isfinite(fits.residuals).all(axis=0), distances, np.nan)


def log_deviation(squares: Array, freedom: Array) -> Array:
    """ln s + 1/(2f), whose sampling variance is 1/(2f); NaN where there is no s."""
    valid = (freedom > 0) & (squares > 0)
    freedom = np.where(valid, freedom, np.nan)
    return np.log(np.where(valid, squares, np.nan) / freedom) / 2 + 1 / (2 * freedom)


def homogeneity(squares: Array, freedom: Array) -> tuple[float, int, float, int]:
    """HLM2's test of equal error variances: H, its df, its p-value and the groups used.

    The logarithm of a variance on f degrees of freedom has mean ψ(f/2) − ln(f/2) above the truth's
    and variance ψ'(f/2). The textbook's 0 and 2/f are their limits, and reject far too often in
    small groups, so the p-value uses the exact moments, and the exact kurtosis as well.
    """
    used = (freedom > 0) & (squares > 0)
    groups, half = int(used.sum()), freedom[used] / 2
    if groups < 2:
        return np.nan, 0, np.nan, groups
    logs = np.log(squares[used] / freedom[used])

    def squares_about_mean(values: Array, weights: Array) -> float:
        return float(weights @ (values - np.average(values, weights=weights)) ** 2)

    variance = special.polygamma(1, half)
    exact = squares_about_mean(logs - special.digamma(half) + np.log(half), 1 / variance)
    excess = 1 + np.mean(special.polygamma(3, half) / variance**2) / 2 * (1 - 1 / groups)
    pvalue = special.chdtrc((groups - 1) / excess, exact / excess)
    return squares_about_mean(logs, half), groups - 1, float(pvalue), groups


def posterior_distance(mean: Array, cov: Array, tau: Array, rank: int) -> Array:
    """The empirical Bayes residuals' Mahalanobis distance, U'(τ − pv)⁻¹U, in τ's range."""
    if not rank:
        return np.full(mean.shape[-1], np.nan)
    scale = np.sqrt(np.where(np.diag(tau) > 0, np.diag(tau), np.inf))
    values, vectors = np.linalg.eigh(tau / scale / scale[:, None])
    whitener = (vectors[:, -rank:] / np.sqrt(values[-rank:])).T / scale
    explained = np.eye(rank)[..., None] - batched.congruent(whitener, cov)
    inverse, diagonal = batched.inverse_root(explained, 1e-9)
    squares = np.sum(batched.apply(inverse, whitener @ mean) ** 2, axis=0)
    return np.where(diagonal.all(axis=0), squares, np.nan)
