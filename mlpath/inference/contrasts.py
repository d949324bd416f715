"""The t test and the Wald test of linear contrasts of γ."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from mlpath.arrays import Array
from mlpath.errors import FormulaError
from mlpath.fitting import Fit
from mlpath.likelihood.scaling import new_columns

# scipy's F distribution does not take infinite degrees of freedom.
MOST_FREEDOM = 1e10


@dataclass(frozen=True)
class TTest:
    """The tests of n contrasts, each against its `null` value. Infinite `df` make a Z test.

    A contrast that the model's constraints fix has an `se` of zero, and no test.
    """

    estimate: Array
    se: Array
    df: Array
    null: Array | float = 0.0

    @property
    def statistic(self) -> Array:
        return (self.estimate - self.null) / np.where(self.se == 0, np.nan, self.se)

    @property
    def pvalue(self) -> Array:
        return 2 * special.stdtr(self.df, -np.abs(self.statistic))

    def interval(self, alpha: float) -> tuple[Array, Array]:
        margin = np.where(self.se == 0, 0, special.stdtrit(self.df, 1 - alpha / 2) * self.se)
        return self.estimate - margin, self.estimate + margin


@dataclass(frozen=True)
class WaldTest:
    """A joint test of contrasts: Wald's chi-square, and the F test that it is scaled to.

    A hypothesis that the model's constraints decide has a `df_num` of zero, and no test.
    """

    chi2: float
    f: float
    df_num: int
    df_denom: float

    @property
    def pvalue(self) -> float:
        """From the F test."""
        return float(special.fdtrc(self.df_num, min(self.df_denom, MOST_FREEDOM), self.f))


def t_test(
    fit: Fit, contrasts: Array, null: Array | float = 0.0, cov: Array | None = None
) -> TTest:
    """Test each of (n, p) contrasts on its own, under the fit's covariance unless one is given."""
    cov = fit.covariance.cov if cov is None else cov
    free, _ = fit.design.layout.parameters.in_free_terms(contrasts)
    errors = np.sqrt(np.sum(free @ cov * free, axis=1))
    freedom = np.where(free.any(axis=1), fit.freedom.single(free), np.nan)
    return TTest(contrasts @ fit.estimates.gamma, errors, freedom, null)


def coefficient_tests(fit: Fit) -> TTest:
    """Test each γ against zero."""
    gamma, errors = fit.estimates.gamma, np.sqrt(np.diag(fit.covariance.cov))
    table = fit.design.layout.parameters
    freedom = fit.freedom.single(table.solution[:-1, :-1])
    return TTest(gamma, errors, np.where(table.fixed_coefficients, np.nan, freedom))


def wald_test(
    fit: Fit, contrasts: Array, null: Array | float = 0.0, cov: Array | None = None
) -> WaldTest:
    """Test (n, p) contrasts together. Those that repeat earlier ones do not count."""
    own, table = fit.covariance.cov, fit.design.layout.parameters
    errors = np.where(table.fixed_coefficients, 1, np.sqrt(np.diag(own)))
    hypothesis = _independent(contrasts, np.broadcast_to(null, len(contrasts)), errors)
    if hypothesis is None:
        raise FormulaError("The constraints contradict each other.")
    if table.constrained:
        hypothesis = _independent(*table.in_free_terms(*hypothesis), errors)
    if hypothesis is None:
        return WaldTest(np.nan, np.nan, 0, np.nan)
    contrasts, null = hypothesis
    count, between = len(contrasts), contrasts @ (own if cov is None else cov) @ contrasts.T
    scale = np.sqrt(np.diag(between))
    correlation = between / scale / scale[:, None]
    if np.linalg.matrix_rank(correlation, tol=1e-13, hermitian=True) < count:
        raise FormulaError(
            "There are too few groups to test so many constraints at once. Test fewer, or "
            "use the standard errors of a fit with the default `cov_type`."
        )
    gaps = (contrasts @ fit.estimates.gamma - null) / scale
    chi2 = float(gaps @ np.linalg.solve(correlation, gaps))
    freedom, factor = fit.freedom.joint(contrasts, own)
    return WaldTest(
        chi2, factor * chi2 / count, count, freedom if freedom < MOST_FREEDOM else np.inf
    )


def _independent(contrasts: Array, values: Array, errors: Array) -> tuple[Array, Array] | None:
    """The hypotheses without those that repeat earlier ones; None if no test can come of them."""
    empty = ~contrasts.any(axis=1)
    if empty.all() or values[empty].any():
        return None
    contrasts, values = contrasts[~empty], values[~empty]
    scaled = np.column_stack([contrasts * errors, values])
    scaled /= np.linalg.norm(scaled[:, :-1], axis=1, keepdims=True)
    kept = new_columns(scaled[:, :-1], share=0)
    contradictory = not kept.all() and new_columns(scaled, share=0)[~kept].any()
    return None if contradictory else (contrasts[kept], values[kept])
