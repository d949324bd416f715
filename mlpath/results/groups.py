"""Variances, and each group's own coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mlpath.arrays import Array
from mlpath.fitting import Fit
from mlpath.inference.variance_intervals import correlations
from mlpath.results.base import ResultsBase
from mlpath.specification.layout import Regressor


def names_of(regressors: Sequence[Regressor]) -> pd.Index:
    return pd.Index([regressor.name for regressor in regressors], dtype="str")


def square(values: Array, names: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(values, names, names)


@dataclass(frozen=True)
class FactorResults:
    """The results for one grouping factor.

    See Also
    --------
    PathResults.levels

    Examples
    --------
    >>> by_school = result.levels["school"]
    >>> by_school
    <FactorResults: 160 groups of school>
    >>> by_school.group_params["ses->mathach"].head(2).round(1)
    school
    1224    2.1
    1288    2.4
    Name: ses->mathach, dtype: float64
    """

    _fit: Fit
    name: str

    def __repr__(self) -> str:
        return f"<FactorResults: {len(self._labels):,} groups of {self.name}>"

    @property
    def _names(self) -> pd.Index:
        return names_of(self._fit.design.layout.random[self.name])

    @property
    def _labels(self) -> pd.Index:
        return self._fit.design.levels[self.name].labels

    @property
    def cov_re(self) -> pd.DataFrame:
        """τ, the covariance of the random coefficients about their between-group models."""
        rows = self._fit.design.layout.rows_of(self.name)
        return square(self._fit.estimates.tau[rows, rows], self._names)

    @property
    def corr_re(self) -> pd.DataFrame:
        """τ as correlations; missing where a variance is zero."""
        return square(correlations(self.cov_re.to_numpy()), self._names)

    @property
    def bse_re(self) -> pd.DataFrame:
        """The standard errors of τ, from the expected information as in HLM2."""
        rows = self._fit.design.layout.rows_of(self.name)
        covariance = self._fit.covariance
        return square(covariance.table.tau(covariance.variance_errors)[rows, rows], self._names)

    @property
    def random_effects(self) -> pd.DataFrame:
        """Each group's empirical Bayes residuals U."""
        return pd.DataFrame(self._fit.random_effects[self.name].mean.T, self._labels, self._names)

    @property
    def posterior_var(self) -> pd.DataFrame:
        """The posterior variances of `random_effects`, given γ and the variances."""
        variances = np.einsum("iij->ji", self._fit.random_effects[self.name].cov)
        return pd.DataFrame(np.maximum(variances, 0), self._labels, self._names)

    @property
    def group_params(self) -> pd.DataFrame:
        """Each group's empirical Bayes coefficients, with the residuals of the factors above it."""
        coefficients, _, values = self._fit.group_coefficients(self.name)
        return pd.DataFrame(values.T, self._labels, names_of(coefficients))


class Groups(ResultsBase):
    @cached_property
    def levels(self) -> dict[str, FactorResults]:
        """By grouping factor: `cov_re`, `random_effects`, `group_params` and more."""
        return {name: FactorResults(self._fit, name) for name in self._layout.random}

    @property
    def _groups(self) -> FactorResults:
        return self.levels[self._layout.groups]

    @property
    def cov_re(self) -> pd.DataFrame:
        """τ: the covariance over `groups` of the random coefficients, across all equations."""
        return self._groups.cov_re

    @property
    def corr_re(self) -> pd.DataFrame:
        """τ as correlations; missing where a variance is zero."""
        return self._groups.corr_re

    @property
    def bse_re(self) -> pd.DataFrame:
        """The standard errors of `cov_re`, from the expected information as in HLM2."""
        return self._groups.bse_re

    @property
    def random_effects(self) -> pd.DataFrame:
        """Each group's empirical Bayes residuals U."""
        return self._groups.random_effects

    @property
    def group_params(self) -> pd.DataFrame:
        """Each group's empirical Bayes coefficients, W γ + U."""
        return self._groups.group_params

    @property
    def _with_errors(self) -> tuple[list[int], pd.Index]:
        outcomes = self._layout.outcomes
        places = [k for k, outcome in enumerate(outcomes) if outcome.family.normal_errors]
        return places, pd.Index([outcomes[k].name for k in places], dtype="str")

    @property
    def cov_resid(self) -> pd.DataFrame:
        """Ψ, the covariance of the Gaussian equations' errors; 1 where variances are known."""
        places, names = self._with_errors
        return square(self._fit.estimates.psi[np.ix_(places, places)], names)

    @property
    def resid_var(self) -> pd.Series:
        """σ², each Gaussian equation's error variance."""
        places, names = self._with_errors
        return pd.Series(self._fit.estimates.psi[places, places], names)

    @property
    def bse_resid_var(self) -> pd.Series:
        """The standard errors of `resid_var`, from the expected information as in HLM2."""
        places, names = self._with_errors
        covariance = self._fit.covariance
        return pd.Series(covariance.table.psi(covariance.variance_errors)[places, places], names)
