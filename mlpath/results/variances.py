"""Whether, and by how much, groups differ."""

from dataclasses import astuple, fields

import numpy as np
import pandas as pd

from mlpath.fitting.group_fits import VarianceTest
from mlpath.inference.variance_intervals import variance_intervals
from mlpath.inference.variance_shares import intraclass_correlations, variance_explained
from mlpath.inference.variance_tests import homogeneity_tests, own_regressions, variance_tests
from mlpath.results.base import ResultsBase, require_alpha
from mlpath.results.groups import names_of


class Variances(ResultsBase):
    def variance_tests(self, factor: str | None = None) -> pd.DataFrame:
        """Test whether each random coefficient varies beyond its between-group model.

        Parameters
        ----------
        factor : str, optional
            The grouping factor; by default, `groups`.

        Returns
        -------
        DataFrame
            By random coefficient: `variance` and `sd`; HLM2's `chi2`, `df` and `pvalue_chi2`;
            `pvalue`, from that test's F form, which keeps its level in small samples;
            `reliability`; the number of `groups` with their own least squares fit; and the
            `statistic`, `df_num` and `df_denom` behind `pvalue`. Where groups have no such fit,
            as with several factors or a non-Gaussian equation, the test is a likelihood ratio,
            and `pvalue_chi2` is missing.

        See Also
        --------
        variance_intervals, compare_lr_test

        References
        ----------
        Jenkins, F. F. (1988). *A Model for Multilevel Path Analysis*. Dissertation, Michigan State
            University.

        Examples
        --------
        >>> result.variance_tests()[["variance", "pvalue"]].round(2)
                            variance  pvalue
        Intercept->ses          0.13    0.00
        minority->ses           0.07    0.00
        Intercept->mathach      2.75    0.00
        ses->mathach            0.18    0.30
        minority->mathach       1.42    0.01
        """
        fit, name = self._fit, self._factor(factor)
        variances = np.diag(fit.estimates.tau)[self._layout.rows_of(name)]
        table = pd.DataFrame(
            list(map(astuple, variance_tests(fit, name))),
            names_of(self._layout.random[name]),
            [field.name for field in fields(VarianceTest)],
        )
        if not self._layout.fits_by_group:
            table = table.assign(statistic=table["chi2"], df_num=table["df"])
        table.insert(0, "variance", variances)
        table.insert(1, "sd", np.sqrt(variances))
        return table

    def variance_intervals(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give intervals for the variances and correlations that stay inside their bounds.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.

        Returns
        -------
        DataFrame
            `estimate`, `lower` and `upper`, by grouping factor (or `error`) and parameter. A
            name with ``~~`` is a correlation, and any other a variance.

        See Also
        --------
        variance_tests, bootstrap

        Examples
        --------
        >>> result.variance_intervals().loc["error"].round(1)
                   estimate  lower  upper
        parameter
        ses             0.4    0.4    0.4
        mathach        35.8   34.6   37.0
        """
        require_alpha(alpha)
        rows = variance_intervals(self._fit, alpha)
        index = pd.MultiIndex.from_tuples(list(rows), names=["factor", "parameter"])
        return pd.DataFrame(list(rows.values()), index, ["estimate", "lower", "upper"], dtype=float)

    def variance_explained(self, factor: str | None = None) -> pd.Series:
        """The share of each coefficient's variance that the between-group predictors explain.

        Parameters
        ----------
        factor : str, optional
            The grouping factor; by default, `groups`.

        Returns
        -------
        Series
            The fall in τ from the model with no between-group predictors at all, as a share. It
            can be negative, and is missing where that model's variance is zero. Terms made from
            initial values stay in that model.

        See Also
        --------
        icc

        Examples
        --------
        >>> print(result.variance_explained()["Intercept->mathach"].round(2))
        0.26
        """
        name = self._factor(factor)
        share = variance_explained(self._fit, name)
        return pd.Series(share, names_of(self._layout.random[name]), name="r2")

    def icc(self, factor: str | None = None) -> pd.Series:
        """Each outcome's intraclass correlation, from its intercept-only model.

        Parameters
        ----------
        factor : str, optional
            The grouping factor; by default, `groups`.

        Returns
        -------
        Series
            The share of the outcome's variance that lies between that factor's groups. A binary
            outcome's is its latent response's. Counts and known variances have none.

        See Also
        --------
        variance_explained

        Examples
        --------
        >>> result.icc().round(2)
        ses        0.26
        mathach    0.18
        Name: icc, dtype: float64
        """
        return pd.Series(intraclass_correlations(self._fit, self._factor(factor)), name="icc")

    def homogeneity_test(self) -> pd.DataFrame:
        """Test whether each Gaussian equation's error variance is the same in all groups.

        Returns
        -------
        DataFrame
            By outcome: the textbook's `chi2`, `df` and `pvalue_chi2` from the groups' least
            squares residuals; `pvalue`, which corrects that test for small groups; and the number
            of `groups` used. Both assume normal errors.

        See Also
        --------
        plot_residuals

        Examples
        --------
        >>> result.homogeneity_test()[["df", "pvalue"]].round(2)
                  df  pvalue
        ses      159     0.0
        mathach  159     0.0
        """
        columns = ["chi2", "df", "pvalue_chi2", "pvalue", "groups"]
        return pd.DataFrame.from_dict(homogeneity_tests(self._fit), orient="index", columns=columns)

    @property
    def ols_params(self) -> pd.DataFrame:
        """Each group's own least squares coefficients; missing where its design lacks rank."""
        design = self._fit.design
        values = own_regressions(design)[0]
        return pd.DataFrame(values.T, design.groups.labels, names_of(self._layout.coefficients))
