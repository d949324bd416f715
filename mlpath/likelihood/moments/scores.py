"""Each group's scores and leverage, from a system that has been reduced completely."""

from typing import TYPE_CHECKING

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood import batched
from mlpath.likelihood.moments.reduction import Reduced
from mlpath.optimise.objective import Leverage

if TYPE_CHECKING:
    from mlpath.likelihood.moments.two_level import TwoLevelPoint


def group_scores(point: "TwoLevelPoint") -> Array:
    likelihood, reduced = point.likelihood, point.likelihood.reduced
    traces, size, count = likelihood.traces, len(point.tau), len(point.theta)
    scores = np.empty((count + len(point.gamma), reduced.groups))
    heights = np.bincount(reduced.row_equation, minlength=len(point.psi))
    unreduced = _require_complete(reduced) - heights[:, None]
    per_row = np.sum(traces.psi_patterns * point.error_precision, axis=-1)
    for terms in point.group_terms():
        run, squares = terms.groups, terms.columns[:, 0 if likelihood.reml else -1 :]
        slope = terms.precision - batched.gram(batched.transposed(squares))
        gradient = np.tensordot(traces.patterns, slope, 2)
        gradient[likelihood.space.error_part] += per_row @ unreduced[:, run]
        scores[:count, run] = -gradient / 2
        fixed = batched.transposed(reduced.fixed[:, :-1, run])
        scores[count:, run] = batched.apply(fixed, terms.columns[size:, -1])
    return scores.T


def group_leverage(point: "TwoLevelPoint", reduce_bias: bool) -> Leverage:
    reduced, width = point.likelihood.reduced, len(point.gamma)
    _require_complete(reduced)
    products = np.empty((reduced.groups, width + 1, width))
    own = np.empty((reduced.groups, width, width)) if reduce_bias else products[:, :-1]
    for run, columns, weighted in point.weighted_columns():
        columns, weights = columns.transpose(2, 0, 1), weighted[:, :-1].transpose(2, 0, 1)
        if reduce_bias:
            random = reduced.random[..., run].transpose(2, 0, 1)
            root = np.linalg.cholesky(random @ point.tau @ random.mT + reduced.error_cov(point.psi))
            weights = _bias_reduced(root, columns[..., :-1], weights)
            own[run] = (root.mT @ weights).mT @ (root.mT @ weights)
        products[run] = columns.mT @ weights
    return Leverage(point.cov_root, products[:, -1], own, products[:, :-1])


def _require_complete(reduced: Reduced) -> Array:
    """The groups' counts."""
    if reduced.counts is None:
        raise ValueError("A pooled remainder cannot be split among the groups.")
    return reduced.counts


def _bias_reduced(root: Array, fixed: Array, weights: Array) -> Array:
    """A V⁻¹X, with Bell and McCaffrey's A that gives residuals the covariance V = root root'."""
    square, moved = root.mT @ root, root.mT @ fixed
    values, vectors = np.linalg.eigh(square @ square - moved @ moved.mT)
    # A group that alone determines a coefficient has no residual in that direction.
    floor = 1e-9 * np.sum((square @ vectors) ** 2, axis=-2)
    inverse_root = vectors / np.sqrt(np.where(values > floor, values, np.inf))[:, None]
    return root @ (inverse_root @ (vectors.mT @ (root.mT @ weights)))
