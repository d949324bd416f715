"""Whether, and by how much, groups differ."""

import warnings
from dataclasses import astuple, fields, replace

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from mlpath.design.record import Design
from mlpath.errors import FormulaError
from mlpath.families.discrete import FAMILIES
from mlpath.fitting import estimate
from mlpath.fitting.estimates import Estimates
from mlpath.fitting.group_fits import VarianceTest, homogeneity
from mlpath.formula.names import find
from mlpath.inference import variance_tests
from mlpath.results.groups import Groups, names_of
from mlpath.specification.arguments import GAUSSIAN
from mlpath.specification.submodels import intercept_only, without_moderators


class Variances(Groups):
    def _factor(self, factor: str | None) -> str:
        known = {name: name for name in self._layout.random}
        return self._layout.groups if factor is None else find(factor, known, "grouping factor")

    def _refit(self, design: Design, nodes: int | None) -> Estimates:
        options = replace(self._fit.options, method="newton", maxiter=None, quadrature=nodes)
        found = estimate(design, options)
        if not found.converged:
            message = "The simpler model that this statistic needs did not converge."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return found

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
        """
        fit, name = self._fit, self._factor(factor)
        if name not in fit.variance_tests:
            fit.variance_tests[name] = (
                variance_tests.chi_square_tests(fit)
                if self._layout.fits_by_group
                else variance_tests.likelihood_ratio_tests(fit, name)
            )
        variances = np.diag(fit.estimates.tau)[self._layout.rows_of(name)]
        table = pd.DataFrame(
            list(map(astuple, fit.variance_tests[name])),
            names_of(self._layout.random[name]),
            [field.name for field in fields(VarianceTest)],
        )
        if not self._layout.fits_by_group:
            table = table.assign(statistic=table["chi2"], df_num=table["df"])
        table.insert(0, "variance", variances)
        table.insert(1, "sd", np.sqrt(variances))
        return table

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
            can be negative, and is missing where that model's variance is zero. A lagged outcome's
            initial value stays in that model.
        """
        name = self._factor(factor)
        rows = self._layout.rows_of(name)
        plain = self._fit.design.with_layout(without_moderators(self._layout))
        baseline = self._refit(plain, self._fit.nodes)
        before, after = np.diag(baseline.tau)[rows], np.diag(self._fit.estimates.tau)[rows]
        share = 1 - after / np.where(before > 0, before, np.nan)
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
        """
        layout, place, shares = self._layout, list(self.levels).index(self._factor(factor)), {}
        for k in layout.individual:
            outcome = layout.outcomes[k]
            gaussian, shares[outcome.name] = outcome.family == GAUSSIAN, np.nan
            latent = None if gaussian else FAMILIES[outcome.family].latent_variance
            if (gaussian or latent) and not outcome.known:
                design = self._fit.design.with_layout(intercept_only(layout, k))
                empty = self._refit(design, self._fit.options.quadrature)
                variances = np.diag(empty.tau)
                shares[outcome.name] = variances[place] / (
                    variances.sum() + (latent or empty.psi[0, 0])
                )
        return pd.Series(shares, name="icc")

    def homogeneity_test(self) -> pd.DataFrame:
        """Test whether each equation's error variance is the same in all groups.

        Returns
        -------
        DataFrame
            By outcome: the textbook's `chi2`, `df` and `pvalue_chi2` from the groups' least
            squares residuals; `pvalue`, which corrects that test for small groups; and the number
            of `groups` used. Both assume normal errors.
        """
        layout, rows = self._layout, {}
        if not layout.two_level or layout.outcomes[0].known:
            raise FormulaError(
                "homogeneity_test() compares groups' least squares residuals, so it needs one "
                "grouping factor and Gaussian equations whose error variances are estimated. "
                "For other models, look for a changing spread in plot_residuals()."
            )
        for k in layout.individual:
            chi2, df, pvalue, groups = homogeneity(
                *variance_tests.group_squares(self._fit, k).own_fit
            )
            rows[layout.outcomes[k].name] = (chi2, df, special.chdtrc(df, chi2), pvalue, groups)
        columns = ["chi2", "df", "pvalue_chi2", "pvalue", "groups"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns)

    @property
    def ols_params(self) -> pd.DataFrame:
        """Each group's own least squares coefficients; missing where its design lacks rank."""
        design = self._fit.design
        values = variance_tests.own_regressions(design)[0]
        return pd.DataFrame(values.T, design.groups.labels, names_of(self._layout.coefficients))
