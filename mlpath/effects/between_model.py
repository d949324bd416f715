"""The model that effects between groups are read from.

The mediators and covariates get latent means (Preacher, Zyphur and Zhang 2010), and the values that
a panel starts from get regressions.
"""

from collections.abc import Collection
from itertools import combinations, compress

import numpy as np

from mlpath.design.record import Design
from mlpath.design.revision import Revision
from mlpath.design.stored_columns import copy_of, stored_columns
from mlpath.effects.causes import Cause
from mlpath.effects.completion import AS_FITTED, add_means, is_time, refit, with_ancestors
from mlpath.errors import DataError, FormulaError, listing
from mlpath.fitting import Fit
from mlpath.fitting.draws import symmetric_roots
from mlpath.formula.expressions import Expression, GroupStatistic, Lag
from mlpath.likelihood.scaling import new_columns
from mlpath.specification.layout import Interaction, Regressor

# Each latent mean is a random intercept that covaries with all the others.
_MOST_LATENT_COVARIATES = 10
_GROUPS_PER_LATENT_COVARIATE = 5
# The least share of a column's standard deviation that others must leave unexplained. A covariate
# has its observed mean to fall back on, so it need not strain the fit, as raw powers would.
_CAUSES_SHARE, _COVARIATES_SHARE = 1e-3, 5e-2


def between_model(
    given: Fit, cause: Cause, ends: Collection[int], moved: Collection[int], factor: str
) -> Fit:
    """The model for a cause that is set for whole groups, and moves the outcomes `moved`."""
    design = given.design
    revision = Revision(design, with_ancestors(design, ends))
    level_1 = revision.individual
    read = {j for k in level_1 for j in design.graph.parents(k, over_time=True) - {k}}
    mediators = [j for j in level_1 if j in moved and j in read and j not in ends]
    varying = (
        r for r in revision.params if r.within and not design.is_constant_within(r.column, factor)
    )
    pieces = (piece for r in varying for piece in r.within)
    means = mediators or any(_reads(design.expression_of(p), cause.inputs) for p in pieces)
    initial = _initial_values(revision, moved)

    def revise() -> None:
        if means:
            _add_group_level_model(revision, cause, mediators, factor)
        _regress_initial_values(revision, initial)

    question = f"between {cause.name} {sorted(ends)} {sorted(moved)} {factor}"
    return refit(given, question, revision, revise) if means or initial else given


def holds_observed_mean(design: Design, cause: Cause, end: str) -> bool:
    """Whether an outcome's equation has the cause's observed group mean among its terms."""
    k = [outcome.name for outcome in design.layout.outcomes].index(end)
    return not _observed_means(Revision(design, [k]), [k]).isdisjoint(cause.inputs)


def _add_group_level_model(
    revision: Revision, cause: Cause, mediators: list[int], factor: str
) -> None:
    """Give every intercept all group-level predictors, and every level-1 predictor a mean.

    The means are latent, unless the model already holds an observed mean of a mediator.
    """
    design, graph, level_1 = revision.design, revision.design.graph, revision.individual
    observed = _observed_means(revision, level_1)
    shared = [
        r.between for r in revision.params if r.equation in level_1 and _precedes_level_1(design, r)
    ]
    moved = list(mediators)
    if not any(graph.explained[j] & observed for j in mediators):
        observed |= _observed_means(revision, revision.outcomes) & cause.inputs
        moved += _add_latent_means(revision, cause, mediators, factor, observed)
    plain = (r for r in revision.params if len(r.pieces) == 1 and r.within)
    centred = [r for r in plain if design.is_constant_within(r.column, factor)]
    for k in revision.individual:
        revision.add_to_intercept(k, revision.new_columns(k, [*revision.constant(k), *shared]))
        revision.add_paths(k, centred)
    for k in level_1:
        if terms := {":".join(r.within): None for r in add_means(revision, k, factor, moved)}:
            raise DataError(
                f"This effect must hold the group means of {listing(terms)} "
                f"fixed, and '{factor}' has too few groups for that. {AS_FITTED}"
            )


