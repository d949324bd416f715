"""Laplace's approximation and adaptive quadrature at one θ, with their exact gradient."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood.clusters import Clusters
from mlpath.likelihood.generalized.curvature import ConditionalCovariance, NestedEquations
from mlpath.likelihood.generalized.expansion import Expansion
from mlpath.likelihood.generalized.integrals import Integral
from mlpath.likelihood.generalized.modes import Conditional, Mode, find_mode
from mlpath.likelihood.generalized.quadrature import Quadrature


@dataclass(frozen=True)
class Grid:
    """The nodes per dimension, and the integrals that get them. With none, Laplace's remains."""

    nodes: int = 1
    integrals: tuple[Integral, ...] = ()


class Approximation(Expansion):
    """Laplace's approximation, corrected by quadrature on a grid."""

    # It leaves about five correct digits.
    step = 1e-5

    def __init__(self, model: Conditional, grid: Grid, near: Mode | None = None) -> None:
        super().__init__(*find_mode(model, near))
        self.grid = grid
        self._corrections = [quadrature.correction() for quadrature in self.quadratures(grid)]
        self.deviance += sum(correction.deviance for correction in self._corrections)

    def at(self, theta: Array) -> "Approximation":
        return Approximation(Conditional(self.cells, theta), self.grid, self.mode)

    def quadratures(self, grid: Grid) -> list[Quadrature]:
        return [
            Quadrature(integral, grid.nodes, self.mode, self.sensitivity.covariance)
            for integral in grid.integrals
        ]

    @property
    def gradient(self) -> Array:
        return self.slopes[0]

    @cached_property
    def slopes(self) -> tuple[Array, Array]:
        """The deviance's, in θ and in the (K, N) offsets."""
        sensitivity = self._corrected_sensitivity()
        # Only the penalised deviance is stationary in the mode; the other terms move with it.
        moving = self.mode.weight_slopes * self.cells.quadratic_forms(sensitivity.covariance)
        for correction in self._corrections:
            moving += correction.eta_slopes
        return self._slopes(sensitivity, moving)

    def scores(self, clusters: Clusters) -> Array:
        return self._cluster_scores(clusters, self._corrected_sensitivity(), self.slopes[1])

    def _corrected_sensitivity(self) -> ConditionalCovariance:
        if not self._corrections:
            return self.sensitivity
        assert isinstance(self.curvature, NestedEquations)
        slopes = np.sum([each.covariance_slopes for each in self._corrections], axis=0)
        return self.curvature.sensitivity_with(slopes)

    def _cell_moments(self) -> tuple[Array, Array]:
        shift, covariance = super()._cell_moments()
        for quadrature in self.quadratures(self.grid):
            mean_change, covariance_change = quadrature.moment_changes()
            shift, covariance = shift + mean_change, covariance + covariance_change
        return shift, covariance
