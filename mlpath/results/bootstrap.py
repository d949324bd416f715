"""The object that `bootstrap()` returns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlpath.arrays import Array
from mlpath.effects.estimand import COLUMNS, Estimand, with_sd
from mlpath.effects.questions import effect_set
from mlpath.errors import DataError, require_choice
from mlpath.fitting import Fit
from mlpath.fitting.draws import Parameters, Seed
from mlpath.fitting.estimates import Estimates
from mlpath.inference import bootstrap
from mlpath.report.effects import EffectsTable, effects_table
from mlpath.results.base import require_alpha


class Bootstrap:
    """The replicates of a bootstrap.

    Attributes
    ----------
    kind : str
    failures : int
        Replicates that could not be fitted or did not converge. They are left out.
    singular : int
        Replicates with a singular τ. They stay in.

    See Also
    --------
    PathResults.bootstrap

    Examples
    --------
    The examples of all methods use these replicates. Real intervals need a thousand or more.

    >>> replicates = result.bootstrap(10)
    >>> replicates.kind, replicates.failures
    ('groups', 0)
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
        return bootstrap.variance_replicates(self._of(self._fit))

    @property
    def bse(self) -> pd.Series:
        """The standard deviations of `params`."""
        return self.params.std()

    def coefficients(self, alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate γ with the bootstrap's `se`, percentile limits and `pvalue`.

        Examples
        --------
        >>> replicates.coefficients().columns.tolist()
        ['estimate', 'se', 'lower', 'upper', 'pvalue']
        """
        require_alpha(alpha)
        draws = self.params
        block = bootstrap.percentiles(self._fit.estimates.gamma, draws.to_numpy(), alpha)
        return pd.DataFrame(block, draws.columns, COLUMNS[:-1])

    def variance_intervals(self, alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate variances and correlations with the bootstrap's `se` and percentile limits.

        Examples
        --------
        >>> replicates.variance_intervals().loc["error", "estimate"].round(1)
        parameter
        ses         0.4
        mathach    35.8
        Name: estimate, dtype: float64
        """
        require_alpha(alpha)
        draws = self.variances
        estimate = bootstrap.variance_replicates([self._fit.estimates]).to_numpy()[0]
        block = bootstrap.percentiles(estimate, draws.to_numpy(), alpha)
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
        """Tabulate `PathResults.effects` with the bootstrap's errors and limits.

        Examples
        --------
        >>> replicates.effects("minority", "mathach").index.tolist()
        ['direct', 'minority->ses->mathach', 'indirect', 'total']
        """
        require_alpha(alpha)
        effects = effect_set(self._fit, x, y, at, level, contrast, lag, 0)
        blocks = [self._effects(each, alpha) for each in effects.estimands.values()]
        return effects_table(
            self._fit, effects, pd.DataFrame(np.vstack(blocks), effects.index, COLUMNS)
        )

    def _effects(self, estimand: Estimand, alpha: float) -> Array:
        drawn = Parameters.of(self._of(estimand.fit)).part(estimand.places, estimand.rows)
        block = bootstrap.percentiles(estimand.estimate, estimand.values(drawn), alpha)
        return with_sd(estimand, block)
