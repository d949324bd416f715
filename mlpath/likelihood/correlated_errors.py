"""Correlated errors with an outcome that is not normal, as a map to a model with independent ones.

The joint density is that of the normal outcomes, times each other outcome's given the residuals d
of those before it. Its normal deviate z is regressed on them, with slopes β, and its family's
`Copula` turns that into a linear predictor: a multiple of η, a constant and a multiple of β'd. As d
is an outcome less a multiple of its linear predictor, the conditional equation gains that outcome,
and its fixed and random columns. The parameters stay the marginal ones. Given Gaussian outcomes,
this is exact for a probit and for a count. A logit's marginal curve is logistic only nearly, and a
discrete outcome's residual is linear only nearly.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.sparse.csgraph import connected_components

from mlpath.arrays import Array
from mlpath.families import Family
from mlpath.likelihood.rows import RowEquation, RowSystem
from mlpath.optimise.variances import VarianceParameters

# Columns that add less than this share of variance to others are combinations of them.
_COLLINEAR = 1e-11
# Correlations stay this far from a singular matrix, where differences would be all rounding.
_LEAST_EIGENVALUE = 1e-6


def conditioning_sets(families: Sequence[Family], space: VarianceParameters) -> list[Array]:
    """For each equation, the others on whose errors the joint density conditions it.

    Within each set of linked equations, the normal ones come first and jointly, and then the others
    by their copulas' ranks.
    """
    kinds = np.array([family.copula.rank if family.copula else 0 for family in families])
    ranks = kinds * len(kinds) + np.arange(len(kinds))
    sets = connected_components(space.psi(np.ones(space.variances)), directed=False)[1]
    return [
        np.flatnonzero((sets == sets[k]) & (ranks < ranks[k]) & (kind > 0))
        for k, kind in enumerate(kinds)
    ]


def without_discrete_links(system: RowSystem) -> RowSystem:
    """The system in which only Gaussian equations' errors covary."""
    gaussian = [equation.family.normal_errors for equation in system.equations]
    errors = tuple((k, j) for k, j in system.space.errors if gaussian[k] and gaussian[j])
    return replace(system, space=replace(system.space, errors=errors))


