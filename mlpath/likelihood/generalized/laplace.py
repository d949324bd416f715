"""Laplace's approximation and adaptive quadrature at one θ, with their exact gradient."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood.clusters import Clusters
from mlpath.likelihood.generalized.gaussian_approximation import GaussianApproximation
from mlpath.likelihood.generalized.integrals import Integral
from mlpath.likelihood.generalized.mixed_model_equations import (
    ConditionalCovariance,
    NestedEquations,
)
from mlpath.likelihood.generalized.modes import Mode, PenalisedLikelihood, find_mode
from mlpath.likelihood.generalized.quadrature import Quadrature


@dataclass(frozen=True)
class Grid:
    """The nodes per dimension, and the integrals that get them. With none, Laplace's remains."""

    nodes: int = 1
    integrals: tuple[Integral, ...] = ()


class Laplace(GaussianApproximation):
    """Laplace's approximation, plus the adaptive quadrature correction of any `grid`."""

    # It leaves about five correct digits.
    step = 1e-5

    def __init__(self, model: PenalisedLikelihood, grid: Grid, near: Mode | None = None) -> None:
        super().__init__(*find_mode(model, near))
        self.grid = grid
        self._corrections = [quadrature.correction() for quadrature in self.quadratures(grid)]
        self.deviance += sum(correction.deviance for correction in self._corrections)

    def at(self, theta: Array) -> "Laplace":
        return Laplace(PenalisedLikelihood(self.data, theta), self.grid, self.mode)

    def quadratures(self, grid: Grid) -> list[Quadrature]:
        return [
            Quadrature(integral, grid.nodes, self.mode, self.conditional_cov.covariance)
            for integral in grid.integrals
        ]

    @property
    def gradient(self) -> Array:
        return self.slopes[0]

    @cached_property
    def slopes(self) -> tuple[Array, Array]:
        """The deviance's gradient in θ, and in the (K, N) offsets of the linear predictors."""
        conditional_cov = self._corrected_cov()
        # Only the penalised deviance is stationary in the mode; the other terms move with it.
        moving = self.mode.weight_slopes * self.data.quadratic_forms(conditional_cov.covariance)
        for correction in self._corrections:
            moving += correction.eta_slopes
        return self._slopes(conditional_cov, moving)

    def scores(self, clusters: Clusters) -> Array:
        return self._cluster_scores(clusters, self._corrected_cov(), self.slopes[1])

    def _corrected_cov(self) -> ConditionalCovariance:
        if not self._corrections:
            return self.conditional_cov
        assert isinstance(self.factorised, NestedEquations)
        slopes = np.sum([each.covariance_slopes for each in self._corrections], axis=0)
        return self.factorised.conditional_cov_with(slopes)

    def _cell_moments(self) -> tuple[Array, Array]:
        shift, covariance = super()._cell_moments()
        for quadrature in self.quadratures(self.grid):
            mean_change, covariance_change = quadrature.moment_changes()
            shift, covariance = shift + mean_change, covariance + covariance_change
        return shift, covariance
