"""Quadrature for crossed factors, as a correction to expectation propagation.

Expectation propagation errs only through rows that share a group, and most where the group is
small and its variance large. Given the other factors' effects, one factor's groups are
independent, so adaptive quadrature measures that error group by group. Each factor's error, with
the other effects held at their joint mode, is taken off the deviance. With one factor this is
adaptive quadrature exactly.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood.clusters import Clusters
from mlpath.likelihood.generalized.gaussian_approximation import GaussianApproximation
from mlpath.likelihood.generalized.laplace import Grid, Laplace
from mlpath.likelihood.generalized.modes import PenalisedLikelihood
from mlpath.likelihood.generalized.propagation import ExpectationPropagation
from mlpath.likelihood.generalized.sorted_rows import GroupingFactor, SortedRows
from mlpath.likelihood.rows import RowSystem
from mlpath.optimise.objective import Posterior


class SingleFactor:
    """The system with one factor's random effects alone.

    Attributes
    ----------
    parameters
        Where its θ lies in the whole system's.
    rows : (N,)
        Where its rows lie among the whole system's cells.
    """

    def __init__(self, system: RowSystem, whole: SortedRows, factor: GroupingFactor) -> None:
        space, kept = whole.space, factor.position
        own = range(sum(space.sizes))[space.factors[kept]]
        blocks = tuple(tuple(row - own.start for row in b) for b in space.blocks if b[0] in own)
        alone = replace(
            system,
            equations=tuple(replace(e, random=(e.random[kept],)) for e in system.equations),
            codes=(system.codes[kept],),
            counts=(system.counts[kept],),
            space=replace(system.space, sizes=(factor.size,), blocks=blocks),
        )
        self.factor, self.data = factor, SortedRows(alone)
        self.rows = np.argsort(whole.sorting)[self.data.sorting]
        shared = np.arange(space.tau_part.stop, space.variances + space.unconstrained)
        self.parameters = np.append(np.flatnonzero(np.isin(space.tau_entries[0], own)), shared)

    def others(self, vector: Array) -> Array:
        """A vector laid out like u, with this factor's share set to zero."""
        vector = vector.copy()
        vector[self.factor.part] = 0
        return vector

    def given(self, joint: GaussianApproximation) -> PenalisedLikelihood:
        """Its model, with the other factors' effects at their mode."""
        offset = joint.data.random_part(self.others(joint.mode.effects))
        return PenalisedLikelihood(self.data, joint.theta[self.parameters], offset[:, self.rows])


class CorrectedPropagation(GaussianApproximation):
    """Expectation propagation, plus each part's quadrature less its expectation propagation."""

    step = ExpectationPropagation.step

    def __init__(
        self,
        whole: ExpectationPropagation,
        grids: dict[SingleFactor, Grid],
        near: "CorrectedPropagation | None" = None,
    ) -> None:
        super().__init__(whole.mode, whole.factorised)
        self.whole, self._grids, self.conditional_cov = whole, grids, whole.conditional_cov
        self.deviance, self.noise, self.resolved = whole.deviance, whole.noise, whole.resolved
        joint = Laplace(whole.mode.model, Grid(), near._joint.mode if near else None)
        self._joint: Laplace = joint
        self._pairs: dict[SingleFactor, tuple[Laplace, ExpectationPropagation]] = {}
        for part, grid in grids.items():
            model, last = part.given(joint), near._pairs[part] if near else None
            exact = Laplace(model, grid, last[0].mode if last else None)
            rough = ExpectationPropagation(model, last[1] if last else None)
            self._pairs[part] = exact, rough
            self.deviance += exact.deviance - rough.deviance

    def at(self, theta: Array) -> "CorrectedPropagation":
        return CorrectedPropagation(self.whole.at(theta), self._grids, self)

    @cached_property
    def gradient(self) -> Array:
        gradient = self.whole.gradient + self._joint.through_mode(self._pull())
        for part, (exact, rough) in self._pairs.items():
            gradient[part.parameters] += exact.gradient - rough.gradient
        return gradient

    def scores(self, clusters: Clusters) -> Array:
        scores = self.whole.scores(clusters)
        for part, (exact, rough) in self._pairs.items():
            scores[:, part.parameters] += exact.scores(clusters) - rough.scores(clusters)
        return scores + self._joint.scores_through_mode(self._pull(), clusters)

    def _pull(self) -> Array:
        """The corrections' slopes in the joint mode, at which they hold the other effects."""
        data = self.data
        pull, offset_slopes = np.zeros(data.effect_count), np.empty(data.outcomes.shape)
        for part, (exact, rough) in self._pairs.items():
            offset_slopes[:, part.rows] = exact.slopes[1] - rough.slopes[1]
            pull += part.others(data.random_sums(offset_slopes))
        return pull

    def posteriors(self) -> tuple[Posterior, ...]:
        posteriors = list(self.whole.posteriors())
        for part, pair in self._pairs.items():
            (exact,), (rough,) = (each.posteriors() for each in pair)
            own = posteriors[part.factor.position]
            posteriors[part.factor.position] = Posterior(
                own.mean + exact.mean - rough.mean, own.cov + exact.cov - rough.cov
            )
        return tuple(posteriors)
