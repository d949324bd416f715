"""The delete-one-group jackknife of maximum entropy estimates, in its one-step form."""

import numpy as np

from mlpath.arrays import Array
from mlpath.gme.dual import DualPoint
from mlpath.likelihood import batched


def jackknife_root(point: DualPoint) -> Array:
    """(p, J) columns whose outer products sum to γ's covariance, on the supports' unit scale.

    At the optimum the groups' scores F_j'λ_j sum to γ's tilt. One Newton step on that equation
    without group j moves γ by −(H − H_j)⁻¹F_j'λ_j, which makes this the dual's CR3 sandwich.
    Unlike the plain sandwich, it does not vanish when γ fits every group's coefficient exactly.
    It is NaN if only supports so wide that rounding hides them determine γ without some group.
    """
    errors, groups = point.errors, point.equation.groups
    cross, _, absorbed = point.eliminate_effects(errors.tilt * errors.variance, by_group=True)
    scores, own = cross[:-1, -1], cross[:-1, :-1] - batched.gram(absorbed[:, :-1])
    total, changes = own.sum(axis=-1, keepdims=True), np.empty(scores.shape)
    precision = np.diag(1 / point.coefficients.variance)[..., None]
    rounding = 1e-14 * np.einsum("iij->i", cross[:-1, :-1])[:, None]
    for run in batched.blocks(groups, precision.size):
        inverse, diagonal = batched.inverse_root(total - own[..., run] + precision)
        inverse[..., ~np.all((diagonal > 0) & (diagonal**2 * rounding < 1), axis=0)] = np.nan
        whitened = batched.apply(inverse, scores[:, run])
        changes[:, run] = batched.apply(batched.transposed(inverse), whitened)
    return changes * np.sqrt((groups - 1) / groups)
