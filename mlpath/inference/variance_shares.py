"""Shares of variance that need a simpler model: the intraclass correlation, and R² for τ."""

import warnings

import numpy as np
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from mlpath.arrays import Array
from mlpath.design.record import Design
from mlpath.fitting import Fit, estimate
from mlpath.fitting.estimates import Estimates
from mlpath.formula.expressions import Lag
from mlpath.specification.layout import Layout
from mlpath.specification.submodels import intercept_only, without_moderators


def variance_explained(fit: Fit, factor: str) -> Array:
    """The proportional fall in each of a factor's variances from the model without moderators."""
    rows = fit.design.layout.rows_of(factor)
    plain = without_moderators(fit.design.layout, kept=_initial_values(fit.design))
    baseline = _refit(fit, plain, fit.nodes)
    before, after = np.diag(baseline.tau)[rows], np.diag(fit.estimates.tau)[rows]
    return 1 - after / np.where(before > 0, before, np.nan)


def intraclass_correlations(fit: Fit, factor: str) -> dict[str, float]:
    """By outcome, a factor's share of the variance in the intercept-only model."""
    layout = fit.design.layout
    place, shares = list(layout.random).index(factor), {}
    for k in layout.individual:
        outcome = layout.outcomes[k]
        latent, shares[outcome.name] = outcome.family.latent_variance, np.nan
        if latent and not outcome.known_variance:
            empty = _refit(fit, intercept_only(layout, k), fit.options.quadrature)
            variances = np.diag(empty.tau)
            total = variances.sum() + latent * empty.psi[0, 0]
            shares[outcome.name] = variances[place] / total
    return shares


def _initial_values(design: Design) -> set[str]:
    """The pieces that read only a lagged variable's first values, which its model needs."""
    return {
        piece
        for piece in design.layout.sources
        if all(isinstance(s, Lag) and s.initial for s in design.expression_of(piece).inputs)
    }


def _refit(fit: Fit, layout: Layout, nodes: int | None) -> Estimates:
    found = estimate(fit.design.with_layout(layout), fit.options.for_refit(quadrature=nodes))
    if not found.converged:
        message = "The simpler model that this statistic needs did not converge."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    return found
