"""The level-1 and level-2 residual tables, with a label for each column."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from mlpath.arrays import Array
from mlpath.fitting import Fit
from mlpath.fitting.group_fits import log_deviation, mahalanobis, posterior_distance
from mlpath.inference.variance_tests import group_squares
from mlpath.likelihood import batched
from mlpath.residuals.variables import group_variables, id_columns, row_variables
from mlpath.specification.layout import Layout, Regressor

# A column's name, label and values.
Column = tuple[str, str, Any]


@dataclass(frozen=True)
class Labelled:
    table: pd.DataFrame
    labels: dict[str, str]


def level1(fit: Fit, keep: Sequence[str]) -> Labelled:
    design, layout = fit.design, fit.design.layout
    sample, fitted = design.rows, fit.fitted()
    ids, keys = id_columns(sample.groups.labels)
    columns: list[Column] = [("l2id", sample.groups.name, ids.take(sample.groups.codes))]
    for k in layout.individual:
        name, end = layout.outcomes[k].name, _suffix(layout, k)
        columns.append(
            (f"l1resid{end}", f"Residual of {name}", design.columns.product((name,)) - fitted[name])
        )
        columns.append((f"fitval{end}", f"Fitted value of {name}", fitted[name]))
        columns.append(
            (
                f"sigma{end}",
                f"Error standard deviation of {name}",
                _sigma(fit, k, fitted[name]),
            )
        )
    variables = {name: key.take(sample.groups.codes) for name, key in keys.items()}
    columns += [
        (name, "", values) for name, values in (variables | row_variables(design, keep)).items()
    ]
    index = sample.index if sample.positions is None else sample.index[sample.positions]
    return _assemble(columns, index)


def pearson_residuals(fit: Fit) -> dict[str, tuple[Array, Array]]:
    """By level-1 outcome, the fitted values and the residuals over their standard deviations."""
    layout, fitted, found = fit.design.layout, fit.fitted(), {}
    for k in layout.individual:
        name = layout.outcomes[k].name
        errors = fit.design.columns.product((name,)) - fitted[name]
        sigma = _sigma(fit, k, fitted[name])
        scaled = np.divide(errors, sigma, out=np.zeros(len(errors)), where=sigma > 0)
        found[name] = fitted[name], scaled
    return found


def level2(fit: Fit, factor: str, keep: Sequence[str]) -> Labelled:
    level, layout = fit.design.levels[factor], fit.design.layout
    distances, freedom = distances_of(fit, factor)
    order = np.argsort(distances, kind="stable")
    known = int(np.isfinite(distances).sum())
    expected = np.full(len(distances), np.nan)
    expected[order[:known]] = chi_square_quantiles(known, freedom)
    ids, keys = id_columns(level.labels)
    variables = keys | group_variables(fit.design, factor, keep)
    columns: list[Column] = [
        ("l2id", factor, ids),
        ("nj", "Number of level-1 units", level.sizes),
        ("chipct", "Expected chi-square order statistic", expected),
        ("mdist", "Mahalanobis distance", distances),
        *(_log_deviations(fit) if layout.moments_suffice else ()),
        *_coefficients(fit, factor),
        *_posterior_variances(fit, factor),
        *((name, "", values) for name, values in variables.items()),
    ]
    return _assemble(
        [(n, label, v.take(order)) for n, label, v in columns], pd.RangeIndex(len(order))
    )


def distances_of(fit: Fit, factor: str) -> tuple[Array, int]:
    """Each group's Mahalanobis distance, and its degrees of freedom."""
    layout = fit.design.layout
    if layout.moments_suffice:
        return mahalanobis(fit.design.problem, fit.group_fits, fit.point), len(layout.all_random)
    rows, rank = layout.rows_of(factor), fit.estimates.ranks[list(layout.random).index(factor)]
    effects = fit.random_effects[factor]
    return posterior_distance(effects.mean, effects.cov, fit.estimates.tau[rows, rows], rank), rank


