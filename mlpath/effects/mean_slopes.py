"""The paths of latent group means: regressions of later intercepts on them, computed from τ."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from mlpath.arrays import Array
from mlpath.effects.mean_system import MeanSystem, Regression
from mlpath.effects.slopes import group_level
from mlpath.effects.structure import Derived
from mlpath.errors import DataError
from mlpath.fitting.draws import Parameters

# Both are in standard errors of a variance between groups: the ridge for a covariate's latent
# mean, and the least variance of a mean whose path is wanted.
_RIDGE, _LEAST_VARIANCE = 3.0, 0.5
_STEP = 1e-6


def mean_slopes(system: MeanSystem) -> Derived:
    """The slopes of all the system's regressions, one after another."""
    slopes, layout, factor = _MeanSlopes(system), system.design.layout, system.factor
    used = max(
        len(layout.params_at(factor, each.equation, ())) + len(each.predictors)
        for each in system.regressions
    )
    freedom = len(system.design.levels[factor].sizes) - used
    flat = [system.names[j] for j in slopes.flat]
    affected = {
        system.names[each.equation]
        for each in system.regressions
        if slopes.flat.intersection(each.predictors)
    }
    return Derived(slopes.places, system.rows, slopes, freedom, flat, affected)


class _MeanSlopes:
    """The means' residuals solve δ = Bδ + CU + e, where only initial values have an e.

    The means that are `flat` have next to no variance, and their slopes are set to zero.
    """

    def __init__(self, system: MeanSystem) -> None:
        self.system, design = system, system.design
        self._index = {k: place for place, k in enumerate(system.variables)}
        self._paths = self._earlier_means()
        self.places = sorted({place for _, _, place, _ in self._paths})
        self._levels = np.array([system.level(r) for r in system.random])
        self._moderators = np.array([self._average(r.between) for r in system.random])
        own = np.array([[r.equation == k for r in system.random] for k in system.variables])
        self._residuals = own * self._levels * self._moderators
        self._errors = [
            k
            for k in system.initial
            if design.coarsest(design.layout.constant_within[system.names[k]]) == system.factor
        ]
        self._centre = Parameters.of([system.structure.fit.estimates]).part(
            self.places, system.rows
        )
        cov = self._covariances(self._centre)[2][0]
        self._ridge = self._ridge_for(cov, sorted(system.predictors - system.moved))
        self.flat: set[int] = set()
        for each in system.regressions:
            self._find_flat(cov + self._ridge, each.predictors)

    def __call__(self, drawn: Parameters) -> Array:
        if not drawn.normal:
            return self._slopes(drawn)
        # A slope's estimate is nearer to normal than a variance's. Normal draws of τ would come
        # close to zero too often, and the intervals would be too wide.
        fitted = self._slopes(self._centre)
        return fitted + (self._slopes(self._centre.towards(drawn, _STEP)) - fitted) / _STEP

    def _slopes(self, drawn: Parameters) -> Array:
        (paths, loadings, cov), slopes = self._covariances(drawn), []
        initial = self._places_of(self.system.initial)
        for each in self.system.regressions:
            kept = [j not in self.flat for j in each.predictors]
            predictors = list(compress(self._places_of(each.predictors), kept))
            cross = loadings[:, predictors] @ (drawn.tau @ self._intercept(each))[..., None]
            if not each.moderators:
                # The initial values' paths are part of the intercept.
                own = paths[:, self._index[each.equation], initial, None]
                cross += cov[:, predictors][..., initial] @ own
            among = (cov + self._ridge)[:, predictors][..., predictors]
            slopes.append(np.zeros((len(drawn), len(kept))))
            slopes[-1][:, kept] = np.linalg.solve(among, cross)[..., 0]
        return np.hstack(slopes)

    def _covariances(self, drawn: Parameters) -> tuple[Array, Array, Array]:
        """B, the means' loadings on U, and their covariance."""
        size, errors = len(self._index), self._places_of(self._errors)
        paths = np.zeros((len(drawn), size, size))
        for k, j, place, weight in self._paths:
            paths[:, self._index[k], self._index[j]] += (
                weight * drawn.gamma[:, self.places.index(place)]
            )
        total = np.linalg.inv(np.eye(size) - paths)
        own = self._residuals @ drawn.tau @ self._residuals.T
        own[:, errors, errors] += drawn.psi[:, self._errors, self._errors]
        return paths, total @ self._residuals, total @ own @ total.mT

    def _earlier_means(self) -> list[tuple[int, int, int, float]]:
        """B's entries: an equation, an earlier one, the γ between them and its multiplier."""
        system, layout, entries = self.system, self.system.design.layout, []
        initial = {(system.names[j],): j for j in system.initial}
        for k in system.variables:
            for place in layout.params_of(k):
                r = layout.params[place]
                if k in system.predictors and (source := system.source(r)):
                    entries.append((k, source[0], place, source[1] * self._average(r.between)))
                elif r.pieces in initial:
                    entries.append((k, initial[r.pieces], place, 1.0))
        return entries

    def _intercept(self, regression: Regression) -> Array:
        """The weights on U of one part of an intercept. Random paths join the unmoderated part."""
        random = self.system.random
        own = [
            r.equation == regression.equation
            and regression.moderators == (() if r.within else r.between)
            for r in random
        ]
        return self._levels * own * np.where([bool(r.within) for r in random], self._moderators, 1)

    def _average(self, pieces: Sequence[str]) -> float:
        return float(np.mean(group_level(self.system.design, pieces, {})))

    def _places_of(self, equations: Sequence[int]) -> list[int]:
        return [self._index[k] for k in equations]

    def _noise(self, equations: Sequence[int]) -> Array:
        """The standard errors of some variances between groups, were those zero."""
        sizes = self.system.design.levels[self.system.factor].sizes
        errors = np.diag(self._centre.psi[0])[list(equations)]
        return np.where(errors > 0, errors, 1) / sizes.mean() * np.sqrt(2 / len(sizes))

    def _ridge_for(self, cov: Array, covariates: Sequence[int]) -> Array:
        """Adjusting for a covariate whose groups hardly differ would divide by noise.

        The ridge is about the standard error of its variance there, and fades as that grows.
        """
        ridge, noise = np.zeros(cov.shape), np.diag(self._noise(covariates))
        block = np.ix_(self._places_of(covariates), self._places_of(covariates))
        ridge[block] = _RIDGE * noise @ np.linalg.solve(cov[block] + noise, noise)
        return ridge

    def _find_flat(self, cov: Array, equations: Sequence[int]) -> None:
        """A slope on a variance that is lost in its own noise would be noise too."""
        system, earlier = self.system, list[int]()
        for k, noise in zip(equations, self._noise(equations), strict=True):
            own = self._index[k]
            slopes = np.linalg.lstsq(cov[np.ix_(earlier, earlier)], cov[earlier, own])[0]
            if (
                k in system.moved
                and cov[own, own] - slopes @ cov[earlier, own] < _LEAST_VARIANCE * noise
            ):
                self.flat.add(k)
            earlier += [] if k in self.flat else [own]
        if causes := self.flat & system.causes:
            raise DataError(
                f"'{system.names[min(causes)]}' has next to no variance of its own between the "
                f"groups of '{system.factor}', so its effects between them are not identified. "
                "Without `level`, effects() gives those within groups."
            )
