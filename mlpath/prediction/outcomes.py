"""Each outcome's prediction, with the mediators observed or predicted in their turn."""

from collections.abc import Sequence

import pandas as pd

from mlpath.arrays import Array
from mlpath.design.predictor import (
    Effects,
    PredictionRows,
    linear_predictor,
    unresolved_variance,
    with_values,
)
from mlpath.errors import FormulaError
from mlpath.fitting import Fit
from mlpath.prediction.new_data import NewData


def predict(
    fit: Fit, new: NewData | None, factors: Sequence[str], chained: bool, linear: bool
) -> pd.DataFrame:
    """Predict the fitted rows or `new` ones, with the empirical Bayes residuals of `factors`.

    If `chained`, the equations go in causal order, and each reads the earlier ones' predictions.
    """
    design, effects = fit.design, {name: fit.random_effects[name].mean for name in factors}
    equations = design.specification.system.equations
    predictions: dict[str, Array] = {}
    replaced: dict[str, Array] = {}
    individual = design.layout.individual
    among_groups = design.layout.among_groups if chained else []
    for k in (*among_groups, *individual):
        name, sample = equations[k].name, design.rows if new is None else new.sample(k, factors)
        for mediator, values in replaced.items():
            sample = with_values(sample, mediator, values)
        unchanged = new is None and not replaced
        frame = PredictionRows.fitted(design) if unchanged else PredictionRows.of(design, k, sample)
        eta, mean = _respond(fit, k, frame, effects)
        if k in individual:
            predictions[name] = sample.to_input_rows(eta if linear else mean)
        if chained and any(other.reads(equations[k]) for other in equations):
            if not equations[k].outcome.bare:
                raise FormulaError(
                    f"mediators='predicted' cannot recover a column from '{name}'. "
                    "Store the transformed outcome as a column."
                )
            if new is None:
                replaced[name] = mean
            else:
                new.fill(name, sample.to_input_rows(mean))
    return pd.DataFrame(predictions, sample.index)


def _respond(fit: Fit, k: int, frame: PredictionRows, effects: Effects) -> tuple[Array, Array]:
    """Equation k's linear predictor and mean."""
    design, estimates = fit.design, fit.estimates
    outcome = design.layout.outcomes[k]
    eta = linear_predictor(design, k, frame, estimates.gamma, effects)
    if outcome.family.normal_errors:
        return eta, eta
    variance = unresolved_variance(design, k, frame, estimates.tau, effects)
    return eta, outcome.family.marginal_mean(eta, variance)
