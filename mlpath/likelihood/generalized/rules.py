"""The choice of an integration rule, by checking each against the next finer one."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood.generalized.corrected import CorrectedPropagation, SingleFactor
from mlpath.likelihood.generalized.gaussian_approximation import GaussianApproximation
from mlpath.likelihood.generalized.hessians import working_information
from mlpath.likelihood.generalized.integrals import (
    LAPLACE,
    PROPAGATION,
    affordable,
    find_integrals,
    finer,
    node_choices,
)
from mlpath.likelihood.generalized.laplace import Grid, Laplace
from mlpath.likelihood.generalized.modes import PenalisedLikelihood
from mlpath.likelihood.generalized.propagation import ExpectationPropagation
from mlpath.likelihood.generalized.sorted_rows import SortedRows
from mlpath.likelihood.rows import RowSystem
from mlpath.optimise.local_cholesky import LocalCholesky

# Nodes are enough when more of them move the groups' deviances by less than this in all. Beyond
# a thousand groups it grows with their root, which holds the error in standard errors steady.
_ACCURACY = 1e-3
_GROUPS_AT_FULL_ACCURACY = 1_000
# With crossed factors other errors remain, so that more accurate grids would gain nothing.
_CROSSED_ACCURACY = 2e-2
# Expectation propagation's error in a factor grows with the sum of its groups' squared posterior
# variances. Below the first sum it is about 0.1 in deviance at most, and below the second about
# 0.3 standard errors, which is not worth a dear grid.
_WELL_KNOWN = 0.5
_POORLY_KNOWN = 1_000
# Expectation propagation needs no correction that would move the estimates by less than this many
# standard errors and the deviance by less than this much.
_NEGLIGIBLE = (0.05, 0.5)
# An optimum that a finer rule would move by more than this is not confirmed; by more than the
# second where even the smallest grid is dear.
_TOLERABLE = (0.25, 1.0)
_TOLERABLE_IF_DEAR = (0.5, np.inf)


class IntegrationRules:
    """A system's rules, each known by its nodes per dimension.

    One factor or nested ones get adaptive quadrature. Crossed ones get expectation propagation,
    corrected by quadrature over each factor. `LAPLACE` and `PROPAGATION` use no grid.

    Attributes
    ----------
    choices
        The rules to choose from, coarsest first.
    """

    def __init__(self, system: RowSystem, nodes: int | None) -> None:
        self.data = data = SortedRows(system)
        split = not data.nested and nodes not in (LAPLACE, PROPAGATION)
        parts = [SingleFactor(system, data, factor) for factor in data.factors] if split else []
        self._parts = [part for part in parts if find_integrals(part.data)]
        sets = [part.data for part in self._parts] or [data]
        self._integrals = {each: find_integrals(each) for each in sets}
        sizes = [len(each.coefficients) for found in self._integrals.values() for each in found]
        self._dimensions = max(sizes, default=0)
        self.choices = node_choices(data, self._dimensions, nodes)
        self._scale = np.sqrt(max(data.level_counts) / _GROUPS_AT_FULL_ACCURACY).clip(1)

    def apply(self, nodes: int, point: GaussianApproximation) -> GaussianApproximation:
        """A rule at the θ where another stands."""
        model = point.mode.model
        if nodes == LAPLACE:
            return Laplace(model, Grid(), point.mode)
        if nodes != PROPAGATION and self.data.nested:
            return Laplace(model, self._grid(nodes, model), point.mode)
        whole = point.whole if isinstance(point, CorrectedPropagation) else point
        whole = (
            whole if isinstance(whole, ExpectationPropagation) else ExpectationPropagation(model)
        )
        if nodes == PROPAGATION:
            return whole
        parts = [
            part for part in self._parts if whole.squared_covariances(part.factor) > _WELL_KNOWN
        ]
        grids = {part: self._grid(nodes, part.given(point)) for part in parts}
        return CorrectedPropagation(whole, grids) if grids else whole

    def enough(self, point: GaussianApproximation, least: int) -> int:
        """The first choice from `least` on that the next one confirms, or else the last."""
        if least == LAPLACE and self.choices[0] == PROPAGATION:
            return PROPAGATION
        choices = [nodes for nodes in self.choices if nodes >= least]
        grids = [nodes for nodes in choices if nodes != PROPAGATION]
        if len(choices) == 1:
            return choices[0]
        modes = self._modes(point)
        steps = pairwise((nodes, self._deviances(modes, nodes)) for nodes in grids)
        nodes = next((n for (n, a), (_, b) in steps if self._same(a, b)), grids[-1])
        if choices[0] == PROPAGATION and self._close(point, self.apply(nodes, point), _NEGLIGIBLE):
            return PROPAGATION
        return nodes

    def needed(self, nodes: int, point: GaussianApproximation) -> int | None:
        """The rule itself if a finer one confirms its optimum, or else that one, if affordable."""
        if not point.resolved:
            return None
        more, dear = finer(nodes), self.choices == (PROPAGATION,)
        within_reach = affordable(self.data, self._dimensions, more)
        if nodes != PROPAGATION:
            modes = self._modes(point)
            if self._same(self._deviances(modes, nodes), self._deviances(modes, more), slack=10):
                return nodes
        elif dear:
            squared_covariances = sum(map(point.squared_covariances, self.data.factors))
            if squared_covariances < _POORLY_KNOWN or not within_reach:
                return nodes
        if self._close(point, self.apply(more, point), _TOLERABLE_IF_DEAR if dear else _TOLERABLE):
            return nodes
        return more if within_reach else None

    def _grid(self, nodes: int, model: PenalisedLikelihood) -> Grid:
        data = model.data
        tau = data.space.tau(model.theta)[np.ix_(data.order, data.order)]
        return Grid(nodes, tuple(integral.pivoted(tau) for integral in self._integrals[data]))

    def _modes(self, point: GaussianApproximation) -> list[Laplace]:
        """Laplace's approximation for each set of cells that has a grid."""
        if isinstance(point, Laplace):
            return [point]
        return [Laplace(part.given(point), Grid()) for part in self._parts]

    def _deviances(self, modes: list[Laplace], nodes: int) -> Array:
        grids = (each.quadratures(self._grid(nodes, each.mode.model)) for each in modes)
        return np.concatenate([quadrature.deviances() for grid in grids for quadrature in grid])

    def _same(self, coarse: Array, fine: Array, slack: float = 1) -> bool:
        accuracy = _ACCURACY if self.data.nested else _CROSSED_ACCURACY
        return bool(np.abs(fine - coarse).sum() < slack * accuracy * self._scale)

    def _close(
        self,
        coarse: GaussianApproximation,
        fine: GaussianApproximation,
        limits: tuple[float, float],
    ) -> bool:
        """Whether the finer rule's optimum, in standard errors, and its deviance are close."""
        own = working_information(coarse)
        at_optimum = replace(own, gradient=fine.gradient - own.gradient)
        # A step of one standard error gains one unit of deviance.
        gain = LocalCholesky(self.data.space, coarse.theta, at_optimum).gap
        change = abs(fine.deviance - coarse.deviance) / self._scale
        return bool(gain < limits[0] ** 2 and change < limits[1])
