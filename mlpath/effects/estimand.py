"""Effects as functions of the parameters, and their tables."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mlpath.arrays import Array
from mlpath.fitting import Fit
from mlpath.fitting.draws import Parameters, Sampler, Seed, even_normals, percentile_interval
from mlpath.inference.contrasts import t_test

COLUMNS = ("estimate", "se", "lower", "upper", "pvalue", "sd")


@dataclass(frozen=True)
class Estimand:
    """n effects.

    Attributes
    ----------
    places, rows
        The γ and the rows of τ that `values` is given.
    values
        From S sets of parameters to (S, n) effects.
    sd : (n,)
        Their standard deviations across groups.
    freedom : (n,)
        The fewest degrees of freedom among the paths in each.
    contrasts
        For each, its contrast of all γ if it is one, and otherwise None.
    draws
        How many sets of parameters an interval can afford.
    step
        The delta method's step, in standard errors.
    paths
        What was multiplied or, if the effects were `simulated`, what the cause moved.
    unidentified, unbounded
        The mediators whose means' paths the data cannot tell, and the effects that need those.
    """

    fit: Fit
    labels: Sequence[str]
    places: Sequence[int]
    rows: Sequence[int]
    values: Callable[[Parameters], Array]
    sd: Array
    freedom: Array
    contrasts: Sequence[Array | None]
    draws: int = 2**14
    step: float = 0.01
    paths: Mapping[str, float] = field(default_factory=dict)
    simulated: bool = False
    unidentified: Sequence[str] = ()
    unbounded: Array | bool = False

    @property
    def estimate(self) -> Array:
        return self.values(Parameters.of([self.fit.estimates]).part(self.places, self.rows))[0]


def combine(parts: Sequence[Estimand], weights: Array, labels: Sequence[str]) -> Estimand:
    """Linear combinations of the effects of estimands of one fit."""
    places = sorted({place for part in parts for place in part.places})
    rows = sorted({row for part in parts for row in part.rows})

    def values(drawn: Parameters) -> Array:
        own = (
            drawn.part(np.searchsorted(places, part.places), np.searchsorted(rows, part.rows))
            for part in parts
        )
        return np.hstack([p.values(each) for p, each in zip(parts, own, strict=True)]) @ weights.T

    contrasts = [contrast for part in parts for contrast in part.contrasts]
    freedom = np.concatenate([part.freedom for part in parts])

    unbounded = np.concatenate([np.broadcast_to(p.unbounded, len(p.labels)) for p in parts])

    def contrast(row: Array) -> Array | None:
        terms = [(weight, each) for weight, each in zip(row, contrasts, strict=True) if weight]
        linear = [weight * each for weight, each in terms if each is not None]
        return np.sum(linear, axis=0) if len(linear) == len(terms) else None

    return replace(
        parts[0],
        labels=labels,
        places=places,
        rows=rows,
        values=values,
        draws=min(part.draws for part in parts),
        paths={name: value for part in parts for name, value in part.paths.items()},
        unbounded=(weights != 0) @ unbounded,
        sd=np.full(len(weights), np.nan),
        freedom=np.where(weights != 0, freedom, np.inf).min(axis=1),
        contrasts=[contrast(row) for row in weights],
    )


def tabulate(estimand: Estimand, alpha: float, seed: Seed) -> Array:
    """(n, 6) values of `COLUMNS`. An effect that is a contrast of γ gets the exact t interval."""
    fit, estimate = estimand.fit, estimand.estimate
    sampler = Sampler(fit.estimates, fit.covariance, estimand.places, estimand.rows)
    steps = estimand.step * np.eye(sampler.dimensions)
    up, down = np.split(estimand.values(sampler.at(np.vstack([steps, -steps]))), 2)
    error = np.linalg.norm(up - down, axis=0) / (2 * estimand.step)
    lower, upper, pvalue = np.tile(estimate, (3, 1))
    if any(contrast is None for contrast in estimand.contrasts):
        draws = estimand.values(sampler.at(even_normals(estimand.draws, sampler.dimensions, seed)))
        lower, upper, pvalue = percentile_interval(draws, estimand.freedom, alpha)
    for row, contrast in enumerate(estimand.contrasts):
        if contrast is not None and error[row] > 0:
            test = replace(t_test(fit, contrast[None]), estimate=estimate[[row]])
            exact = np.ravel([test.se, *test.interval(alpha), test.pvalue])
            error[row], lower[row], upper[row], pvalue[row] = exact
    pvalue[error == 0] = np.nan
    return with_sd(estimand, np.column_stack([estimate, error, lower, upper, pvalue]))


def with_sd(estimand: Estimand, block: Array) -> Array:
    """All `COLUMNS` from the first five. An effect that is not identified has no limits."""
    block = np.column_stack([block, estimand.sd])
    block[np.broadcast_to(estimand.unbounded, len(block)), 1:] = np.inf, -np.inf, np.inf, 1, np.nan
    return block
