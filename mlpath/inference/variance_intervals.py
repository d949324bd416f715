"""The free variances and correlations by name, and their confidence intervals."""

from typing import Any

import numpy as np

from mlpath.arrays import Array
from mlpath.fitting import Fit
from mlpath.fitting.draws import correlation_interval, variance_interval
from mlpath.specification.parameters import ParameterTable

ERRORS = "error"


def variance_labels(table: ParameterTable) -> dict[tuple[str, str], int]:
    """By factor and name, each free variance's or covariance's place in the table."""
    return {(row.factor or ERRORS, row.label): i for i, row in table.free_variances.items()}


def correlations(cov: Array) -> Array:
    """A covariance matrix as correlations; missing where a variance is zero."""
    sd = np.sqrt(np.where(np.diag(cov) > 0, np.diag(cov), np.nan))
    return np.clip(cov / sd / sd[:, None], -1, 1)


def variance_intervals(fit: Fit, alpha: float) -> dict[tuple[str, str], tuple[Any, ...]]:
    """For each of `variance_labels`, its estimate and its lower and upper limits."""
    layout, rows = fit.design.layout, dict[tuple[str, str], tuple[Any, ...]]()
    table, values, covariance = fit.estimates.table, fit.estimates.values, fit.covariance
    estimates, errors = table.with_correlations(values), covariance.variance_errors
    for label, place in variance_labels(table).items():
        row, estimate = table.rows[place], estimates[place]
        if row.place[0] != row.place[1]:
            three = [*table.variances_of(row), place]
            lower, upper = correlation_interval(
                values[three], covariance.expected_root[three], alpha
            )
            rows[label] = estimate, np.fmin(lower, estimate), np.fmax(upper, estimate)
            continue
        freedom = 0
        if row.factor is not None:
            regressor = layout.all_random[row.place[0]]
            own = layout.params_at(row.factor, regressor.equation, regressor.within)
            freedom = len(fit.design.levels[row.factor].sizes) - layout.count_free(own)
        limits = variance_interval(estimate, errors[place], np.array(freedom), alpha)
        rows[label] = estimate, *limits
    return rows