def chi_square_quantiles(count: int, freedom: int) -> Array:
    return 2 * special.gammaincinv(freedom / 2, (np.arange(count) + 0.5) / max(count, 1))


def _sigma(fit: Fit, k: int, fitted: Array) -> Array:
    """Each row's standard deviation, given its fitted value."""
    variance = fit.estimates.psi[k, k] * fit.design.layout.outcomes[k].family.variance(fitted)
    weights = fit.design.columns.precisions
    return np.sqrt(variance if weights is None else variance / weights)


def _log_deviations(fit: Fit) -> Iterator[Column]:
    layout = fit.design.layout
    squares = {k: group_squares(fit, k) for k in layout.individual}
    for prefix, field, label in (
        ("lntotvar", "outcome", "Log standard deviation of"),
        ("olsrsvar", "own_fit", "Log OLS residual standard deviation of"),
        ("mdrsvar", "fixed_fit", "Log model residual standard deviation of"),
    ):
        for k, each in squares.items():
            values = log_deviation(*getattr(each, field))
            yield prefix + _suffix(layout, k), f"{label} {layout.outcomes[k].name}", values


def _coefficients(fit: Fit, factor: str) -> Iterator[Column]:
    layout = fit.design.layout
    coefficients, fitted, total = fit.group_coefficients(factor)
    kinds = [
        ("eb", "Empirical Bayes residual", layout.random[factor], fit.random_effects[factor].mean)
    ]
    if layout.moments_suffice:
        kinds.append(("ol", "OLS residual", layout.random[factor], fit.group_fits.residuals))
    kinds.append(("fv", "Fitted value", tuple(coefficients), fitted))
    kinds.append(("ec", "Empirical Bayes coefficient", tuple(coefficients), total))
    for prefix, label, regressors, values in kinds:
        for regressor, row in zip(regressors, values, strict=True):
            yield prefix + _short_name(layout, regressor), f"{label} of {regressor.name}", row


def _posterior_variances(fit: Fit, factor: str) -> Iterator[Column]:
    """HLM2's `pv` and `pvc`: posterior covariances of U and of the coefficients.

    Both include the uncertainty of γ.
    """
    random, root = fit.design.layout.random[factor], fit.covariance.gls_root
    posterior = fit.posteriors(with_slopes=True)[factor]
    coefficients, owners, columns = fit.between_design(factor)
    rows = [[each.key for each in coefficients].index(regressor.key) for regressor in random]
    between = np.array([root[owners == row].T @ columns[owners == row] for row in rows])
    between = between.reshape(len(rows), root.shape[1], columns.shape[1])
    slopes = 0 * between if posterior.gamma_slopes is None else posterior.gamma_slopes
    separator = "_" if len(random) >= 10 else ""
    for prefix, what, shifts in (
        ("pv", "residual", slopes),
        ("pvc", "coefficient", slopes + between),
    ):
        cov = posterior.cov + batched.gram(batched.transposed(shifts))
        for a, b in zip(*np.tril_indices(len(random)), strict=True):
            pair = random[a].name if a == b else f"{random[a].name} with {random[b].name}"
            label = f"Posterior {'variance' if a == b else 'covariance'}, {what} of {pair}"
            yield f"{prefix}{a}{separator}{b}", label, cov[a, b]


def _suffix(layout: Layout, k: int) -> str:
    return "" if layout.individual == [k] else f"_{layout.outcomes[k].name.lower()}"


def _short_name(layout: Layout, regressor: Regressor) -> str:
    term = ":".join((*regressor.within, *regressor.between)) or "intrcp"
    return term.lower() + _suffix(layout, regressor.equation)


def _assemble(columns: Sequence[Column], index: pd.Index) -> Labelled:
    """Join the columns into a table, and add a number to a name that is already taken."""
    values, labels = {}, {}
    for wanted, label, column in columns:
        name, number = wanted, 1
        while name in values:
            number += 1
            name = f"{wanted}_{number}"
        values[name], labels[name] = column, label or wanted
    return Labelled(pd.DataFrame(values, index), labels)
