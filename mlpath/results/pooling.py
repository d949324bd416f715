"""The multilevel estimates beside those that pool the groups or keep them apart."""

import pandas as pd

from mlpath.errors import require_choice
from mlpath.fitting import Fit
from mlpath.pooling import estimators
from mlpath.pooling.least_squares import LeastSquares
from mlpath.results.base import ResultsBase
from mlpath.results.groups import names_of


class Pooling(ResultsBase):
    def compare_pooling(self, by_group: bool = False, *, cov_type: str = "cluster") -> pd.DataFrame:
        """Set the multilevel estimates beside four regressions with no random effects.

        `pooled` ignores the groups, and `within` gives each a dummy. `unpooled` is the mean of the
        groups' own regressions, and `two_stage` regresses those on the group-level predictors.
        Both leave out the groups that have no unique finite estimate. Each regression is in its
        equation's family: least squares, logit, probit or Poisson. With several factors, the
        groups are the model's `groups`.

        Parameters
        ----------
        by_group : bool
            Give each group's coefficients in place of γ.
        cov_type : {"cluster", "nonrobust"}
            The regressions' standard errors. By default they hold when coefficients vary over
            groups: clustered (CR1) for `pooled` and `within`, and HC2 across groups for the other
            two. Nested factors cluster all four by the outermost, and crossed ones by each.
            ``"nonrobust"`` gives the textbook errors, which assume independent rows in the first
            two and are then usually too small.

        Returns
        -------
        DataFrame
            By parameter: `pooled`, `within`, `unpooled`, `two_stage` and `multilevel`, each
            followed by its `_se`. A value is missing where an estimator has no such parameter:
            `within` has no intercepts, and `unpooled` has no moderators, nor a path's value where
            uncentred ones are zero.

            With `by_group`, by `group` and `coefficient`: `n`; `pooled`, at the group's
            predictors; `unpooled`; `unpooled_se`, from the error variance of all groups' own
            regressions; `multilevel`, the empirical Bayes coefficient; and `pooling_factor`, the
            share of the coefficient's variance τ that the group's data leave unresolved. It is
            σ² / (σ² + nτ) for a lone Gaussian random intercept, and 1 for a fixed coefficient.

        See Also
        --------
        ols_params, plot_shrinkage

        Examples
        --------
        >>> table = result.compare_pooling()
        >>> table.loc[["minority->ses"], ["pooled", "within", "multilevel"]].round(2)
                       pooled  within  multilevel
        minority->ses   -0.47   -0.34       -0.35
        """
        require_choice("cov_type", cov_type, ("cluster", "nonrobust"))
        fit, robust = self._fit, cov_type == "cluster"
        if by_group:
            return pooling_by_group(fit)
        fits = (
            *estimators.common_fits(fit.design, robust),
            *estimators.separate_fits(fit.design, robust),
            LeastSquares(fit.estimates.gamma, self._tests.se),
        )
        columns = {}
        names = ("pooled", "within", "unpooled", "two_stage", "multilevel")
        for name, each in zip(names, fits, strict=True):
            columns[name], columns[f"{name}_se"] = each.estimate, each.se
        return pd.DataFrame(columns, self._names)


def pooling_by_group(fit: Fit) -> pd.DataFrame:
    index = pd.MultiIndex.from_product(
        [fit.design.groups.labels.to_flat_index(), names_of(fit.design.layout.coefficients)],
        names=["group", "coefficient"],
    )
    found = estimators.by_group(fit)
    return pd.DataFrame({name: values.T.ravel() for name, values in found.items()}, index)
