"""The supports of a maximum entropy fit: those that a user sets, and defaults from the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from mlpath.arrays import Array
from mlpath.data.grouping import Grouping
from mlpath.design.one_pass import summarise
from mlpath.design.predictor import PredictionRows, removed_mean
from mlpath.design.record import Design
from mlpath.errors import DataError, FormulaError
from mlpath.formula.names import find, spellings
from mlpath.gme.dual import EntropyEquation
from mlpath.likelihood.moments.sums import Moments
from mlpath.specification.layout import Layout, Regressor

Bounds = float | Mapping[str, float] | None
Intervals = float | tuple[float, float] | Mapping[str, float | tuple[float, float]] | None
# By name, the centre and half-width of each support that was set.
Chosen = Mapping[str, tuple[float, float]]

PARTS = ("coefficients", "effects", "errors")
ARGUMENTS = ("coefficient_bounds", "effect_bounds", "error_bounds")
# Default bounds, in standard deviations of the outcome per standard deviation of a column.
_COEFFICIENT_BOUND, _DISTURBANCE_BOUND = 10.0, 3.0
# Default error supports reach this far beyond the largest residual of a fit within the supports.
_MARGIN = 1.25
# Eliminating a group's effects magnifies rounding by their column's sum of squares.
_WIDEST_EFFECTS = 1e12


@dataclass(frozen=True)
class Supports:
    """The intervals centre ± bound of one equation's γ, U or errors.

    They hold the coefficients of centred columns, which `to_data` takes to the model's own.
    """

    names: Sequence[str]
    centre: Array
    bound: Array
    to_data: Array

    def points(self, count: int) -> Array:
        return self.centre[:, None] + self.bound[:, None] * np.linspace(-1, 1, count)

    def values(self, means: Array) -> Array:
        """From (n, ...) means between −1 and 1 to the model's own coefficients."""
        return self.to_data @ (self.centre + self.bound * means.T).T


def read_bounds(layout: Layout, given: Sequence[Intervals]) -> list[Chosen]:
    """The supports that were set for γ, U and the errors."""

    def names(regressors: Sequence[Regressor]) -> dict[str, str]:
        return {r.name: r.name for r in regressors}

    other_spellings = {
        name: r.name
        for r in layout.params
        for name in spellings(r.within, r.between, layout.outcomes[r.equation].name)
    }
    known = (
        (other_spellings | names(layout.params), "coefficient"),
        (names(layout.all_random), "random coefficient"),
        ({outcome.name: outcome.name for outcome in layout.outcomes}, "outcome"),
    )
    chosen: list[Chosen] = []
    for argument, value, (choices, what) in zip(ARGUMENTS, given, known, strict=True):
        if value is None:
            chosen.append({})
        elif isinstance(value, Mapping | pd.Series):
            each = value.items()
            chosen.append({find(n, choices, what): _interval(argument, v) for n, v in each})
        else:
            chosen.append(dict.fromkeys(choices.values(), _interval(argument, value)))
    return chosen


def _interval(argument: str, value: Any) -> tuple[float, float]:
    """A support's centre and half-width. Only γ's may lie off zero."""
    ends: Any = (-value, value) if isinstance(value, Real) else ()
    if np.iterable(value):
        ends = tuple(value)
    lopsided = argument == ARGUMENTS[0]
    if len(ends) == 2 and all(isinstance(end, Real) for end in ends):
        lower, upper = map(float, ends)
        if 0 < upper - lower < np.inf and (lopsided or lower == -upper):
            return (lower + upper) / 2, (upper - lower) / 2
    pair = "a pair (lower, upper)" if lopsided else "a pair (-b, b)"
    raise FormulaError(
        f"{argument} takes a positive number b for ±b, {pair}, or a dict of those by name; "
        f"not {value!r}."
    )


