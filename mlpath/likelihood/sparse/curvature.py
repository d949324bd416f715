"""The first and second derivatives of log|V|, without forming V⁻¹.

For the second, first derivatives of the fronts are carried forward through the elimination.
A node then adds the second derivative of log|I + τA| - tr(Σ B'T B), where Σ, the
border's posterior covariance, is the slope of all later terms in what the node leaves.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood.batched import product, transposed
from mlpath.likelihood.sparse.elimination import Elimination
from mlpath.likelihood.sparse.steps import FrontalStep
from mlpath.likelihood.sparse.triangles import upper_times
from mlpath.optimise.variances import VarianceParameters


def trace_slopes(elimination: Elimination, space: VarianceParameters, individuals: int) -> Array:
    """tr(V⁻¹ V_a) for each variance parameter a."""
    precision, uncertainty = elimination.precision, elimination.uncertainty
    errors = individuals * precision - precision @ uncertainty.fitted_cov @ precision
    return space.pack(uncertainty.information, errors) * space.multiplicity


def trace_products(elimination: Elimination, theta: Array, individuals: int) -> Array:
    """tr(V⁻¹ V_a V⁻¹ V_b) for each pair of variance parameters."""
    given = elimination.space
    fixed = tuple((k, k) for k in range(given.equations) if (k, k) not in given.errors)
    space = replace(given, errors=given.errors + fixed)
    theta = np.append(theta, np.ones(len(fixed)))
    # V is the sum of θ_b V_b, so each row times θ is a known slope. That gives one row for free.
    spared = space.error_part.start + space.errors.index((0, 0))
    traces = _carried(elimination, space, spared, individuals)
    traces[spared] = traces[:, spared] = 0
    slopes = trace_slopes(elimination, space, individuals)
    traces[spared] = traces[:, spared] = (slopes - traces @ theta) / theta[spared]
    traces[spared, spared] += (slopes[spared] - traces[spared] @ theta) / theta[spared]
    return traces[: given.variances, : given.variances]


def _carried(
    elimination: Elimination, space: VarianceParameters, spared: int, individuals: int
) -> Array:
    """The trace products, but for the row and column of one of Ψ's entries."""
    precision, uncertainty = elimination.precision, elimination.uncertainty
    units = np.eye(space.variances)
    tau_changes, psi_changes = space.tau(units), space.psi_change(units)
    relative = precision @ psi_changes
    precision_changes = -relative @ precision
    weight = individuals * np.eye(space.equations) - 2 * precision @ uncertainty.fitted_cov
    traces = np.einsum("akl,blk->ab", relative, relative @ weight)
    # The parameters that have reached the fronts: Ψ's, and those of the factors eliminated.
    inherited = dict.fromkeys(range(space.error_part.start, space.variances), np.empty(0))
    del inherited[spared]
    for stage, steps, cov in zip(
        elimination.stages, elimination.steps, uncertainty.parents, strict=True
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
                    step.batch.border.pass_on(passed[a], step.coupling, moved, None)
        inherited = passed
    return (traces + traces.T) / 2


class _LogDeterminant:
    """One batch's terms. Earlier parameters move its panel, and current ones its τ."""

    def __init__(self, step: FrontalStep, tau: Array, border_cov: Array, earlier: int) -> None:
        self._step, self._tau, self._border_cov = step, tau, border_cov
        self._spread = step.batch.border.times(step.coupling, border_cov)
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
            batch.border.pass_on(parents, left, right, block)
            self._border_terms[place] = upper_times(step.root, net, transpose=True)
            slope -= 2 * batch.summed_over_levels(product(self._remainder, net), self._spread)
        return slope

    def among_earlier(self) -> Array:
        traces = np.empty((len(self._own_terms),) * 2)
        for place, (own, border) in enumerate(
            zip(self._own_terms, self._border_terms, strict=True)
        ):
            spread = self._step.batch.border.times(border, self._border_cov)
            traces[place] = _inner(self._own_terms, transposed(own))
            traces[place] += 2 * _inner(self._border_terms, spread)
        return traces

    def among_current(self, changes: Array) -> Array:
        step, size = self._step, changes.shape[1]
        information = step.information()
        first = second = _by_pair(information, size)
        if self._spread.size:
            through_border = product(2 * self._spread, transposed(step.coupling))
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
