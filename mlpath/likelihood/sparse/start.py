"""Starting values by the method of moments, from one backfitting pass of ridge regressions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood.batched import apply, gram, inverse_root, product
from mlpath.likelihood.sparse.batches import FactorFronts
from mlpath.likelihood.sparse.cross_products import CrossProducts
from mlpath.optimise.local_cholesky import eigenbasis
from mlpath.optimise.variances import VarianceParameters, matrix_root

# The ridge, in rows: enough to steady a level that is too small for its own regression.
_RIDGE = 0.1
# The least start for an eigenvalue of τ, as a share of a typical level's sampling variance.
_LEAST_VARIANCE = 0.05
# Sets of simulated effects, which measure how much finer factors add to a coarser one's scatter.
_PROBES = 8


@dataclass(frozen=True)
class _Regressions:
    """One factor's: with A a level's cross-products, `inverse` is (A + ridge)⁻¹."""

    slopes: Array
    inverse: Array
    shrinkage: Array


def moment_start(
    data: CrossProducts, stages: Sequence[FactorFronts], space: VarianceParameters
) -> Array:
    """θ that matches the scatter of each factor's regression coefficients over its levels.

    Sampling error is subtracted from the scatter, and so is what finer factors add, which
    Hutchinson's random-sign estimator measures.
    """
    regressions, errors = _backfit(data, stages, space)
    tau, least = np.zeros((sum(space.sizes),) * 2), np.zeros(sum(space.sizes))
    rng, probes = np.random.default_rng(0), np.zeros((len(data.equations), _PROBES))
    for stage in stages:
        factor, rows = stage.factor, space.factors[stage.factor]
        found, variances = regressions[factor], errors[data.owners[rows]]
        scatter = found.slopes @ found.slopes.T
        scatter -= product(found.shrinkage, found.inverse).sum(axis=2) * variances
        if stage is not stages[0]:
            sides = data.weighted_zz(np.eye(space.equations)) @ probes
            leaked = np.einsum("abj,bjc->ajc", found.inverse, data.by_level(sides, factor))
            scatter -= np.tensordot(leaked, leaked, axes=((1, 2), (1, 2))) / _PROBES
        tau[rows, rows] = _unshrunk(scatter, found.shrinkage)
        least[rows] = _LEAST_VARIANCE * variances * data.counts[factor] / data.individuals
        signs = rng.random((len(scatter), data.counts[factor] * _PROBES)) < 0.5
        probes[stage.span] = (matrix_root(tau[rows, rows]) @ (2.0 * signs - 1)).reshape(-1, _PROBES)
    values, vectors = eigenbasis(space, tau)
    return space.pack((vectors * np.maximum(values, least)) @ vectors.T, np.diag(errors))


def _backfit(
    data: CrossProducts, stages: Sequence[FactorFronts], space: VarianceParameters
) -> tuple[dict[int, _Regressions], Array]:
    """Each factor's ridge regressions on the residuals from coarser ones, and Ψ's diagonal."""
    outcome, unit = np.eye(data.ww.shape[2])[:, -1:], np.eye(space.equations)
    effects = np.zeros((len(data.equations), 1))
    freedom = np.full(space.equations, float(data.individuals))
    ze, ee = data.zw @ outcome, data.ww
    total = np.diag(ee[:, :, -1, -1]) / data.individuals
    regressions = {}
    for stage in reversed(stages):
        owners = data.owners[space.factors[stage.factor]]
        cross = _level_products(stage, len(owners)) * np.equal.outer(owners, owners)[:, :, None]
        inverse = gram(inverse_root(cross + _RIDGE * np.eye(len(owners))[:, :, None])[0])
        slopes = apply(inverse, data.by_level(data.weighted(unit, ze)[:, 0], stage.factor))
        effects[stage.span, 0] = slopes.ravel()
        ze, ee = data.residual_products(effects, outcome)
        shrinkage = product(inverse, cross)
        used = np.einsum("aaj->a", 2 * shrinkage - product(shrinkage, shrinkage))
        freedom -= np.bincount(owners, used, space.equations)
        regressions[stage.factor] = _Regressions(slopes, inverse, shrinkage)
    errors = np.diag(ee[:, :, -1, -1]) / np.maximum(freedom, 0.05 * data.individuals)
    free = [(k, k) in space.errors for k in range(space.equations)]
    return regressions, np.where(free, np.clip(errors, 1e-6 * total, total), 1.0)


def _level_products(stage: FactorFronts, size: int) -> Array:
    """(q, q, J): each level's own cross-products."""
    cross = np.empty((size, size, (stage.span.stop - stage.span.start) // size))
    for batch in stage.batches:
        cross[:, :, batch.levels] = batch.level_blocks(batch.cross[:, : batch.own])
    return cross


def _unshrunk(scatter: Array, shrinkage: Array) -> Array:
    """τ for which the sum over levels of M τ M' is `scatter`, M being a level's shrinkage."""
    size = len(scatter)
    flat = shrinkage.reshape(size**2, -1)
    system = (flat @ flat.T).reshape((size,) * 4).swapaxes(1, 2).reshape(size**2, size**2)
    # The small ridge keeps the system regular where a slope never varies in a level.
    steadied = system + 0.01 * np.eye(size**2)
    return np.linalg.solve(steadied, scatter.ravel()).reshape(size, size)
