"""Each equation's regressions without random effects, for models that moments cannot serve."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mlpath.arrays import Array
from mlpath.data.grouping import Grouping
from mlpath.design.centres import certain_sides, regressor_values
from mlpath.design.record import Design
from mlpath.pooling.least_squares import Clusters, LeastSquares, OwnCoefficient
from mlpath.pooling.regressions import Regressions, Response, clustered_variance, regress
from mlpath.specification.group_level import unit_columns, units_of
from mlpath.specification.layout import Interaction, Regressor
from mlpath.specification.submodels import require_room_for_own_fits
from mlpath.terms.columns import Columns


def common_fit(design: Design, k: int, dummies: bool, clustered: bool) -> LeastSquares:
    """One regression for all of equation k's observations, with a dummy for each group or not."""
    layout, columns = design.layout, design.columns
    params = [layout.params[place] for place in layout.params_of(k)]
    factors = _outermost(design)
    if layout.outcomes[k].group_level:
        if dummies:
            return LeastSquares.missing(len(params))
        units = units_of(layout, k, columns)
        factors = [name for name in factors if units.nested_in(_factor(columns, name))]
        columns = unit_columns(layout, k, columns)
    response, rows = _response(design, k, columns)
    groups, spare = None, 0
    if dummies:
        kept = _with_finite_intercept(response, columns.factors[0].codes[rows])
        response, rows = response.at(kept), rows[kept]
        groups = columns.factors[0].codes[rows]
        spare -= len(np.unique(groups))
    if not (params and len(rows)):
        return LeastSquares.missing(len(params))
    values = np.array([regressor_values(r, columns, design.centres, rows) for r in params])
    found = regress(response, values, np.zeros(len(rows), dtype=np.intp), 1, groups)
    estimate, unit = found.estimate[:, 0], np.diag(found.unit_cov[..., 0])
    spare += len(rows) - found.rank
    if not clustered:
        variance = unit * _dispersion(design, k, found, spare)
    elif spare > 0:
        codes = [_factor(columns, name).codes[rows] for name in factors]
        variance = clustered_variance(found.influence, codes)
        # As with one factor, the dummies together cost one degree of freedom.
        variance *= (len(rows) - 1) / (len(rows) - found.rank - dummies)
        # Where each cluster determines a coefficient of its own, the scores vanish identically.
        variance[variance < 1e-12 * np.sum(found.influence**2, axis=1)] = np.nan
    else:
        variance = np.full(len(params), np.nan)
    return LeastSquares(estimate, np.sqrt(np.where(np.isnan(estimate), np.nan, variance)))


@dataclass(frozen=True)
class _OwnFits:
    """One equation's regression in each group; the (n, J) `estimate` is NaN without one."""

    regressors: list[Regressor]
    estimate: Array
    cov: Array
    influence: Array
    rows: Array


def own_coefficients(design: Design) -> Iterator[OwnCoefficient]:
    """Each column of the groups' own regressions, with the γ that explain it."""
    layout, columns = design.layout, design.columns
    groups = columns.factors[0]
    for k in layout.individual:
        fits = _own_fits(design, k)
        codes = [_factor(columns, name).codes[fits.rows] for name in _outermost(design)]
        for own, values, influence in zip(
            fits.regressors, fits.estimate, fits.influence, strict=True
        ):
            parts = {p: _split(design, layout.params[p]) for p in layout.params_of(k, own.within)}
            places = [p for p, (_, varying) in parts.items() if varying == own.between]
            predictors = np.array(
                [columns.product(parts[p][0], groups.example_row) for p in places]
            )
            clusters = Clusters(groups.codes[fits.rows], influence, codes)
            yield OwnCoefficient(places, predictors, values, clusters)


def own_estimates(design: Design) -> LeastSquares:
    """The (n, J) level-1 coefficients of the groups' own regressions.

    A moderator that varies within a group is taken at its mean there.
    """
    layout, columns, estimates, variances = design.layout, design.columns, [], []
    for k in layout.individual:
        fits = _own_fits(design, k)
        means = np.array(
            [columns.factors[0].means(columns.product(r.between)) for r in fits.regressors]
        )
        for coefficient in (each for each in layout.coefficients if each.equation == k):
            weights = means * np.array([[r.within == coefficient.within] for r in fits.regressors])
            estimates.append(np.sum(weights * fits.estimate, axis=0))
            variances.append(np.einsum("aj,abj,bj->j", weights, fits.cov, weights))
    return LeastSquares(np.array(estimates), np.sqrt(np.maximum(variances, 0)))


def _own_fits(design: Design, k: int) -> _OwnFits:
    """Equation k's regression in each group, with other factors' variables as further columns."""
    layout, columns = design.layout, design.columns
    groups = columns.factors[0]
    own = (replace(r, name="", between=_split(design, r)[1]) for r in layout.regressors_of(k))
    regressors = list(dict.fromkeys(own))
    require_room_for_own_fits(len(regressors))
    response, rows = _response(design, k, columns)
    values = np.array([regressor_values(r, columns, design.centres, rows) for r in regressors])
    found = regress(response, values, groups.codes[rows], len(groups))
    whole = np.where(np.isfinite(found.estimate).all(axis=0), 1.0, np.nan)
    cov = found.unit_cov * whole * _dispersion(design, k, found, len(rows) - found.rank)
    return _OwnFits(regressors, found.estimate * whole, cov, found.influence, rows)


def _split(design: Design, regressor: Regressor) -> tuple[Interaction, Interaction]:
    """A column's group-level pieces: those constant in the model's groups, and the rest."""
    layout = design.layout
    constant = tuple(p for p in regressor.between if layout.groups in layout.constant_within[p])
    return constant, tuple(p for p in regressor.between if p not in constant)


def _response(design: Design, k: int, columns: Columns) -> tuple[Response, Array]:
    """Equation k's outcome on the rows that it uses, and those rows."""
    outcome = design.layout.outcomes[k]
    precision = np.ones(columns.count) if columns.precisions is None else columns.precisions
    rows = np.flatnonzero(certain_sides(outcome, columns) == 0)
    return Response(outcome.family, columns.product((outcome.name,)), precision).at(rows), rows


def _with_finite_intercept(response: Response, groups: Array) -> Array:
    """The rows, but for those of groups with no events or only events."""
    sides = response.family.separation_side(response.values)
    return np.flatnonzero((np.abs(np.bincount(groups, sides)) < np.bincount(groups))[groups])


def _dispersion(design: Design, k: int, found: Regressions, spare: int) -> float:
    if (k, k) not in design.layout.space.errors:
        return 1.0
    return found.squares / spare if spare > 0 else np.nan


def _outermost(design: Design) -> list[str]:
    """The factors that nest in no other. Rows that share none of their levels are independent."""
    return [name for name, level in design.levels.items() if not level.parents]


def _factor(columns: Columns, name: str) -> Grouping:
    return next(factor for factor in columns.factors if factor.name == name)