class ConditionalModel:
    """The `system` of conditional equations, and the map from the marginal θ to its θ."""

    def __init__(self, marginal: RowSystem) -> None:
        equations, space = marginal.equations, marginal.space
        self._copulas = [equation.family.copula for equation in equations]
        self._given = conditioning_sets([equation.family for equation in equations], space)
        self._outcome_means = [equation.outcome.mean() for equation in equations]
        self._column_means = np.concatenate([equation.fixed.mean(axis=1) for equation in equations])
        self._fixed_owner = _owners([equation.fixed for equation in equations])
        self.space = replace(space, unconstrained=len(self._fixed_owner))

        fixed, self._fixed_loadings = zip(
            *(self._fixed_columns(equations, k) for k in range(len(equations))), strict=True
        )
        random, self._random_loadings = self._random_columns(equations, len(space.sizes))
        factors = range(len(space.sizes))
        self._random_owner = np.concatenate(
            [_owners([e.random[f] for e in equations]) for f in factors]
        )
        self._kernel_owner = np.concatenate([_owners(columns) for columns in random])
        self._kernel_space = replace(
            without_discrete_links(marginal).space,
            sizes=tuple(sum(map(len, columns)) for columns in random),
            blocks=_blocks(self._random_loadings, space),
        )
        conditional = (
            replace(equation, fixed=fixed[k], random=tuple(columns[k] for columns in random))
            for k, equation in enumerate(equations)
        )
        self.system = replace(marginal, equations=tuple(conditional), space=self._kernel_space)

    def __call__(self, theta: Array) -> Array:
        gamma, tau, psi = self._unpack(theta)
        mixing, others = self._regressions(gamma, tau, psi)
        effects = self._effects(mixing)
        gammas = [
            np.concatenate([mixing[..., k, self._fixed_owner] * gamma, others[..., k, :]], axis=-1)
            @ loadings
            for k, loadings in enumerate(self._fixed_loadings)
        ]
        return self._kernel_space.pack(effects @ tau @ effects.mT, psi, np.concatenate(gammas, -1))

    def require_valid(self, theta: Array) -> None:
        psi = self.space.psi(theta)
        np.linalg.cholesky(psi - _LEAST_EIGENVALUE * np.diag(np.diag(psi)))
        if not np.isfinite(self(theta)).all():
            raise np.linalg.LinAlgError("The conditional model is not finite.")

    def random_effects(self, theta: Array) -> Array:
        return self._effects(self._regressions(*self._unpack(theta))[0])

    def _unpack(self, theta: Array) -> tuple[Array, Array, Array]:
        space = self.space
        return theta[..., space.variances :], space.tau(theta), space.psi(theta)

    def _effects(self, mixing: Array) -> Array:
        return mixing[..., self._kernel_owner[:, None], self._random_owner] * self._random_loadings

    def _regressions(self, gamma: Array, tau: Array, psi: Array) -> tuple[Array, Array]:
        """Each η' as (K, K) multiples of the ηs, and (K, K + 1) of the proxies and the constant."""
        count = len(self._copulas)
        intercept, slope, variance, loading = self._residuals(gamma, tau, psi)
        with_errors = loading[..., None] * psi
        cov = with_errors * loading[..., None, :]
        cov[..., range(count), range(count)] = variance
        mixing = np.broadcast_to(np.eye(count), psi.shape).copy()
        others = np.zeros((*psi.shape[:-1], count + 1))
        for k, (given, copula) in enumerate(zip(self._given, self._copulas, strict=True)):
            if copula is None or not len(given):
                continue
            shared = with_errors[..., given, k]
            beta, seen = _regression(cov[..., given[:, None], given], shared)
            latent = _regression(psi[..., given[:, None], given], psi[..., given, k])[1]
            multiple, shift, scale = copula.conditional(seen, latent, self._outcome_means[k])
            weights = beta * scale[..., None]
            mixing[..., k, k] = multiple
            mixing[..., k, given] = -weights * slope[..., given]
            others[..., k, given] = weights
            others[..., k, -1] = shift - np.vecdot(weights, intercept[..., given])
        return mixing, others

    def _residuals(self, gamma: Array, tau: Array, psi: Array) -> Array:
        """(4, ..., K): each equation's `Residual`, which for a Gaussian one is its error."""
        found = np.ones((4, *psi.shape[:-1]))
        found[0], found[2] = 0, np.linalg.diagonal(psi)
        for k in np.unique(np.concatenate(self._given)):
            if copula := self._copulas[k]:
                # The standardised columns are orthonormal, so η's moments need no rows.
                own = gamma * (self._fixed_owner == k)
                centre = own @ self._column_means
                random = np.linalg.diagonal(tau) @ (self._random_owner == k)
                variance = np.vecdot(own, own) - centre**2 + random
                found[..., k] = copula.residual(centre, variance)
        return found

    def _fixed_columns(self, equations: Sequence[RowEquation], k: int) -> tuple[Array, Array]:
        """Equation k's columns, and the loadings on them of every γ, proxy and the constant."""
        given, count = self._given[k], len(self._fixed_owner)
        sources = sorted((k, *given))
        columns, used = [equations[j].fixed for j in sources], np.isin(self._fixed_owner, sources)
        rows = np.flatnonzero(used).tolist()
        if len(given):
            for j in given:
                copula, outcome = self._copulas[j], equations[j].outcome
                columns.append(copula.proxy(outcome) if copula else outcome)
            columns.append(np.ones(len(equations[k].outcome)))
            rows += [*(count + given), count + len(equations)]
        scaling, own = _joined(columns)
        loadings = np.zeros((count + len(equations) + 1, len(scaling)))
        loadings[rows] = own
        return scaling, loadings

    def _random_columns(
        self, equations: Sequence[RowEquation], factors: int
    ) -> tuple[list[list[Array]], Array]:
        """The columns by factor and equation, and the (Q', Q) loadings of the marginal ones."""
        sizes = [len(equation.random[f]) for f in range(factors) for equation in equations]
        places = [np.arange(*ends) for ends in pairwise(np.cumsum([0, *sizes]))]
        columns: list[list[Array]] = [[] for _ in range(factors)]
        loadings = []
        for f in range(factors):
            for k, given in enumerate(self._given):
                sources = sorted((k, *given))
                scaling, own = _joined([equations[j].random[f] for j in sources])
                block = np.zeros((len(scaling), sum(sizes)))
                block[:, np.concatenate([places[f * len(equations) + j] for j in sources])] = own.T
                columns[f].append(scaling)
                loadings.append(block)
        return columns, np.vstack(loadings)


def _regression(cov: Array, shared: Array) -> tuple[Array, Array]:
    """The slopes of a deviate on variables with which it has `shared` covariances, and its R²."""
    slopes = np.linalg.solve(cov, shared[..., None])[..., 0]
    return slopes, np.vecdot(slopes, shared)


def _owners(columns: Sequence[Array]) -> Array:
    """The equation of each column, from each equation's columns."""
    return np.repeat(np.arange(len(columns)), list(map(len, columns)))


def _joined(parts: Sequence[Array]) -> tuple[Array, Array]:
    """Orthonormal columns that span several sets of columns, and those sets' loadings on them."""
    if len(parts) == 1:
        return parts[0], np.eye(len(parts[0]))
    columns = np.vstack(parts)
    values, vectors = np.linalg.eigh(columns @ columns.T / columns.shape[1])
    kept = values > _COLLINEAR * values.max(initial=0)
    roots, vectors = np.sqrt(values[kept]), vectors[:, kept]
    return (vectors / roots).T @ columns, vectors * roots


def _blocks(loadings: Array, space: VarianceParameters) -> tuple[tuple[int, ...], ...]:
    """The sets of conditional random coefficients that the marginal τ lets covary."""
    used = np.abs(loadings)
    covary = used @ space.tau(np.ones(space.variances)) @ used.T > 0
    count, labels = connected_components(covary, directed=False)
    return tuple(tuple(np.flatnonzero(labels == label).tolist()) for label in range(count))
