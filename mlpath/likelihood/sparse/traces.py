"""The traces in the gradient and in Fisher's information: the derivatives of log|V|.

V⁻¹ is never formed. The first derivatives come from the selected inverse. The second come from
differentiating the factorisation in forward mode: each front's first derivatives pass up the tree,
and a node adds the second derivative of log|I + τA| - tr(Σ B'T B). Here Σ, the border's conditional
covariance, is the slope of all later terms in the node's update matrix.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood.batched import product, transposed
from mlpath.likelihood.sparse.elimination import MultifrontalCholesky
from mlpath.likelihood.sparse.steps import FrontalStep
from mlpath.likelihood.sparse.triangles import upper_times
from mlpath.optimise.variances import VarianceParameters


def trace_slopes(
    elimination: MultifrontalCholesky, space: VarianceParameters, individuals: int
) -> Array:
    """tr(V⁻¹ V_a) for each variance parameter a."""
    precision, selected_inverse = elimination.precision, elimination.selected_inverse
    errors = individuals * precision - precision @ selected_inverse.fitted_cov @ precision
    return space.pack(selected_inverse.information, errors) * space.multiplicity


def trace_products(elimination: MultifrontalCholesky, theta: Array, individuals: int) -> Array:
    """tr(V⁻¹ V_a V⁻¹ V_b) for each pair of variance parameters."""
    given = elimination.space
    fixed = tuple((k, k) for k in range(given.equations) if (k, k) not in given.errors)
    space = replace(given, errors=given.errors + fixed)
    theta = np.append(theta, np.ones(len(fixed)))
    # V is the sum of θ_b V_b, so each row times θ is a known slope. That gives one row for free.
    by_homogeneity = space.error_part.start + space.errors.index((0, 0))
    traces = _forward_mode(elimination, space, by_homogeneity, individuals)
    traces[by_homogeneity] = traces[:, by_homogeneity] = 0
    slopes = trace_slopes(elimination, space, individuals)
    traces[by_homogeneity] = traces[:, by_homogeneity] = (slopes - traces @ theta) / theta[
        by_homogeneity
    ]
    traces[by_homogeneity, by_homogeneity] += (
        slopes[by_homogeneity] - traces[by_homogeneity] @ theta
    ) / theta[by_homogeneity]
    return traces[: given.variances, : given.variances]


def _forward_mode(
    elimination: MultifrontalCholesky,
    space: VarianceParameters,
    by_homogeneity: int,
    individuals: int,
) -> Array:
    """The trace products by forward differentiation, less one row and column of Ψ's."""
    precision, selected_inverse = elimination.precision, elimination.selected_inverse
    units = np.eye(space.variances)
    tau_changes, psi_changes = space.tau(units), space.psi_change(units)
    relative = precision @ psi_changes
    precision_changes = -relative @ precision
    weight = individuals * np.eye(space.equations) - 2 * precision @ selected_inverse.fitted_cov
    traces = np.einsum("akl,blk->ab", relative, relative @ weight)
    # The parameters that have reached the fronts: Ψ's, and those of the factors eliminated.
    inherited = dict.fromkeys(range(space.error_part.start, space.variances), np.empty(0))
    del inherited[by_homogeneity]
    for stage, steps, cov in zip(
        elimination.stages, elimination.steps, selected_inverse.parents, strict=True
    ):
        rows = space.factors[stage.factor]
        earlier = list(inherited)
        current = np.flatnonzero(tau_changes[:, rows, rows].any(axis=(1, 2))).tolist()
        changes = tau_changes[current, rows, rows]
        passed = {a: np.zeros(stage.parent_floats) for a in earlier + current}
        for step in steps:
            batch = step.batch
            node = _LogDeterminant(
                step, elimination.tau[rows, rows], batch.border.block(cov), len(earlier)
            )
            for place, a in enumerate(earlier):
                panel, block = batch.assemble(inherited[a], precision_changes[a])
                slope = node.carry(place, panel, block, passed[a])
                mixed = changes.reshape(len(current), slope.size) @ slope.ravel()
                traces[a, current] -= mixed
                traces[current, a] -= mixed
            traces[np.ix_(earlier, earlier)] += node.among_earlier()
            traces[np.ix_(current, current)] += node.among_current(changes)
        if stage.parent_floats:
            # One parameter at a time, so that its fronts stay in the cache.
            for a, change in zip(current, changes, strict=True):
                for step in steps:
                    moved = step.batch.each_level(change, step.coupling)
                    step.batch.border.extend_add(passed[a], step.coupling, moved, None)
        inherited = passed
    return (traces + traces.T) / 2


class _LogDeterminant:
    """One batch's terms. Earlier parameters move its panel, and current ones its τ."""

    def __init__(self, step: FrontalStep, tau: Array, border_cov: Array, earlier: int) -> None:
        self._step, self._tau, self._border_cov = step, tau, border_cov
        self._coupled_cov = step.batch.border.times(step.coupling, border_cov)
        self._own_terms = np.empty((earlier, *step.root.shape))
        self._border_terms = np.empty((earlier, *step.coupling.shape))

    @cached_property
    def _remainder(self) -> Array:
        return self._step.remainder()

    def carry(self, place: int, panel: Array, block: Array | None, parents: Array) -> Array:
        """Pass a change in the front on, and return the change in the gradient for τ, (q, q)."""
        step, batch = self._step, self._step.batch
        own, border = panel[:, : batch.own], panel[:, batch.own :]
        remaining = product(self._remainder, own)
        self._own_terms[place] = batch.each_level(self._tau, remaining)
        slope = batch.summed_over_levels(remaining, self._remainder)
        if border.size:
            net = border - product(own, step.regression)
            left, right = np.vstack([border, step.regression]), np.vstack([step.regression, net])
            batch.border.extend_add(parents, left, right, block)
            self._border_terms[place] = upper_times(step.root, net, transpose=True)
            slope -= 2 * batch.summed_over_levels(product(self._remainder, net), self._coupled_cov)
        return slope

    def among_earlier(self) -> Array:
        traces = np.empty((len(self._own_terms),) * 2)
        for place, (own, border) in enumerate(
            zip(self._own_terms, self._border_terms, strict=True)
        ):
            times_cov = self._step.batch.border.times(border, self._border_cov)
            traces[place] = _inner(self._own_terms, transposed(own))
            traces[place] += 2 * _inner(self._border_terms, times_cov)
        return traces

    def among_current(self, changes: Array) -> Array:
        step, size = self._step, changes.shape[1]
        information = step.information()
        first = second = _by_pair(information, size)
        if self._coupled_cov.size:
            through_border = product(2 * self._coupled_cov, transposed(step.coupling))
            second = _by_pair(information - through_border, size)
        # Entry ((a, c), (b, d)) sums the products of first's (a, b) and second's (c, d).
        sums = (first @ second.T).reshape((size,) * 4).swapaxes(1, 2).reshape(size**2, size**2)
        flat = changes.reshape(len(changes), size**2)
        return flat @ sums @ flat.T


def _by_pair(matrices: Array, size: int) -> Array:
    """(o, o, J) with a row for each pair of the q coefficients."""
    return (
        matrices.reshape(size, len(matrices) // size, size, -1).swapaxes(1, 2).reshape(size**2, -1)
    )


def _inner(stack: Array, matrices: Array) -> Array:
    return stack.reshape(len(stack), matrices.size) @ matrices.ravel()
