"""The likelihood of systems that share no parameter, which is the sum of theirs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood.rows import RowSystem
from mlpath.likelihood.scaling import Scaling, block_diagonal
from mlpath.optimise.newton import Approximate, Verdict, minimise
from mlpath.optimise.objective import (
    Dependence,
    Derivatives,
    Leverage,
    Likelihood,
    Posterior,
    ProfiledInformation,
)
from mlpath.optimise.variances import VarianceParameters


@dataclass(frozen=True)
class IndependentSystems:
    """Consecutive runs of a model's equations, each run on its own rows.

    All have the same factors. Only the first may have equations that are not Gaussian.
    """

    parts: tuple[RowSystem, ...]
    space: VarianceParameters

    @cached_property
    def tau_rows(self) -> list[Array]:
        """Each part's rows of the whole τ."""
        sizes = np.array([part.space.sizes for part in self.parts])
        owners = np.repeat(np.tile(range(len(sizes)), sizes.shape[1]), sizes.T.ravel())
        return [np.flatnonzero(owners == part) for part in range(len(sizes))]

    @cached_property
    def variance_places(self) -> list[Array]:
        """Each part's variance parameters, by their places in the whole θ."""
        space, places, first = self.space, [], 0
        numbers = np.arange(space.variances)
        tau, psi = space.tau(numbers), space.psi_change(numbers)
        for part, rows in zip(self.parts, self.tau_rows, strict=True):
            own = part.space.pack(tau[np.ix_(rows, rows)], psi[first:, first:])
            places.append(own.astype(int))
            first += len(part.equations)
        return places

    def scaling(self, bases: Sequence[Scaling]) -> Scaling:
        """The whole model's basis, from the parts' own."""
        return Scaling(
            origin=np.concatenate([each.origin for each in bases]),
            fixed=block_diagonal([each.fixed for each in bases]),
            free=np.concatenate([each.free for each in bases]),
            random=_scattered([each.random for each in bases], self.tau_rows),
            scales=np.concatenate([each.scales for each in bases]),
            log_jacobian=sum(each.log_jacobian for each in bases),
        )


class Sum:
    """The sum of one likelihood for each part. θ ends in the first one's γ, if that holds it."""

    def __init__(self, system: IndependentSystems, parts: Sequence[Likelihood]) -> None:
        self.system, self.parts = system, parts
        self.space = replace(system.space, unconstrained=parts[0].space.unconstrained)
        first, *others = system.variance_places
        gamma = self.space.variances + np.arange(self.space.unconstrained)
        self.places = [np.append(first, gamma), *others]

    def start(self) -> Array:
        """The later parts are small, so they start at their optima and cost the first no step."""
        first, *others = self.parts
        return _joined([first.start(), *(minimise(part).theta for part in others)], self.places)

    def evaluate(self, theta: Array) -> "SumPoint":
        return SumPoint(self, theta)

    def check(self, theta: Array) -> Verdict:
        first = self.parts[0]
        return first.check(theta[self.places[0]]) if isinstance(first, Approximate) else "confirmed"


class SumPoint:
    """The sum at one θ. Every matrix is block diagonal by part."""

    def __init__(self, likelihood: Sum, theta: Array) -> None:
        self.theta, self._system, self._places = theta, likelihood.system, likelihood.places
        pairs = zip(likelihood.parts, self._places, strict=True)
        self._points = [part.evaluate(theta[places]) for part, places in pairs]
        self.deviance = sum(point.deviance for point in self._points)
        self.noise = sum(point.noise for point in self._points)

    @cached_property
    def gamma(self) -> Array:
        return np.concatenate([point.gamma for point in self._points])

    @cached_property
    def _columns(self) -> list[Array]:
        """Each part's places in γ."""
        ends = np.cumsum([len(point.gamma) for point in self._points])
        return np.split(np.arange(ends[-1]), ends[:-1])

    def derivatives(self) -> Derivatives:
        found = [point.derivatives() for point in self._points]
        return Derivatives(
            _joined([each.gradient for each in found], self._places),
            _scattered([each.observed for each in found], self._places),
            _scattered([each.expected for each in found], self._places),
        )

    def profile(self) -> ProfiledInformation:
        found, variances = [point.profile() for point in self._points], self._system.variance_places
        gamma_slopes = np.zeros((self._system.space.variances, len(self.gamma)))
        # A part with no slopes of its own keeps zeros, which give infinite degrees of freedom.
        cov_slopes = np.zeros((*gamma_slopes.shape, len(self.gamma)))
        for each, rows, columns in zip(found, variances, self._columns, strict=True):
            gamma_slopes[np.ix_(rows, columns)] = each.gamma_slopes
            if each.cov_slopes is not None:
                cov_slopes[np.ix_(rows, columns, columns)] = each.cov_slopes
        return ProfiledInformation(
            gamma=self.gamma,
            cov=block_diagonal([each.cov for each in found]),
            gamma_slopes=gamma_slopes,
            cov_slopes=cov_slopes,
            hessian=_scattered([each.hessian for each in found], variances),
            expected=_scattered([each.expected for each in found], self._places),
        )

    def dependence(self, directions: Array) -> Dependence:
        parts = zip(self._points, self._system.variance_places, strict=True)
        found = [point.dependence(directions[rows]) for point, rows in parts]
        return Dependence(
            block_diagonal([each.root for each in found]),
            _scattered([each.first for each in found], self._columns),
            block_diagonal([each.second for each in found]),
        )

    def scores(self, factor: int) -> Array:
        parts = zip(self._system.variance_places, self._columns, strict=True)
        places = [np.append(own, self._system.space.variances + columns) for own, columns in parts]
        return _joined([point.scores(factor) for point in self._points], places)

    def leverage(self, factor: int, reduce_bias: bool) -> Leverage:
        found = [point.leverage(factor, reduce_bias) for point in self._points]
        return Leverage(
            block_diagonal([each.root for each in found]),
            np.hstack([each.scores for each in found]),
            _scattered([each.own for each in found], self._columns),
            _scattered([each.shared for each in found], self._columns),
        )

    def posteriors(self, with_slopes: bool = False) -> tuple[Posterior, ...]:
        by_part = [point.posteriors(with_slopes) for point in self._points]
        return tuple(map(self._posterior, zip(*by_part, strict=True)))

    def _posterior(self, found: Sequence[Posterior]) -> Posterior:
        """One factor's, from each part's."""
        mean = np.concatenate([each.mean for each in found])
        cov = np.zeros((len(mean), *mean.shape))
        asked = any(each.gamma_slopes is not None for each in found)
        slopes = np.zeros((len(mean), len(self.gamma) * asked, mean.shape[1]))
        rows = slice(0)
        for each, columns in zip(found, self._columns, strict=True):
            rows = slice(rows.stop, rows.stop + len(each.mean))
            cov[rows, rows] = each.cov
            if each.gamma_slopes is not None:
                slopes[rows, columns] = each.gamma_slopes
        return Posterior(mean, cov, slopes if asked else None)


def _joined(vectors: Sequence[Array], places: Sequence[Array]) -> Array:
    return np.concatenate(vectors, axis=-1)[..., np.argsort(np.concatenate(places))]


def _scattered(blocks: Sequence[Array], places: Sequence[Array]) -> Array:
    """The matrix that has each block in its rows and columns; leading axes are kept."""
    size = sum(map(len, places))
    matrix = np.zeros((*blocks[0].shape[:-2], size, size))
    for block, own in zip(blocks, places, strict=True):
        matrix[..., own[:, None], own] = block
    return matrix
