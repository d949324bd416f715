"""The free variances and correlations by name, and their confidence intervals."""

from typing import Any

import numpy as np

from mlpath.arrays import Array
from mlpath.fitting import Fit
from mlpath.fitting.draws import correlation_intervals, variance_interval
from mlpath.specification.layout import Layout

ERRORS = "error"


def variance_entries(layout: Layout) -> dict[tuple[str, str], tuple[str, int, int]]:
    """By factor and name, each free variance or correlation's matrix, row and column."""
    factors = [factor for factor, members in layout.random.items() for _ in members]
    kinds = (
        ("tau", layout.space.tau_entries, factors, layout.all_random),
        ("psi", layout.space.error_entries, [ERRORS] * len(layout.outcomes), layout.outcomes),
    )
    entries = {}
    for matrix, pairs, owners, members in kinds:
        for a, b in sorted(
            pairs.T.tolist(), key=lambda p: (owners.index(owners[p[0]]), p[0] != p[1])
        ):
            name = members[a].name if a == b else f"{members[b].name} ~~ {members[a].name}"
            entries[owners[a], name] = (matrix, a, b)
    return entries


def correlations(cov: Array) -> Array:
    """A covariance matrix as correlations; missing where a variance is zero."""
    sd = np.sqrt(np.where(np.diag(cov) > 0, np.diag(cov), np.nan))
    return np.clip(cov / sd / sd[:, None], -1, 1)


def variance_intervals(fit: Fit, alpha: float) -> dict[tuple[str, str], tuple[Any, ...]]:
    """For each of `variance_entries`, its estimate and its lower and upper limits."""
    layout, rows = fit.design.layout, dict[tuple[str, str], tuple[Any, ...]]()
    for label, (matrix, a, b) in variance_entries(layout).items():
        cov, shifts = getattr(fit.estimates, matrix), getattr(fit.sampling.expected, matrix)
        if a != b:
            bound = np.sqrt(cov[a, a] * cov[b, b])
            limits = correlation_intervals(cov, shifts, np.array([[a], [b]]), alpha)[:, 0]
            estimate = np.clip(cov[a, b] / bound, -1, 1) if bound > 0 else np.nan
            rows[label] = (estimate, np.fmin(limits[0], estimate), np.fmax(limits[1], estimate))
            continue
        freedom = 0
        if matrix == "tau":
            regressor = layout.all_random[a]
            own = layout.params_at(label[0], regressor.equation, regressor.within)
            freedom = len(fit.design.levels[label[0]].sizes) - len(own)
        error = np.linalg.norm(shifts[:, a, a], axis=0)
        rows[label] = cov[a, a], *variance_interval(cov[a, a], error, np.array(freedom), alpha)
    return rows