def build_equation(
    design: Design, k: int, chosen: Sequence[Chosen], points: int
) -> tuple[EntropyEquation, tuple[Supports, ...]]:
    """Equation k for the solver, and the supports of its γ, U and errors."""
    layout, frame = design.layout, PredictionRows.fitted(design)
    name = layout.outcomes[k].name
    outcome = design.columns.product((name,)) - removed_mean(design, k, frame)
    params = [layout.params[place] for place in layout.params_of(k)]
    members = [regressor for regressor in layout.all_random if regressor.equation == k]
    sd, constant = float(outcome.std()), any(not r.within + r.between for r in params)
    # Without an intercept, the paths must reach the outcome's level too.
    size = sd if constant else float(np.sqrt(np.mean(outcome**2)))
    fixed, coefficients = _columns(
        params, frame, chosen[0], _COEFFICIENT_BOUND * size, outcome.mean()
    )
    outcome = outcome - coefficients.centre @ fixed
    fixed *= coefficients.bound[:, None]

    largest, typical = _residual_sizes(outcome, fixed)
    reach = _DISTURBANCE_BOUND * max(sd, typical)
    random, effects = _columns(members, frame, chosen[1], reach, 0.0)
    random *= effects.bound[:, None]
    _, bound = chosen[2].get(name, (0.0, max(_DISTURBANCE_BOUND * sd, _MARGIN * largest)))
    for values in (outcome, fixed, random):
        values /= bound
    groups = design.columns.factors[0]
    for regressor, column in zip(members, random, strict=True):
        if np.bincount(groups.codes, column**2).max() > _WIDEST_EFFECTS:
            raise DataError(
                f"The support of the effects of '{regressor.name}' is so much wider than that of "
                "the errors that rounding would swamp the fit. Narrow effect_bounds, or widen "
                "error_bounds."
            )
    equation = EntropyEquation(
        outcome, fixed, random, groups.codes, len(groups), points, partial(_moments, groups)
    )
    return equation, (
        coefficients,
        effects,
        Supports([name], np.zeros(1), np.array([bound]), np.eye(1)),
    )


def _columns(
    regressors: Sequence[Regressor],
    frame: PredictionRows,
    chosen: Chosen,
    reach: float,
    level: float,
) -> tuple[Array, Supports]:
    """Centred (n, N) columns, and supports that by default move the outcome by ±`reach`.

    A column is centred by removing its regression on the lower-order terms that it contains, so no
    variable's origin matters. A term whose support was set absorbs nothing from the others, and so
    keeps its meaning. A default intercept is centred on `level`.
    """
    count = len(regressors)
    columns, to_data = np.empty((count, frame.columns.count)), np.eye(count)
    centre, bound = np.zeros(count), np.empty(count)
    pieces = [{*regressor.within, *regressor.between} for regressor in regressors]
    for place in sorted(range(count), key=lambda place: len(pieces[place])):
        column = columns[place]
        column[:] = frame.values(regressors[place])
        lower = [
            other
            for other, regressor in enumerate(regressors)
            if pieces[other] < pieces[place] and regressor.name not in chosen
        ]
        weights = _regress(column, contained := columns[lower])
        column -= weights @ contained
        to_data[:, place] -= to_data[:, lower] @ weights
        default = 0.0 if pieces[place] else level, reach / np.sqrt(np.mean(column**2))
        centre[place], bound[place] = chosen.get(regressors[place].name, default)
    return columns, Supports([r.name for r in regressors], centre, bound, to_data)


def _regress(values: Array, columns: Array) -> Array:
    cross = columns @ columns.T
    scale = np.sqrt(np.diag(cross))
    return np.linalg.lstsq(cross / scale / scale[:, None], columns @ values / scale)[0] / scale


def _residual_sizes(outcome: Array, fixed: Array) -> tuple[float, float]:
    """The largest residual and their root mean square, at a γ inside its supports.

    That is least squares, drawn inside them, or else their centre if that leaves less.
    """
    inside = np.clip(_regress(outcome, fixed), -0.9, 0.9)
    residuals = min(np.abs(outcome), np.abs(outcome - inside @ fixed), key=np.max)
    return float(residuals.max()), float(np.sqrt(np.mean(residuals**2)))


def _moments(groups: Grouping, columns: Sequence[Array], leading: int, weights: Array) -> Moments:
    return summarise([column.__getitem__ for column in columns], leading, groups, weights)
