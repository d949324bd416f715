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
    """The tests of n contrasts, each against its `null` value. Infinite `df` make a Z test."""

    estimate: Array
    se: Array
    df: Array
    null: Array | float = 0.0

    @property
    def statistic(self) -> Array:
        return (self.estimate - self.null) / self.se

    @property
    def pvalue(self) -> Array:
        return 2 * special.stdtr(self.df, -np.abs(self.statistic))

    def interval(self, alpha: float) -> tuple[Array, Array]:
        margin = special.stdtrit(self.df, 1 - alpha / 2) * self.se
        return self.estimate - margin, self.estimate + margin


@dataclass(frozen=True)
class WaldTest:
    """A joint test of contrasts: Wald's chi-square, and the F test that it is scaled to."""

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
    cov = fit.sampling.cov if cov is None else cov
    errors = np.sqrt(np.sum(contrasts @ cov * contrasts, axis=1))
    return TTest(contrasts @ fit.estimates.gamma, errors, fit.freedom.single(contrasts), null)


def coefficient_tests(fit: Fit) -> TTest:
    """Test each γ against zero."""
    gamma, errors = fit.estimates.gamma, np.sqrt(np.diag(fit.sampling.cov))
    return TTest(gamma, errors, fit.freedom.single(np.eye(len(gamma))))


def wald_test(
    fit: Fit, contrasts: Array, null: Array | float = 0.0, cov: Array | None = None
) -> WaldTest:
    """Test (n, p) contrasts together. Those that repeat earlier ones do not count."""
    own = fit.sampling.cov
    contrasts, null = _independent(
        contrasts, np.broadcast_to(null, len(contrasts)), np.sqrt(np.diag(own))
    )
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


def _independent(contrasts: Array, values: Array, errors: Array) -> tuple[Array, Array]:
    """The constraints without those that repeat earlier ones."""
    scaled = np.column_stack([contrasts * errors, values])
    scaled /= np.linalg.norm(scaled[:, :-1], axis=1, keepdims=True)
    kept = new_columns(scaled[:, :-1], share=0)
    if not kept.all() and new_columns(scaled, share=0)[~kept].any():
        raise FormulaError("The constraints contradict each other.")
    return contrasts[kept], values[kept]
