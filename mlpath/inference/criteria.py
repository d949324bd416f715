"""A fit's likelihood, and the information criteria that follow from it."""

from dataclasses import dataclass

import numpy as np

from mlpath.fitting import Fit


@dataclass(frozen=True)
class Criteria:
    """A log-likelihood, with the numbers of free parameters and of rows."""

    llf: float
    parameters: int
    nobs: int

    @classmethod
    def of(cls, fit: Fit) -> "Criteria":
        count = fit.design.layout.parameters.free_count
        return cls(float(fit.estimates.trace[-1]), count, fit.design.nobs)

    @property
    def deviance(self) -> float:
        return -2 * self.llf

    @property
    def aic(self) -> float:
        return self.deviance + 2 * self.parameters

    @property
    def bic(self) -> float:
        return self.deviance + float(np.log(self.nobs)) * self.parameters
