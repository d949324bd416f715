"""The groups' scores, from which the sandwiches CR0 and CR2 of two-level systems are made."""

from dataclasses import dataclass

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood import batched
from mlpath.likelihood.moments.two_level import TwoLevelPoint


@dataclass(frozen=True)
class Scores:
    """Each group's scores, in the basis where C is the identity.

    Attributes
    ----------
    gamma : (J, p)
    theta : (J, v)
        With γ profiled out.
    own, shared : (J, p, p)
        M'VM and X'M, where M'r is the score for γ.
    """

    gamma: Array
    theta: Array
    own: Array
    shared: Array


def group_scores(point: TwoLevelPoint, group_rows: Array, bias_reduced: bool) -> Scores:
    """The scores of a completely reduced system, whose groups have (K, J) observations."""
    likelihood, reduced = point.likelihood, point.likelihood.reduced
    traces, size, width = likelihood.traces, len(point.tau), len(point.gamma)
    gamma, theta = np.empty((reduced.groups, width)), np.empty((reduced.groups, len(point.theta)))
    shared = np.empty((reduced.groups, width, width))
    own = np.empty(shared.shape) if bias_reduced else shared
    heights = np.bincount(reduced.row_equation, minlength=len(group_rows))
    per_row = np.sum(traces.psi_patterns * point.error_precision, axis=-1)
    for terms in point.group_terms():
        run = terms.groups
        columns = (point.whitener.T @ reduced.fixed[..., run]).transpose(2, 0, 1)
        fixed, residual = columns[..., :-1], columns[..., -1:]
        weights = terms.columns[size:, :-1].transpose(2, 0, 1)
        plain = (weights.mT @ residual)[..., 0]
        if bias_reduced:
            random = reduced.random[..., run].transpose(2, 0, 1)
            root = np.linalg.cholesky(random @ point.tau @ random.mT + reduced.error_cov(point.psi))
            weights = _bias_reduced(root, fixed, weights)
            own[run] = (root.mT @ weights).mT @ (root.mT @ weights)
        gamma[run], shared[run] = (weights.mT @ residual)[..., 0], fixed.mT @ weights

        squares = terms.columns[:, 0 if likelihood.reml else -1 :]
        slope = terms.precision - batched.gram(batched.transposed(squares))
        gradient = np.tensordot(traces.patterns, slope, 2)
        gradient[likelihood.space.error_part] += per_row @ (group_rows[:, run] - heights[:, None])
        theta[run] = -gradient.T / 2 - plain @ point.quadratic_forms[:, :-1, -1].T
    return Scores(gamma, theta, own, shared)


def _bias_reduced(root: Array, fixed: Array, weights: Array) -> Array:
    """A V⁻¹X, with Bell and McCaffrey's A that gives residuals the covariance V = root root'."""
    square, moved = root.mT @ root, root.mT @ fixed
    values, vectors = np.linalg.eigh(square @ square - moved @ moved.mT)
    # A group that alone determines a coefficient has no residual in that direction.
    floor = 1e-9 * np.sum((square @ vectors) ** 2, axis=-2)
    inverse_root = vectors / np.sqrt(np.where(values > floor, values, np.inf))[:, None]
    return root @ (inverse_root @ (vectors.mT @ (root.mT @ weights)))
