"""Fitted values, residuals and predictions."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from mlpath.arrays import Array
from mlpath.design.predictor import (
    Effects,
    PredictionRows,
    linear_predictor,
    unresolved_variance,
    with_values,
)
from mlpath.errors import FormulaError, require_choice
from mlpath.families.responses import mean_response
from mlpath.formula.names import find
from mlpath.prediction.new_data import NewData
from mlpath.results.base import ResultsBase
from mlpath.specification.arguments import GAUSSIAN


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
        """
        require_choice("mediators", mediators, ("observed", "predicted"))
        fit, design, factors = self._fit, self._fit.design, self._factors(level)
        effects = {name: fit.effects[name].mean for name in factors}
        if exog is None and not (groups is None and group_data is None):
            raise FormulaError("`groups` and `group_data` describe new data, so pass `exog` too.")
        new = None if exog is None else NewData(design, exog, groups, group_data)
        equations, chained = design.specification.system.equations, mediators == "predicted"
        predictions: dict[str, Array] = {}
        replaced: dict[str, Array] = {}
        individual = design.layout.individual
        among_groups = range(len(individual), len(equations)) if chained else ()
        for k in (*among_groups, *individual):
            name, sample = equations[k].name, design.rows if new is None else new.sample(k, factors)
            for mediator, values in replaced.items():
                sample = with_values(sample, mediator, values)
            unchanged = new is None and not replaced
            frame = (
                PredictionRows.fitted(design) if unchanged else PredictionRows.of(design, k, sample)
            )
            eta, mean = self._respond(k, frame, effects)
            if k in individual:
                predictions[name] = sample.spread(eta if linear else mean)
            if chained and any(other.reads(equations[k]) for other in equations):
                if not equations[k].outcome.bare:
                    raise FormulaError(
                        f"mediators='predicted' cannot recover a column from '{name}'. "
                        "Store the transformed outcome as a column."
                    )
                if new is None:
                    replaced[name] = mean
                else:
                    new.fill(name, sample.spread(mean))
        return pd.DataFrame(predictions, sample.index)

    def _respond(self, k: int, frame: PredictionRows, effects: Effects) -> tuple[Array, Array]:
        """Equation k's linear predictor and mean."""
        design, estimates = self._fit.design, self._fit.estimates
        outcome = design.layout.outcomes[k]
        eta = linear_predictor(design, k, frame, estimates.gamma, effects)
        if outcome.deviation:
            eta = eta + frame.known(design.centres.by_group[outcome.name,])
        if outcome.family == GAUSSIAN:
            return eta, eta
        spread = unresolved_variance(design, k, frame, estimates.tau, effects)
        return eta, mean_response(outcome.family, eta, spread)

    def _factors(self, level: str | Sequence[str]) -> list[str]:
        known = {name: name for name in self._layout.random}
        if not isinstance(level, list | tuple):
            choices = {name: [name] for name in known} | {"group": list(known), "population": []}
            return find(level, choices, "level")
        return [find(name, known, "grouping factor") for name in level]
