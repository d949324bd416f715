"""Expectation propagation (Minka 2001; for mixed models, Hall and others 2020).

Laplace fits each row's quadratic at the mode alone. Here the quadratic, called a site, is chosen
so that putting the row's true probability in its place leaves the posterior mean and variance of
its linear predictor unchanged. That takes one integral of one dimension for each row, however
many factors and coefficients there are. The deviance is stationary in the sites, so its gradient
is that of the linear mixed model which they define.
"""

from functools import cached_property

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood.clusters import Clusters
from mlpath.likelihood.generalized.gaussian_approximation import GaussianApproximation
from mlpath.likelihood.generalized.modes import Mode, PenalisedLikelihood, find_mode
from mlpath.likelihood.generalized.quadrature import hermite_grid

# A row gets more nodes as the posterior variance of its linear predictor passes these bounds.
_VARIANCE_BOUNDS = (0.03, 0.15, 0.5, 1.2, 3.0, 8.0)
_ROW_NODES = (5, 7, 11, 17, 31, 61, 121)
# Beyond this variance the largest rule misses the bend in a row's probability. A few rows with
# outlying predictors may lie there.
_LARGEST_VARIANCE = 100.0
_STRAY_SHARE = 0.02
# Added to each variance, so that the sites are defined at a singular τ too.
_RIDGE = 1e-6
_TOLERANCE = 3e-8
# Once the sites change by less than this, rows keep their nodes, so that the search is smooth.
_SETTLED = 3e-3
_MOST_SWEEPS = 60
_MEMORY = 5
_BLOCK_FLOATS = 16_000
# The rows' integrals are not exact, so the gradient is not quite the deviance's slope.
_NOISE = 1e-4


class ExpectationPropagation(GaussianApproximation):
    """The sites' fixed point at one θ, by parallel updates with Anderson's acceleration."""

    step = 1e-3

    def __init__(
        self, model: PenalisedLikelihood, near: "ExpectationPropagation | None" = None
    ) -> None:
        mode = near.mode if near else find_mode(model, None)[0]
        self._rules: Array | None = near._rules if near else None
        # A site is the slope of its quadratic at η = 0, and its weight.
        sites = np.array([mode.scores + mode.weights * mode.eta, mode.weights])
        scales = (1 + mode.weights) ** np.array([0.5, 1])[:, None, None]
        accelerator, centre, change = _Anderson(), mode.eta, 0.0
        for _ in range(_MOST_SWEEPS):
            self._solve(model, mode, sites)
            mode = self.mode
            if self._rules is None or change > _SETTLED:
                self._rules = np.searchsorted(_VARIANCE_BOUNDS, self._variances)
            log_ratio, update = self._match_moments(self._rules)
            update[0] += update[1] * (mode.eta - centre)
            change = np.abs(update / scales).max()
            if change < _TOLERANCE:
                break
            update = accelerator.step(update / scales) * scales
            # Log-concave probabilities have no negative weights.
            update[1] = np.maximum(update[1], -0.9 * sites[1])
            update[0] += update[1] * centre
            sites = sites + update
        self.deviance -= 2 * log_ratio
        self.noise += _NOISE
        wide = self._variances[list(self.data.families)] > _LARGEST_VARIANCE
        self.resolved = bool(change < _SETTLED and wide.mean(axis=1).max() < _STRAY_SHARE)

    def at(self, theta: Array) -> "ExpectationPropagation":
        return ExpectationPropagation(PenalisedLikelihood(self.data, theta), self)

    @property
    def gradient(self) -> Array:
        return self.slopes[0]

    @cached_property
    def slopes(self) -> tuple[Array, Array]:
        """The deviance's gradient in θ, and in the (K, N) offsets of the linear predictors."""
        return self._slopes(self.conditional_cov, np.zeros(self.mode.eta.shape))

    def scores(self, clusters: Clusters) -> Array:
        return self._cluster_scores(clusters, self.conditional_cov, self.slopes[1])

    def _solve(self, model: PenalisedLikelihood, last: Mode, sites: Array) -> None:
        """Fit the sites' linear mixed model, which takes one Newton step from anywhere."""
        start = Mode(model, last.effects, last.dual, sites)
        factorised = model.factorise(start.weights)
        step, scores = model.newton_step(start, start.scores, factorised)
        mode = Mode(model, start.effects + step, model.data.random_sums(scores), sites)
        super().__init__(mode, factorised)
        self.conditional_cov = factorised.conditional_cov()
        self._variances = self.data.quadratic_forms(self.conditional_cov.covariance) + _RIDGE

    def _match_moments(self, rules: Array) -> tuple[float, Array]:
        """Match each tilted distribution's mean and variance, by Gauss–Hermite quadrature.

        Returns the sum of log E(probability / site), and the changes in the rows' scores and
        weights.
        """
        mode, total = self.mode, 0.0
        update = np.zeros((2, *mode.eta.shape))
        for k, family in self.data.families.items():
            for rule in np.flatnonzero(np.bincount(rules[k])):
                points, log_weights = hermite_grid(_ROW_NODES[rule], 1)
                powers = points ** np.arange(3)[:, None]
                alike = np.flatnonzero(rules[k] == rule)
                for rows in np.array_split(alike, alike.size * points.size // _BLOCK_FLOATS + 1):
                    variance = self._variances[k, rows]
                    sd, at_mode = np.sqrt(variance), mode.log_kernels[k, rows]
                    site = [
                        at_mode,
                        mode.scores[k, rows] * sd,
                        -mode.weights[k, rows] * variance / 2,
                    ]
                    eta = mode.eta[k, rows] + points.T * sd
                    logs = family.log_kernel(self.data.outcomes[k, rows], eta)
                    logs -= powers.T @ site
                    logs += log_weights[:, None]
                    peaks = logs.max(axis=0)
                    mass, first, second = powers @ np.exp(logs - peaks)
                    mean = first / mass
                    # From a poor start all the mass can fall on one node.
                    tilted = np.maximum(second / mass - mean**2, 0.1)
                    update[:, k, rows] = mean / (tilted * sd), (1 / tilted - 1) / variance
                    total += float((np.log(mass) + peaks).sum())
        return total, update


class _Anderson:
    """Anderson's acceleration of a fixed-point iteration, restarted whenever it loses ground."""

    def __init__(self) -> None:
        self._last: tuple[Array, Array] | None = None
        self._changes: list[Array] = []
        self._moves: list[Array] = []
        self._damping = 1.0

    def step(self, update: Array) -> Array:
        """The step to take, given the one that the plain iteration asks for."""
        residual = update.ravel()
        if self._last is not None:
            before, taken = self._last
            if residual @ residual > 2 * before @ before:
                self._changes, self._moves, self._damping = [], [], 0.5
            else:
                self._changes = [*self._changes[1 - _MEMORY :], residual - before]
                self._moves = [*self._moves[1 - _MEMORY :], taken]
        step = self._damping * residual
        if self._changes:
            changes = np.array(self._changes)
            shares = np.linalg.lstsq(changes @ changes.T, changes @ residual)[0]
            step -= shares @ self._moves + self._damping * (shares @ changes)
        self._last = residual, step
        return step.reshape(update.shape)
