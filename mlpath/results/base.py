"""The estimates of γ, under statsmodels' names."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults

from mlpath.arrays import Array
from mlpath.errors import FormulaError
from mlpath.fitting import Fit
from mlpath.formula.names import find
from mlpath.inference.contrasts import TTest, coefficient_tests
from mlpath.specification.hypotheses import CoefficientNames
from mlpath.specification.layout import Layout


def require_alpha(alpha: float) -> None:
    if not 0 < alpha < 1:
        raise FormulaError(f"alpha must lie between 0 and 1, not {alpha!r}.")


class ResultsBase(LikelihoodModelResults):
    """The labelled coefficients. Each topic of the results inherits from this class alone."""

    def __init__(self, model: Any, fit: Fit) -> None:
        self._fit = fit
        self._names = pd.Index(model.exog_names)
        super().__init__(
            model,
            self._by_param(fit.estimates.gamma),
            fit.covariance.cov.copy(),
            use_t=fit.freedom.rule != "normal",
        )
        self.reml, self.method = fit.options.reml, fit.options.method
        self.cov_type, self.ddf = fit.options.cov_type, fit.freedom.rule
        self.converged, self.nobs = fit.estimates.converged, fit.design.nobs
        self.df_model = int(fit.design.layout.parameters.free_coefficients.sum())
        self.df_resid = self.nobs * len(fit.design.layout.individual) - self.df_model

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.model.endog_names}; see summary()>"

    @property
    def _layout(self) -> Layout:
        return self._fit.design.layout

    def _by_param(self, values: Array) -> pd.Series:
        return pd.Series(values, self._names)

    @cached_property
    def _tests(self) -> TTest:
        return coefficient_tests(self._fit)

    @cached_property
    def _coefficient_names(self) -> CoefficientNames:
        return CoefficientNames(self._layout)

    def _factor(self, factor: str | None) -> str:
        known = {name: name for name in self._layout.random}
        return self._layout.groups if factor is None else find(factor, known, "grouping factor")

    @property
    def bse(self) -> pd.Series:
        """The standard errors of `params`; zero for a coefficient that `constraints` fix."""
        return self._by_param(self._tests.se)

    @property
    def tvalues(self) -> pd.Series:
        """`params` over `bse`."""
        return self._by_param(self._tests.statistic)

    @property
    def df_coef(self) -> pd.Series:
        """Each coefficient's degrees of freedom; infinite for Z tests."""
        return self._by_param(self._tests.df)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values of `params`."""
        return self._by_param(self._tests.pvalue)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Confidence intervals for `params`.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.

        Returns
        -------
        DataFrame
            The lower and upper limits, in columns 0 and 1 as in statsmodels.

        See Also
        --------
        coefficients

        Examples
        --------
        >>> result.conf_int(alpha=0.1).loc[["ses->mathach"]].round(2)
                         0     1
        ses->mathach  2.24  2.79
        """
        require_alpha(alpha)
        return pd.DataFrame(dict(enumerate(self._tests.interval(alpha))), self._names)

    def coefficients(self, alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate γ, one row per parameter.

        Parameters
        ----------
        alpha : float
            One minus the intervals' confidence level.

        Returns
        -------
        DataFrame
            `outcome`, `path` and `moderator`, then `estimate`, `se`, `df`, `statistic`,
            `pvalue`, `lower` and `upper`.

        See Also
        --------
        standardized, t_test

        Examples
        --------
        >>> result.coefficients().loc["ses->mathach~sector", ["outcome", "path", "moderator"]]
        outcome      mathach
        path             ses
        moderator     sector
        Name: ses->mathach~sector, dtype: str
        """
        layout, limits = self._layout, self.conf_int(alpha)
        labels = [
            (
                layout.outcomes[r.equation].name,
                *(":".join(p) for p in ((r.between, ()) if group_level else (r.within, r.between))),
            )
            for r in layout.params
            for group_level in [layout.outcomes[r.equation].group_level]
        ]
        table = pd.DataFrame(labels, self._names, ["outcome", "path", "moderator"])
        return table.assign(
            path=table["path"].replace("", "Intercept"),
            estimate=self._tests.estimate,
            se=self._tests.se,
            df=self._tests.df,
            statistic=self.tvalues,
            pvalue=self.pvalues,
            lower=limits[0],
            upper=limits[1],
        )

    def cov_params(
        self,
        r_matrix: Any = None,
        column: Any = None,
        scale: float | None = None,
        cov_p: Any = None,
        other: Any = None,
    ) -> Any:
        """The covariance of `params`, or of some or of combinations of them.

        Parameters
        ----------
        r_matrix, scale, cov_p, other : optional
            As in statsmodels.
        column : str, int or list, optional
            The coefficients to keep, by name or position.

        Returns
        -------
        DataFrame
            Or a number for one `column`, and an array with `r_matrix`.

        See Also
        --------
        bse

        Examples
        --------
        >>> result.cov_params(column=["ses->mathach", "minority->mathach"]).round(3)
                           ses->mathach  minority->mathach
        ses->mathach              0.028              0.005
        minority->mathach         0.005              0.058
        """
        places: Any = slice(None)
        if column is not None:
            wanted = np.asarray(column, dtype=object)
            place = self._coefficient_names.place
            places = [place(c) if isinstance(c, str) else c for c in wanted.ravel()]
            column = np.reshape(places, wanted.shape)
        cov = super().cov_params(r_matrix, column, scale, cov_p, other)
        if r_matrix is not None or np.ndim(cov) == 0:
            return cov
        return pd.DataFrame(cov, self._names[places], self._names[places])
