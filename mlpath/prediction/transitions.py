"""First-order Markov transition probabilities of a binary state."""

import numpy as np

from mlpath.arrays import Array
from mlpath.design.predictor import PredictionRows, linear_predictor, unresolved_variance
from mlpath.design.scenario import altered, inputs_of
from mlpath.fitting import Fit
from mlpath.formula.expressions import Lag
from mlpath.specification import needs
from mlpath.specification.needs import Need


def event_probabilities(fit: Fit, k: int, by_group: bool) -> Array:
    """The chance of the event after each state, as (2,) or, by group, (J, 2).

    Both are averaged over the analysed rows' other predictors. The first is also averaged over the
    random effects; the second uses each group's empirical Bayes coefficients.
    """
    design, outcome = fit.design, fit.design.layout.outcomes[k]
    used = {
        n for r in design.layout.regressors_of(k) for p in r.pieces for n in inputs_of(design, p)
    }
    lags = [
        source.text
        for expression in design.expressions.values()
        for source in expression.inputs
        if source == Lag(source.text, outcome.name, 1)
    ]
    if not outcome.family.binary or not used & set(lags):
        subject = f"A transition matrix from lag({outcome.name})"
        raise needs.TRANSITIONS.refusal(Need.LAGGED_STATE, subject)
    effects = {name: each.mean for name, each in fit.random_effects.items()} if by_group else {}
    chances = []
    for state in (0.0, 1.0):
        frame = altered(
            design,
            k,
            PredictionRows.fitted(design),
            np.arange(design.nobs),
            dict.fromkeys(lags, state),
        )
        eta = linear_predictor(design, k, frame, fit.estimates.gamma, effects)
        variance = unresolved_variance(design, k, frame, fit.estimates.tau, effects)
        chance = outcome.family.marginal_mean(eta, variance)
        chances.append(design.rows.groups.means(chance) if by_group else chance.mean())
    return np.array(chances).T