def _observed_means(revision: Revision, equations: Collection[int]) -> set[str]:
    """The variables whose observed group means some equations hold."""
    design, found = revision.design, set[str]()
    singles = [r.within[0] for r in revision.params if len(r.within) == 1]
    stored = {**stored_columns(design, singles), **design.layout.stored}
    for piece in (p for r in revision.params if r.equation in equations for p in r.between):
        for source in design.expression_of(piece).inputs:
            if isinstance(source, GroupStatistic) and source.statistic == "group_mean":
                found |= source.argument.names | source.argument.lagged
            elif source.text in stored and not stored[source.text].own:
                found |= design.expression_of(stored[source.text].variable).names
    return found


def _precedes_level_1(design: Design, r: Regressor) -> bool:
    """Whether no level-1 outcome is among the ancestors of a regressor's group-level part."""
    graph = design.graph
    sources = {j for piece in r.between for j in graph.sources(design.expression_of(piece), True)}
    return with_ancestors(design, sources).isdisjoint(design.layout.individual)


def _add_latent_means(
    revision: Revision, cause: Cause, mediators: list[int], factor: str, observed: set[str]
) -> list[int]:
    """Uncentre the predictors and let all intercepts covary. Returns the cause's new equations."""
    design = revision.design
    for j in mediators:
        _require_different_means(revision, (revision.outcomes[j].name,), factor)
    pieces = _latent_predictors(revision, cause, factor, observed)
    added = {piece: revision.add_equation(piece) for piece in pieces}
    revision.error_pairs += combinations(added.values(), 2)
    own = [k for piece, k in added.items() if _reads(design.expression_of(piece), cause.inputs)]
    _uncentre(revision, {revision.outcomes[k].name for k in (*mediators, *own)}, factor)
    levels = design.levels
    nested = [f for f in levels if f in levels[factor].parents or factor in levels[f].parents]
    for k in revision.individual:
        revision.outcomes[k] = revision.outcomes[k].on_raw_scores()
        for each in (factor, *(nested if k in added.values() else ())):
            if len(levels[each].sizes) < design.nobs:
                revision.add_random(each, k)
    for each in levels:
        revision.join_blocks(each)
    return own


def _uncentre(revision: Revision, moved: Collection[str], factor: str) -> None:
    """Put the raw values of the variables that have equations in place of centred ones."""
    design, members = revision.design, revision.random[factor]
    # Variances by kind of group give way to one intercept, which is the latent mean's residual.
    for r in [r for r in members if r.between and not r.within]:
        if all(factor in revision.levels_of(piece) for piece in r.between):
            del members[r]
    for r in [r for r in revision.params if len(r.within) == 1]:
        others = (revision.outcomes[k].name for k in revision.individual if k != r.equation)
        copy = copy_of(design, r.within[0], others)
        by_hand = (copy.variable,) if copy and copy.mean else None
        reads_outcome = copy or design.graph.sources(design.expression_of(r.within[0]))
        if by_hand or (r.centring == "group" and reads_outcome):
            revision.replace_column(r.equation, r.column, by_hand or r.within, None)
            if r.between and copy and copy.variable in moved:
                _moderate_mean(revision, r, copy.variable, factor)


def _moderate_mean(revision: Revision, r: Regressor, variable: str, factor: str) -> None:
    """A centred path is moderated within groups only, so the mean's path must be free to differ.

    A random term does that for the latent mean. In an equation that is not Gaussian it would add a
    dimension to the integral, and the observed mean stands in.
    """
    if revision.outcomes[r.equation].family.normal_errors:
        revision.add_random(factor, r.equation, r.between)
    elif mean := revision.group_mean((variable,), factor):
        wanted = revision.new_columns(r.equation, [(mean, *r.between)], [(mean,)])
        revision.add_to_intercept(r.equation, wanted)


