"""Simulation, the bootstrap, and comparisons of models."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlpath.arrays import Array
from mlpath.effects.estimand import COLUMNS, Estimand
from mlpath.effects.questions import effect_set
from mlpath.errors import DataError, FormulaError, require_choice
from mlpath.fitting import Fit
from mlpath.fitting.draws import Parameters, Seed
from mlpath.fitting.estimates import Estimates
from mlpath.inference import bootstrap, likelihood_ratio
from mlpath.inference.fit_test import FitTest, against_full_system
from mlpath.inference.likelihood_ratio import LikelihoodRatio
from mlpath.prediction import simulation
from mlpath.report.effects import EffectsTable, effects_table
from mlpath.results.base import ResultsBase, require_alpha
from mlpath.results.intervals import variance_entries
from mlpath.specification.layout import Layout


class Bootstrap:
    """The replicates of a bootstrap.

    Attributes
    ----------
    kind : str
    failures : int
        Replicates that could not be fitted or did not converge. They are left out.
    singular : int
        Replicates with a singular τ. They stay in.
    """

    def __init__(self, fit: Fit, count: int, kind: str, seed: Seed) -> None:
        require_choice("kind", kind, ("groups", "parametric"))
        self._fit, self._count, self.kind = fit, count, kind
        self._seed = int(np.random.default_rng(seed).integers(2**63))
        self._replicates: dict[int, list[Estimates]] = {}
        found = self._of(fit)
        self.failures = count - len(found)
        self.singular = sum(each.ranks != fit.design.layout.space.sizes for each in found)

    def __repr__(self) -> str:
        return (
            f"<Bootstrap ({self.kind}): {self._count:,} replicates, {self.singular:,} singular, "
            f"{self.failures:,} failed>"
        )

    def _of(self, fit: Fit) -> list[Estimates]:
        """The replicates of the fit, or of a larger model that an effect needs."""
        if id(fit) not in self._replicates:
            found = bootstrap.bootstrap(fit, self._count, self.kind, self._seed)
            if len(found) < 2:
                raise DataError("The bootstrap's replicates could not be fitted.")
            self._replicates[id(fit)] = found
        return self._replicates[id(fit)]

    @property
    def params(self) -> pd.DataFrame:
        """γ, one row per replicate."""
        names = [regressor.name for regressor in self._fit.design.layout.params]
        return pd.DataFrame([each.gamma for each in self._of(self._fit)], columns=names)

    @property
    def variances(self) -> pd.DataFrame:
        """The variances and correlations, one row per replicate."""
        return _variances(self._fit.design.layout, self._of(self._fit))

    @property
    def bse(self) -> pd.Series:
        """The standard deviations of `params`."""
        return self.params.std()

    def coefficients(self, alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate γ with the bootstrap's `se`, percentile limits and `pvalue`."""
        draws = self.params
        block = _percentiles(self._fit.estimates.gamma, draws.to_numpy(), alpha)
        return pd.DataFrame(block, draws.columns, COLUMNS[:-1])

    def variance_intervals(self, alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate variances and correlations with the bootstrap's `se` and percentile limits."""
        draws = self.variances
        estimate = _variances(self._fit.design.layout, [self._fit.estimates]).to_numpy()[0]
        block = _percentiles(estimate, draws.to_numpy(), alpha)
        return pd.DataFrame(block[:, :-1], draws.columns, COLUMNS[:-2])

    def effects(
        self,
        x: str,
        y: str,
        at: Mapping[str, Any] | None = None,
        level: str = "within",
        *,
        contrast: Sequence[Any] | None = None,
        lag: int | str | Sequence[int | str] | None = None,
        alpha: float = 0.05,
    ) -> EffectsTable:
        """Tabulate `PathResults.effects` with the bootstrap's errors and limits."""
        effects = effect_set(self._fit, x, y, at, level, contrast, lag, 0)
        blocks = [self._effects(each, alpha) for each in effects.estimands.values()]
        return effects_table(
            self._fit, effects, pd.DataFrame(np.vstack(blocks), effects.index, COLUMNS)
        )

    def _effects(self, estimand: Estimand, alpha: float) -> Array:
        drawn = Parameters.of(self._of(estimand.fit)).part(estimand.places, estimand.rows)
        block = _percentiles(estimand.estimate, estimand.values(drawn), alpha)
        return np.column_stack([block, estimand.spread])


def _variances(layout: Layout, replicates: Sequence[Estimates]) -> pd.DataFrame:
    drawn, columns = Parameters.of(replicates), {}
    for label, (matrix, a, b) in variance_entries(layout).items():
        cov = getattr(drawn, matrix)
        bound = np.sqrt(cov[:, a, a] * cov[:, b, b])
        columns[label] = (
            cov[:, a, a] if a == b else cov[:, a, b] / np.where(bound > 0, bound, np.nan)
        )
    return pd.DataFrame(columns).rename_axis(columns=["factor", "parameter"])


def _percentiles(estimate: Array, draws: Array, alpha: float) -> Array:
    require_alpha(alpha)
    table = pd.DataFrame(draws)
    error, limits = table.std().to_numpy(), table.quantile([alpha / 2, 1 - alpha / 2]).to_numpy()
    beyond = np.minimum((draws <= 0).sum(axis=0), (draws >= 0).sum(axis=0))
    pvalue = np.minimum(2 * (beyond + 1) / (len(draws) + 1), 1)
    return np.column_stack([estimate, error, *limits, np.where(error > 0, pvalue, np.nan)])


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
        """
        if not isinstance(restricted, Resampling):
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
        """
        return against_full_system(self._fit)
