"""Spline bases that continue as straight lines beyond the range that they were fitted on.

Effects and simulations move a variable past its observed values, where a cubic would run away.
formulaic's `cr` and `cs` are natural splines, and so already continue in this way.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from formulaic.transforms import basis_spline, stateful_transform
from scipy.interpolate import BSpline

from mlpath.arrays import Array


@stateful_transform
def bs(
    x: Any,
    df: int | None = None,
    knots: Iterable[float] | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str | None = None,
    *,
    _state: dict[str, Any],
) -> Any:
    """formulaic's B-splines, which follow their tangents unless `extrapolation` is given."""
    shape = (df, knots, degree, include_intercept, lower_bound, upper_bound)
    columns = basis_spline(x, *shape, extrapolation or "clip", _state=_state)
    if extrapolation is None:
        rises = _rise_beyond(_basis(_state["knots"], degree), np.asarray(x, dtype=float))
        for place, column in columns.items():
            column += rises[:, place]
    return columns


@stateful_transform
def ns(
    x: Any,
    df: int | None = None,
    knots: Iterable[float] | None = None,
    *,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    _state: dict[str, Any],
) -> dict[int, Array]:
    """R's natural cubic splines: the B-splines' combinations that are straight at both bounds."""
    values = np.asarray(x, dtype=float)
    if "knots" not in _state:
        lower = values.min() if lower_bound is None else lower_bound
        upper = values.max() if upper_bound is None else upper_bound
        if knots is None:
            inner = _quantile_knots(values, 1 if df is None else df, lower, upper)
        elif df is None:
            inner = np.sort(np.asarray(knots, dtype=float), axis=None)
        else:
            raise ValueError("Give df or knots, not both")
        if not (lower < upper and (lower < inner).all() and (inner < upper).all()):
            raise ValueError(
                f"Its knots must lie between {lower:g} and {upper:g}. Choose them with knots=[...]"
            )
        _state["knots"] = np.r_[[lower] * 4, inner, [upper] * 4].tolist()
    basis = _basis(_state["knots"], 3)
    bounds = basis.t[[0, -1]]
    columns = basis(values.clip(*bounds)) + _rise_beyond(basis, values)
    # The first B-spline makes way for the intercept.
    straight = np.linalg.qr(basis(bounds, nu=2)[:, 1:].T, mode="complete")[0][:, 2:]
    return dict(enumerate(straight.T @ columns[:, 1:].T, start=1))


def _basis(knots: list[float], degree: int) -> BSpline:
    return BSpline(knots, np.eye(len(knots) - degree - 1), degree)


def _rise_beyond(basis: BSpline, values: Array) -> Array:
    """Linear extrapolation: each B-spline's change from the nearer bound to a value outside."""
    bounds = basis.t[[0, -1]]
    # Just inside, because tied values can put inner knots on a bound.
    slopes = basis(np.nextafter(bounds, bounds[::-1]), nu=1)
    below, above = np.minimum(values - bounds[0], 0), np.maximum(values - bounds[1], 0)
    return np.column_stack([below, above]) @ slopes


def _quantile_knots(values: Array, df: int, lower: float, upper: float) -> Array:
    """Knots at quantiles, ties counted. As in R, one on a bound moves an eighth to the next."""
    if df < 1 or df != int(df):
        raise ValueError("df must be a positive whole number")
    inside = values[(lower <= values) & (values <= upper)]
    knots = np.quantile(inside, np.linspace(0, 1, int(df) + 1)[1:-1])
    for bound in (lower, upper):
        if len(gaps := knots[knots != bound] - bound):
            knots[knots == bound] += gaps[np.abs(gaps).argmin()] / 8
    return knots