def _latent_predictors(
    revision: Revision, cause: Cause, factor: str, observed: set[str]
) -> list[str]:
    """The cause's columns, and then the covariates' whose groups differ most."""
    design = revision.design
    pooled, places = design.statistics.moments.pooled, design.statistics.places
    columns = {r.within[0]: r for r in revision.params if len(r.within) == 1}
    own, clustering = list[str](), dict[str, float]()
    outcomes = [revision.outcomes[k].name for k in revision.individual]
    for piece, r in columns.items():
        expression, a = design.expression_of(piece), places[piece,]
        if (
            design.graph.sources(expression, over_time=True)
            or _reads(expression, observed)
            or design.is_constant_within((piece,), factor)
            or copy_of(design, piece, (*outcomes, *own, *clustering))
        ):
            continue
        if _reads(expression, cause.inputs):
            _require_different_means(revision, (piece,), factor)
            own.append(piece)
        elif not is_time(design, r) and (mean := revision.group_mean((piece,), factor)):
            clustering[piece] = np.var(revision.values((mean,))) / pooled[a, a]
    # A predictor that is also lagged would need an equation for its history.
    if any(each.lagged for each in design.specification.system.expressions):
        return []
    room = min(
        _MOST_LATENT_COVARIATES, len(design.levels[factor].sizes) // _GROUPS_PER_LATENT_COVARIATE
    )
    if _distinct_within(design, own, factor, _CAUSES_SHARE) != own:
        raise FormulaError(
            f"The columns made from '{cause.name}' determine one another, so they cannot all have "
            f"latent means. Put group_mean({cause.name}) in the model, and observed means take "
            "the place of latent ones."
        )
    ranked = sorted(clustering, key=clustering.__getitem__, reverse=True)
    distinct = _distinct_within(design, [*own, *ranked], factor, _COVARIATES_SHARE)
    chosen = [piece for piece in distinct if piece in clustering][:room]
    return [*(piece for piece in clustering if piece in chosen), *own]


def _distinct_within(design: Design, pieces: list[str], factor: str, share: float) -> list[str]:
    """The columns that earlier ones do not determine, as a spline does its variable, or age a wave.

    An equation for one of the others would have no error of its own.
    """
    if len(pieces) < 2:
        return pieces
    moments, places = design.statistics.moments, [design.statistics.places[p,] for p in pieces]
    cross = moments.pooled[np.ix_(places, places)]
    if factor != design.layout.groups:
        between = np.cov(moments.means[places], aweights=moments.weight, ddof=0)
        cross = cross + moments.weight.sum() * between
    return list(compress(pieces, new_columns(symmetric_roots(cross[None])[0], 0, share)))


def _require_different_means(revision: Revision, column: Interaction, factor: str) -> None:
    if revision.group_mean(column, factor) is None:
        raise DataError(
            f"'{column[0]}' has the same mean in every group, so it has no effects between "
            "groups. Use raw scores."
        )


def _reads(expression: Expression, variables: Collection[str]) -> bool:
    return not (expression.names | expression.lagged).isdisjoint(variables)


def _initial_values(revision: Revision, moved: Collection[int]) -> list[str]:
    """The pieces that hold the values from which some outcomes start."""
    design = revision.design
    variables = {name for k in moved for name in design.graph.explained[k]}
    return [
        piece
        for piece in dict.fromkeys(piece for r in revision.params for piece in r.between)
        for source in design.expression_of(piece).inputs[:1]
        if isinstance(source, Lag) and source.initial and source.column in variables
    ]


def _regress_initial_values(revision: Revision, pieces: list[str]) -> None:
    """A lasting cause has moved the values that a panel starts from, so they need regressions."""
    design = revision.design
    predictors = [
        r.between
        for r in revision.params
        if r.equation in revision.individual and set(r.between).isdisjoint(pieces)
        if any(piece in revision.means for piece in r.between) or _precedes_level_1(design, r)
    ]
    for piece in pieces:
        k, levels = revision.add_equation(piece, group_level=True), set(revision.levels_of(piece))
        own = [
            each for each in predictors if all(levels <= set(revision.levels_of(p)) for p in each)
        ]
        revision.add_to_intercept(k, revision.new_columns(k, own))
        predictors.append((piece,))
        for outer in design.levels[design.coarsest(levels)].parents:
            if revision.spare_groups(k, outer) > 1:
                revision.add_random(outer, k)
