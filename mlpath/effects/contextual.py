"""A predictor's direct path within groups, between them, and the difference."""

from dataclasses import replace

import numpy as np

from mlpath.design.record import Design
from mlpath.effects.between_model import holds_observed_mean
from mlpath.effects.estimand import combine, tabulate
from mlpath.effects.linear import linear_effects
from mlpath.effects.questions import EffectSet, as_fitted, questions_of, structure_of
from mlpath.effects.slopes import NotLinear
from mlpath.effects.structure import Structure
from mlpath.errors import DataError, FormulaError
from mlpath.fitting import Fit
from mlpath.fitting.record import BetweenPath

_LABELS = ("within", "between", "contextual")
_FROM_WITHIN_AND_BETWEEN = np.array([[1, 0], [0, 1], [-1, 1]])


def contextual_effects(fit: Fit, x: str, y: str, factor: str | None = None) -> EffectSet:
    """On the scale of the linear predictor, with the equation's other predictors held."""
    design = fit.design
    question, *others = questions_of(design, x, y, None, "between", None, None)[1].values()
    try:
        if others or not isinstance(question.end, str) or question.cause.factor(design):
            raise NotLinear(x)
        question = replace(question, factor=factor or question.factor)
        observed = holds_observed_mean(design, question.cause, question.outcome)
        # Only a lagged model has initial values, which move with an observed mean.
        question = replace(question, fitted=observed and not design.graph.lagged_outcomes)
        between = _direct_only(structure_of(fit, question))
        within = _direct_only(as_fitted(between.fit, replace(question, factor=None), fit))
        if not within.routes:
            raise NotLinear(x)
        parts = [linear_effects(each, 0, link_scale=True) for each in (within, between)]
    except NotLinear:
        raise FormulaError(
            f"Contextual effects need one linear level-1 path from '{x}' to '{y}'. For any other, "
            "compare effects() with effects(level='between')."
        ) from None
    parts[1] = replace(parts[1], unbounded=between.unbounded())
    weights = np.kron(_FROM_WITHIN_AND_BETWEEN, [1, 0])
    return EffectSet((), {(): combine(parts, weights, _LABELS)}, [question])


def between_paths(fit: Fit) -> list[BetweenPath]:
    """The between-group paths of the mediators that some group-level variable moves."""
    if fit.memo.between_paths is None:
        fit.memo.between_paths = []
        for source, target, factor in (
            _mediating_paths(fit.design) if fit.design.has_moments else ()
        ):
            try:
                (estimand,) = contextual_effects(fit, source, target, factor).estimands.values()
            except (DataError, FormulaError):
                # The effects that would use this path are refused, or are no products of paths.
                continue
            within, between, _ = tabulate(estimand, 0.05, 0)
            fit.memo.between_paths.append(
                BetweenPath(source, target, factor, within[0], *between[[0, 1, 4]])
            )
    return fit.memo.between_paths


def _mediating_paths(design: Design) -> list[tuple[str, str, str]]:
    layout, graph, found = design.layout, design.graph, dict[tuple[str, str, str], None]()
    typed = set(design.specification.system.expressions)
    for k in layout.individual:
        for j in sorted(graph.parents(k).intersection(layout.individual)):
            upstream = {j, *graph.ancestors(j)}
            for piece in (p for r in layout.params if r.equation in upstream for p in r.between):
                if design.expression_of(piece) in typed:
                    factor = design.coarsest(layout.constant_within[piece])
                    found[layout.outcomes[j].name, layout.outcomes[k].name, factor] = None
    return list(found)


def _direct_only(structure: Structure) -> Structure:
    """Without the routes through mediators, and without what lags carry over."""
    nodes = structure.nodes.items()
    moving = {name for name, node in nodes if node.label is None} | {structure.end}
    return replace(structure, moving=moving, over_time=False)
