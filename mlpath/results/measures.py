"""The likelihood, and the measures of fit that follow from it."""

import pandas as pd

from mlpath.inference.criteria import Criteria
from mlpath.results.base import ResultsBase


class Measures(ResultsBase):
    @property
    def llf(self) -> float:
        """The log-likelihood, restricted under REML, with all its constants as in lme4."""
        return Criteria.of(self._fit).llf

    @property
    def llf_trace(self) -> pd.Series:
        """The log-likelihood at the start, and after each iteration."""
        return pd.Series(self._fit.estimates.trace, name="llf").rename_axis("iteration")

    @property
    def deviance(self) -> float:
        """Minus twice `llf`."""
        return Criteria.of(self._fit).deviance

    @property
    def n_parameters(self) -> int:
        """The number of parameters as HLM2 counts them: τ and Ψ, and γ under ML."""
        return self._layout.space.variances if self.reml else self.df_modelwc

    @property
    def df_modelwc(self) -> int:
        """The number of all free parameters, which `aic` and `bic` count, infinite ones too."""
        return Criteria.of(self._fit).parameters

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return Criteria.of(self._fit).aic

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, with `nobs` as the sample size."""
        return Criteria.of(self._fit).bic

    @property
    def singular(self) -> bool:
        """Whether some combination of random coefficients has no variance."""
        return self._fit.estimates.ranks != self._layout.space.sizes
