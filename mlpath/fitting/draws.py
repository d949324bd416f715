"""Monte Carlo draws from the estimates' sampling distribution, for asymmetric intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special
from scipy.stats import qmc

from mlpath.arrays import Array
from mlpath.fitting.estimates import Estimates, ParameterCovariance
from mlpath.optimise.variances import matrix_root

Seed = int | np.random.Generator | None
_MATRICES = ("gamma", "tau", "psi")
# For each tail, the outermost quantile and the one that sets the slope beyond it.
_TAILS = ((0, 12), (-1, -13))


@dataclass(frozen=True)
class Parameters:
    """S values of some of γ, of some rows of τ and of Ψ, as (S, n), (S, m, m) and (S, K, K).

    `normal` marks draws from the normal approximation, as against refits.
    """

    gamma: Array
    tau: Array
    psi: Array
    normal: bool = False

    def __len__(self) -> int:
        return len(self.gamma)

    def __getitem__(self, rows: slice) -> "Parameters":
        return Parameters(self.gamma[rows], self.tau[rows], self.psi[rows], self.normal)

    @classmethod
    def of(cls, estimates: Sequence[Estimates]) -> "Parameters":
        gamma, tau, psi = (np.array([getattr(e, f) for e in estimates]) for f in _MATRICES)
        return cls(gamma, tau, psi)

    def towards(self, other: "Parameters", share: float) -> "Parameters":
        """One set of parameters, moved a share of the way to each of some others."""
        pairs = ((getattr(self, name), getattr(other, name)) for name in _MATRICES)
        gamma, tau, psi = (own + share * (theirs - own) for own, theirs in pairs)
        return Parameters(gamma, tau, psi)

    def part(self, places: Sequence[int] | Array, rows: Sequence[int] | Array) -> "Parameters":
        return replace(self, gamma=self.gamma[:, places], tau=self.tau[:, rows][:, :, rows])


class Sampler:
    """The joint normal approximation for some of γ, some rows of τ, and Ψ."""

    def __init__(
        self,
        estimates: Estimates,
        covariance: ParameterCovariance,
        places: Sequence[int],
        rows: Sequence[int],
    ) -> None:
        self.centre = Parameters.of([estimates]).part(places, rows)
        self._size, self._equations, table = len(rows), len(estimates.psi), covariance.table
        # Each entry's row of the table, or -1 above a diagonal and where the model has a zero.
        matrices = table.tau_places[rows][:, rows], table.psi_places
        entries = np.concatenate([places, *(np.tril(m + 1).ravel() - 1 for m in matrices)])
        entries = entries.astype(int)
        free = (entries >= 0) & (np.diag(covariance.joint)[entries] > 0)
        cov = covariance.joint[np.ix_(entries[free], entries[free])]
        # The symmetric root is unique, so fits that differ by rounding get the same intervals.
        self._root = np.zeros((len(cov), len(entries)))
        self._root[:, free] = symmetric_roots(cov[None])[0].T

    @property
    def dimensions(self) -> int:
        return len(self._root)

    def at(self, noise: Array) -> Parameters:
        """The parameters that (S, dimensions) standard normal deviates stand for."""
        size, order, centre = self._size, self._equations, self.centre
        cuts = np.cumsum([centre.gamma.size, size**2])
        gamma, tau, psi = np.split(noise @ self._root, cuts, axis=1)

        def symmetric(lower: Array, count: int) -> Array:
            lower = lower.reshape(len(noise), count, count)
            return lower + np.tril(lower, -1).mT

        return Parameters(
            centre.gamma + gamma,
            centre.tau + symmetric(tau, size),
            centre.psi + symmetric(psi, order),
            normal=True,
        )


def even_uniforms(count: int, dimensions: int, seed: Seed) -> Array:
    """Quasi-Monte Carlo draws: scrambled Sobol' points in the unit cube."""
    points = qmc.Sobol(dimensions, seed=np.random.default_rng(seed)).random(count)
    return np.clip(points, 1e-10, 1 - 1e-10)


def even_normals(count: int, dimensions: int, seed: Seed) -> Array:
    return special.ndtri(even_uniforms(count, dimensions, seed))


def symmetric_roots(cov: Array) -> Array:
    """Symmetric square roots of (S, m, m) covariances, which vary smoothly between draws."""
    scale = np.sqrt(np.maximum(np.einsum("sii->si", cov), 1e-300))
    correlation = np.clip(cov / scale[..., None] / scale[:, None], -1, 1)
    values, vectors = np.linalg.eigh(correlation)
    return scale[..., None] * (vectors * np.sqrt(np.maximum(values, 0))[:, None]) @ vectors.mT


def percentile_interval(draws: Array, freedom: Array, alpha: float) -> tuple[Array, Array, Array]:
    """Limits and p-values from (S, n) normal draws, widened as t widens on `freedom` df.

    Both are read from each effect's quantiles against normal scores, so they always agree. Past
    the last well-estimated quantile that curve goes on in a straight line.
    """
    reach = -special.ndtri(8 / len(draws))
    scores = np.linspace(-reach, reach, 61)
    quantiles = np.quantile(draws, special.ndtr(scores), axis=0, method="hazen")
    tails = [quantiles[end] + 60 * (quantiles[end] - quantiles[inner]) for end, inner in _TAILS]
    curves = np.vstack([tails[0], quantiles, tails[1]]).T
    far = scores[-1] + 60 * (scores[-1] - scores[_TAILS[1][1]])
    scores = np.concatenate([[-far], scores, [far]])
    lower, upper, at_zero = np.array(
        [
            [*np.interp([limit, -limit], scores, curve), np.interp(0, curve, scores)]
            for limit, curve in zip(special.stdtrit(freedom, alpha / 2), curves, strict=True)
        ]
    ).T
    return lower, upper, 2 * special.stdtr(freedom, -np.abs(at_zero))


def variance_interval(
    variance: Array, error: Array, freedom: Array, alpha: float
) -> tuple[Array, Array]:
    """A chi-square interval for a variance, which is asymmetric and never goes below zero.

    As in the analysis of variance, the estimate is taken for a mean square on `freedom` degrees of
    freedom less a constant. The constant is the one that gives it the standard error `error`.
    """
    error = np.where(error > 0, error, np.nan)
    freedom = np.maximum(freedom, 2 * (variance / error) ** 2)
    total = error * np.sqrt(freedom / 2)
    lower, upper = (
        np.maximum(variance + total * (freedom / special.chdtri(freedom, tail) - 1), 0)
        for tail in (alpha / 2, 1 - alpha / 2)
    )
    return lower, upper


def correlation_interval(values: Array, root: Array, alpha: float) -> Array:
    """Monte Carlo limits of a correlation.

    `values` are its two variances and its covariance, and (3, r) `root` a root of their covariance.
    """
    scale = np.maximum(np.linalg.norm(root, axis=1, keepdims=True), 1e-300)
    square = matrix_root((root / scale) @ (root / scale).T) * scale
    first, second, both = values[:, None] + square @ even_normals(4096, 3, 0).T
    # Where a draw leaves the space, the nearest valid correlation is ±1.
    bound = np.sqrt(np.maximum(first, 0) * np.maximum(second, 0))
    drawn = both / np.maximum(np.maximum(bound, np.abs(both)), 1e-300)
    return np.quantile(drawn, [alpha / 2, 1 - alpha / 2])
