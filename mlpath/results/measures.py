"""The likelihood, and the measures of fit that follow from it."""

import numpy as np
import pandas as pd

from mlpath.results.base import ResultsBase


class Measures(ResultsBase):
    @property
    def llf(self) -> float:
        """The log-likelihood, restricted under REML, with all its constants as in lme4."""
        return float(self._fit.estimates.trace[-1])

    @property
    def llf_trace(self) -> pd.Series:
        """The log-likelihood at the start, and after each iteration."""
        return pd.Series(self._fit.estimates.trace, name="llf").rename_axis("iteration")

    @property
    def deviance(self) -> float:
        """Minus twice `llf`."""
        return -2 * self.llf

    @property
    def n_parameters(self) -> int:
        """The number of parameters as HLM2 counts them: τ and Ψ, and γ under ML."""
        return self._layout.space.variances if self.reml else self.df_modelwc

    @property
    def df_modelwc(self) -> int:
        """The number of all free parameters, which `aic` and `bic` count, infinite ones too."""
        infinite = sum(outcome.infinite for outcome in self._layout.outcomes)
        return self._layout.space.variances + len(self._names) + infinite

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return self.deviance + 2 * self.df_modelwc

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, with `nobs` as the sample size."""
        return self.deviance + float(np.log(self.nobs)) * self.df_modelwc

    @property
    def singular(self) -> bool:
        """Whether some combination of random coefficients has no variance."""
        return self._fit.estimates.ranks != self._layout.space.sizes
