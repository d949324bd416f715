"""A maximum entropy fit: equation by equation, with the groups' jackknife across all of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from mlpath import limits
from mlpath.arrays import Array
from mlpath.design.record import Design
from mlpath.errors import DataError, FormulaError
from mlpath.fitting.degrees_of_freedom import DegreesOfFreedom
from mlpath.fitting.estimates import Estimates, ParameterCovariance
from mlpath.fitting.record import Fit, Memo
from mlpath.fitting.search import Options
from mlpath.gme.dual import DualPoint, Tilted, solve_dual
from mlpath.gme.jackknife import jackknife_root
from mlpath.gme.supports import ARGUMENTS, Chosen, Intervals, Supports, build_equation, read_bounds
from mlpath.optimise.objective import Posterior
from mlpath.progress import Progress
from mlpath.specification import needs

_MOST_POINTS = 101


@dataclass(frozen=True)
class Distributions:
    """One equation's γ, U or errors: their supports, tilts, number and total entropy."""

    supports: Supports
    tilt: Array
    count: int
    entropy: float

    @classmethod
    def of(cls, supports: Supports, found: Tilted) -> "Distributions":
        return cls(supports, found.tilt, found.tilt.size, found.entropy)


@dataclass(frozen=True)
class EntropyFit:
    """A fit without variance parameters, and the distributions behind it.

    Attributes
    ----------
    parts
        For γ, U and the errors, each equation's distributions.
    violations
        At each iteration, the largest gap in a data equation as a share of its errors' bound.
    """

    fit: Fit
    points: int
    parts: Sequence[Sequence[Distributions]]
    violations: Array


def fit_entropy(
    design: Design, points: int, bounds: Sequence[Intervals], maxiter: int
) -> EntropyFit:
    """Generalized maximum entropy, equation by equation, since they share no unknown."""
    _require_supported(design)
    if not (isinstance(points, Integral) and 2 <= points <= _MOST_POINTS):
        raise FormulaError(
            f"points must be a whole number from 2 to {_MOST_POINTS}, not {points!r}."
        )
    Options(reml=False, maxiter=maxiter).validated()
    chosen, converged = read_bounds(design.layout, bounds), True
    gamma, effects, roots, traces, parts = [], [], [], [], []
    with Progress("Maximising entropy") as progress:
        for k in design.layout.individual:
            equation, supports = build_equation(design, k, chosen, points)
            solution = solve_dual(equation, maxiter, progress.step)
            point, converged = solution.point, converged and solution.converged
            if point.proves_infeasible:
                raise _too_narrow(point, supports, chosen)
            gamma.append(supports[0].values(point.coefficients.mean))
            effects.append(supports[1].values(point.effects.mean))
            roots.append(supports[0].to_data * supports[0].bound @ jackknife_root(point))
            traces.append(solution.trace)
            parts.append(list(map(Distributions.of, supports, point.parts)))

    steps = np.arange(max(map(len, traces)))
    duals, violations = np.array([trace.take(steps, axis=0, mode="clip") for trace in traces]).T
    table, none = design.layout.parameters.without_variances(), np.empty((0, 0))
    estimates = Estimates(table, np.concatenate(gamma), duals.sum(axis=1), converged, ())
    root = np.vstack(roots)
    covariance = ParameterCovariance(table, root @ root.T, np.empty((len(table), 0)), none)
    options = Options(reml=False, method="gme", cov_type="CR3", ddf="hlm", maxiter=maxiter)
    memo = Memo(random_effects={design.layout.groups: Posterior(np.vstack(effects), none, None)})
    fit = Fit(design, options, estimates, covariance, _freedom(design), memo=memo)
    return EntropyFit(fit, points, list(zip(*parts, strict=True)), violations.max(axis=1))


def spare_groups(design: Design) -> Array:
    """For each γ, the number of groups beyond the γ of its coefficient's between-group model."""
    layout = design.layout
    used = [len(layout.params_of(r.equation, r.within)) for r in layout.params]
    return len(design.groups.sizes) - np.array(used, dtype=float)


def _freedom(design: Design) -> DegreesOfFreedom:
    spare = spare_groups(design)
    return DegreesOfFreedom("hlm", np.eye(len(spare)), (np.maximum(spare, 1),))


def _require_supported(design: Design) -> None:
    layout, groups = design.layout, len(design.groups.sizes)
    needs.MAXIMUM_ENTROPY.require(needs.traits(layout))
    width = max(len(layout.regressors_of(k)) for k in layout.individual)
    if groups * width**2 > limits.SANDWICH_CELLS:
        raise DataError(
            f"fit_gme() holds a matrix of order {width:,} for each of {groups:,} groups; the limit "
            f"is {limits.SANDWICH_CELLS:,} cells. Use fit(), or fewer terms."
        )


def _too_narrow(
    point: DualPoint, supports: Sequence[Supports], chosen: Sequence[Chosen]
) -> DataError:
    """Name the supports that were set, starting with those that the data press hardest."""
    listed = []
    for argument, own, found, given in zip(ARGUMENTS, supports, point.parts, chosen, strict=True):
        if named := [place for place, name in enumerate(own.names) if name in given]:
            pressure, ends = (
                np.abs(found.tilt).reshape(len(own.names), -1).max(axis=1),
                own.points(2),
            )
            named.sort(key=(-pressure).__getitem__)
            shown = [f"'{own.names[p]}' ({ends[p, 0]:g} to {ends[p, 1]:g})" for p in named[:5]]
            listed.append(f"{argument} for {', '.join(shown)}" + ", ..." * (len(named) > 5))
    return DataError(
        f"No values within the supports reproduce the outcome '{supports[-1].names[0]}'. Widen "
        f"{' or '.join(reversed(listed))}; or leave error_bounds out, since its default always "
        "holds the data."
    )
