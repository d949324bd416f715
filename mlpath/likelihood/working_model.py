"""The working linear mixed model of iteratively reweighted least squares, at a fit's optimum.

Small-sample corrections that are derived for linear models apply to it, with its weights fixed.
"""

from dataclasses import replace

import numpy as np

from mlpath.arrays import Array
from mlpath.families import GAUSSIAN
from mlpath.likelihood.rows import RowEquation, RowSystem
from mlpath.likelihood.sparse import SeveralFactors
from mlpath.optimise.objective import Dependence, Evaluation, Leverage

# Keeps the information regular where some rows' outcomes are all but certain.
_LEAST_WEIGHT = 1e-8


def working_dependence(system: RowSystem, point: Evaluation, directions: Array) -> Dependence:
    """How γ's covariance depends on the variances, with each row's weight held fixed."""
    return _linearised(system, point).dependence(directions)


def working_leverage(
    system: RowSystem, point: Evaluation, factor: int, reduce_bias: bool
) -> Leverage:
    """The working model's leverage, with the scores of the true likelihood.

    The working residuals give those scores only nearly. Each cluster's are therefore moved, along
    its columns X, until they give them exactly, before Bell and McCaffrey's A is applied.
    """
    linear = _linearised(system, point)
    plain = linear.leverage(factor, False)
    scores = point.scores(factor)[:, system.space.variances :] @ plain.root
    if not reduce_bias:
        return replace(plain, scores=scores)
    reduced = linear.leverage(factor, True)
    moves = np.linalg.pinv(plain.own, 1e-10, hermitian=True) @ (scores - plain.scores)[..., None]
    scores += reduced.scores - plain.scores + ((reduced.shared - plain.shared).mT @ moves)[..., 0]
    return replace(reduced, scores=scores)


def _linearised(system: RowSystem, point: Evaluation) -> Evaluation:
    weighted = map(_weighted, system.equations, _linear_predictors(system, point))
    linear = SeveralFactors(replace(system, equations=tuple(weighted)), reml=False)
    return linear.evaluate(point.theta[: system.space.variances])


def _linear_predictors(system: RowSystem, point: Evaluation) -> list[Array]:
    """Each equation's η, at the random effects' posterior means."""
    equations = system.equations
    gammas = _by_equation(system.coefficients(point.gamma), [e.fixed for e in equations])
    etas = [gamma @ e.fixed for gamma, e in zip(gammas, equations, strict=True)]
    for factor, posterior in enumerate(point.posteriors()):
        columns = [e.random[factor] for e in equations]
        for k, effects in enumerate(_by_equation(posterior.mean, columns)):
            etas[k] += np.einsum("qn,qn->n", effects[:, system.codes[factor]], columns[k])
    return etas


def _by_equation(values: Array, columns: list[Array]) -> list[Array]:
    return np.split(values, np.cumsum([len(each) for each in columns[:-1]], dtype=int))


def _weighted(equation: RowEquation, eta: Array) -> RowEquation:
    """The equation with its rows scaled to an error variance of 1."""
    if equation.family.normal_errors:
        return equation
    score, weight, _ = equation.family.derivatives(equation.outcome, eta)
    scale = np.sqrt(np.maximum(weight, _LEAST_WEIGHT))
    random = tuple(columns * scale for columns in equation.random)
    return RowEquation(GAUSSIAN, score / scale + scale * eta, equation.fixed * scale, random)
