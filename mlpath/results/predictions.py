"""Fitted values, residuals and predictions."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from mlpath.errors import FormulaError, require_choice
from mlpath.formula.names import find
from mlpath.prediction.new_data import NewData
from mlpath.prediction.outcomes import predict
from mlpath.results.base import ResultsBase


class Predictions(ResultsBase):
    @property
    def fittedvalues(self) -> pd.DataFrame:
        """Each outcome's mean under its group's empirical Bayes coefficients.

        It is on the input's index, and missing on rows that were not analysed.
        """
        return self._fit.design.rows.on_input(self._fit.fitted())

    @property
    def resid(self) -> pd.DataFrame:
        """The outcomes less `fittedvalues`."""
        design = self._fit.design
        fitted = self._fit.fitted().items()
        return design.rows.on_input({n: design.columns.product((n,)) - v for n, v in fitted})

    def predict(
        self,
        exog: Any = None,
        *,
        level: str | Sequence[str] = "group",
        mediators: str = "observed",
        linear: bool = False,
        groups: Any = None,
        group_data: Any = None,
    ) -> pd.DataFrame:
        """Predict every outcome.

        Parameters
        ----------
        exog : DataFrame, optional
            New data; by default, the fitted rows. Group-level variables of known groups need not
            be repeated.
        level : {"group", "population"} or list of str
            Add each known group's empirical Bayes residuals, none, or those of the named factors.
            Random effects that are not added, as in an unseen group, are averaged over.
        mediators : {"observed", "predicted"}
            Read earlier outcomes, group-level ones too, from the data, or put their predictions in
            their place.
        linear : bool
            Give the linear predictor of a non-Gaussian outcome, not its mean.
        groups, group_data : optional
            As in `from_formula`, where `exog` lacks them.

        Returns
        -------
        DataFrame
            A column per outcome on the input's index, missing where a predictor is. An equation
            on deviation scores adds the group's observed mean, which an unseen group lacks.

        See Also
        --------
        fittedvalues, simulate

        Examples
        --------
        A minority student in a new Catholic school, whose `ses` is predicted too:

        >>> new = {"minority": [1], "sector": [1]}
        >>> result.predict(new, level="population", mediators="predicted").round(2)
            ses  mathach
        0 -0.25    11.09
        """
        require_choice("mediators", mediators, ("observed", "predicted"))
        factors = self._factors(level)
        if exog is None and not (groups is None and group_data is None):
            raise FormulaError("`groups` and `group_data` describe new data, so pass `exog` too.")
        new = None if exog is None else NewData(self._fit.design, exog, groups, group_data)
        return predict(self._fit, new, factors, mediators == "predicted", linear)

    def _factors(self, level: str | Sequence[str]) -> list[str]:
        known = {name: name for name in self._layout.random}
        if not isinstance(level, list | tuple):
            choices = {name: [name] for name in known} | {"group": list(known), "population": []}
            return find(level, choices, "level")
        return [find(name, known, "grouping factor") for name in level]
