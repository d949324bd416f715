"""Simulation, the bootstrap, and comparisons of models."""

from typing import Any

import numpy as np
import pandas as pd

from mlpath.errors import FormulaError
from mlpath.fitting.draws import Seed
from mlpath.inference import likelihood_ratio
from mlpath.inference.fit_test import FitTest, against_full_system
from mlpath.inference.likelihood_ratio import LikelihoodRatio
from mlpath.prediction import simulation
from mlpath.results.base import ResultsBase
from mlpath.results.bootstrap import Bootstrap


class Resampling(ResultsBase):
    def simulate(self, seed: Seed = None) -> pd.DataFrame:
        """Draw a new data set from the fitted model.

        Parameters
        ----------
        seed : int or Generator, optional

        Returns
        -------
        DataFrame
            The data with new outcomes on the analysed rows, from new random effects and errors.
            Later equations, and later waves, read the new values.

        See Also
        --------
        bootstrap, predict

        Examples
        --------
        >>> result.simulate(seed=1).shape
        (7185, 5)
        """
        design = self._fit.design
        outcomes = simulation.simulate(design, self._fit.estimates, np.random.default_rng(seed))
        return simulation.as_table(design, outcomes)

    def bootstrap(self, n: int = 1000, kind: str = "groups", *, seed: Seed = 0) -> Bootstrap:
        """Refit the model to many resampled data sets.

        Parameters
        ----------
        n : int
            The number of replicates.
        kind : {"groups", "parametric"}
            Resample whole groups of the outermost factor, or simulate from the fit.
        seed : int or Generator

        Returns
        -------
        Bootstrap
            With `coefficients()`, `variance_intervals()` and `effects()`.

        See Also
        --------
        simulate, effects

        Examples
        --------
        Ten replicates keep this example quick. Intervals need a thousand or more.

        >>> result.bootstrap(10, "parametric").params.shape
        (10, 7)
        """
        return Bootstrap(self._fit, n, kind, seed)

    def compare_lr_test(self, restricted: Any, *, n: int = 999, seed: Seed = 0) -> LikelihoodRatio:
        """Test a nested model against this one.

        REML fits whose fixed parts differ are refitted by ML. Dropping one random coefficient is
        tested against a mixture of chi-squares, and dropping several by a parametric bootstrap.

        Parameters
        ----------
        restricted : PathResults
            The smaller model, fitted to the same rows and outcomes.
        n, seed
            The replicates and seed of that bootstrap.

        Returns
        -------
        LikelihoodRatio
            `statistic`, `pvalue` and `df`.

        See Also
        --------
        fit_test, variance_tests

        Examples
        --------
        Does the slope of `ses` vary over schools?

        >>> varying, fixed = (
        ...     mlpath.PathModel.from_formula(formula, students, "school").fit()
        ...     for formula in ("mathach ~ ses", "mathach ~ ses + (1 | school)")
        ... )
        >>> test = varying.compare_lr_test(fixed)
        >>> print(round(test.statistic, 1), test.df, round(test.pvalue, 2))
        4.8 2 0.06
        """
        if not isinstance(restricted, type(self)):
            raise FormulaError("compare_lr_test needs another result of PathModel.fit().")
        return likelihood_ratio.compare(self._fit, restricted._fit, n, seed)

    def fit_test(self) -> FitTest:
        """Test the model against the full recursive system.

        That system has every omitted path from either level as a fixed one, and a free error
        covariance between outcomes that have no causal order.

        Returns
        -------
        FitTest
            The ML likelihood ratio's `statistic`, `df` and `pvalue_chi2`, and a `pvalue` that keeps
            its level in small samples. A model that omits nothing has no `df` and no p-values.

        See Also
        --------
        compare_lr_test

        Examples
        --------
        This model leaves out the path from `sector` to `ses`, and should not.

        >>> test = result.fit_test()
        >>> print(test.df, test.pvalue < 0.001)
        1 True
        """
        return against_full_system(self._fit)
