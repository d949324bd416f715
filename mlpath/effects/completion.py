"""The model that an effect is read from: the user's, with the terms that the question needs.

Within groups, every level-1 predictor needs its group mean beside it (Mundlak's device).
Between groups, the mediators and covariates need latent means (Preacher, Zyphur and Zhang 2010).
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

import numpy as np

from mlpath.design.record import Design
from mlpath.design.revision import Revision
from mlpath.design.scenario import inputs_of
from mlpath.design.stored_columns import copy_of, stored_columns
from mlpath.effects.causes import Cause
from mlpath.errors import DataError, FormulaError, listing
from mlpath.fitting import Fit, fit
from mlpath.fitting.record import WITHIN
from mlpath.formula.expressions import Expression, GroupStatistic, Lag
from mlpath.specification.arguments import GAUSSIAN
from mlpath.specification.layout import Interaction, Regressor

AS_FITTED = "level='fitted' multiplies the paths as they were fitted."
# Each latent mean is a random intercept that covaries with all the others.
_MOST_LATENT_COVARIATES = 10
_GROUPS_PER_LATENT_COVARIATE = 5
# Added means must leave this many of the groups to estimate a variance, and this share.
_SPARE_GROUPS, _SPARE_SHARE = 3, 1 / 3


def within_model(given: Fit, end: int) -> Fit:
    """The model of an outcome and its ancestors, with no path that mixes two levels."""
    design = given.design
    revision = Revision(design, _with_ancestors(design, [end]))
    factors = [name for name, level in design.levels.items() if len(level.sizes) < design.nobs]
    outer = {parent for name in factors for parent in design.levels[name].parents}
    mixing = [
        (k, factor)
        for factor in factors
        for k in revision.individual
        if factor not in outer and _needing_means(revision, k, factor, between=False)
    ]

    def revise() -> None:
        for k, factor in mixing:
            crowded = _add_means(revision, k, factor)
            # Centring does as well and needs no spare groups. Another factor that lacks them has
            # so few levels that the differences between those carry next to no weight.
            for r in crowded if factor == design.layout.groups else ():
                revision.replace_column(k, r.column, r.within, "group")

    question = f"{WITHIN} {design.layout.outcomes[end].name}"
    return _refit(given, question, revision, revise) if mixing else given


def between_model(
    given: Fit, cause: Cause, ends: Collection[int], moved: Collection[int], factor: str
) -> Fit:
    """The model for a cause that is set for whole groups, and moves the outcomes `moved`."""
    design = given.design
    revision = Revision(design, _with_ancestors(design, ends))
    level_1 = revision.individual
    read = {j for k in level_1 for j in design.graph.parents(k, over_time=True) - {k}}
    mediators = [j for j in level_1 if j in moved and j in read and j not in ends]
    pieces = (piece for r in revision.params for piece in r.within)
    means = mediators or any(_reads(design.expression_of(p), cause.inputs) for p in pieces)
    initial = _initial_values(revision, moved)

    def revise() -> None:
        if means:
            _add_group_level_model(revision, cause, mediators, factor)
        _regress_initial_values(revision, initial)

    question = f"between {cause.name} {sorted(ends)} {sorted(moved)} {factor}"
    return _refit(given, question, revision, revise) if means or initial else given


def prepare_within_models(given: Fit) -> None:
    """Fit what effects along linear routes will need, while the rows are still there."""
    layout = given.design.layout
    if given.design.has_moments and not given.design.without_data().has_moments:
        for k in (k for k in layout.individual if layout.outcomes[k].family == GAUSSIAN):
            with suppress(DataError):
                within_model(given, k)


def holds_observed_mean(design: Design, cause: Cause, end: str) -> bool:
    """Whether an outcome's equation has the cause's observed group mean among its terms."""
    k = [outcome.name for outcome in design.layout.outcomes].index(end)
    return not _observed_means(Revision(design, [k]), [k]).isdisjoint(cause.inputs)


def _refit(given: Fit, question: str, revision: Revision, revise: Callable[[], None]) -> Fit:
    if question not in given.memo.refits:
        if not given.design.has_moments:
            raise DataError(
                f"This effect needs a larger model, but {given.design.without_rows}. {AS_FITTED}"
            )
        revise()
        given.memo.refits[question] = (
            _fitted(given, revision.finish()) if revision.changed else None
        )
    return given.memo.refits[question] or given


def _fitted(given: Fit, design: Design) -> Fit:
    for other in given.memo.refits.values():
        if other is not None and other.design.layout == design.layout:
            return other
    # REML was out of reach only for the sake of equations that this model no longer has.
    reml = given.options.reml or (design.layout.gaussian and not given.design.layout.gaussian)
    options = replace(given.options, method="newton", maxiter=None, reml=reml)
    try:
        found = fit(design, options, joint=design.graph.endogenous)
    except (DataError, FormulaError) as error:
        raise DataError(
            f"This effect needs a larger model, which fails: {error} {AS_FITTED}"
        ) from None
    if not found.estimates.converged:
        raise DataError(f"This effect needs a larger model, which did not converge. {AS_FITTED}")
    return found


def _with_ancestors(design: Design, ends: Iterable[int]) -> set[int]:
    return {k for end in ends for k in (end, *design.graph.ancestors(end, over_time=True))}


def _needing_means(revision: Revision, k: int, factor: str, between: bool) -> list[Regressor]:
    """An equation's terms that need their means in a factor's groups.

    Uncentred, a path mixes the groups with the rows inside them. Centred, it has no path `between`
    groups. Conditioning on the initial values has seen to the terms that lagged outcomes drive.
    """
    design = revision.design
    return [
        r
        for r in revision.params
        if r.equation == k and r.within and not _is_time(design, r)
        if (r.centring, factor) != ("group", design.layout.groups) or (between and not r.inner)
        if not any(design.graph.is_dynamic(design.expression_of(piece)) for piece in r.within)
    ]


def _add_means(
    revision: Revision, k: int, factor: str, moved: Collection[int] | None = None
) -> list[Regressor]:
    """Put the means of an equation's predictors in its intercept.

    An earlier outcome needs none if the two intercepts covary, which is its latent mean's path.
    Between groups, those that the cause has `moved` get no moderated mean either.
    Returns the terms that got none because the factor has too few levels.
    """
    design, graph = revision.design, revision.design.graph
    equations = {revision.outcomes[j].name: j for j in revision.individual if j != k}
    wanted: dict[Interaction, Regressor] = {}
    latent: list[Interaction] = []
    for r in _needing_means(revision, k, factor, between=moved is not None):
        expressions = list(map(design.expression_of, r.within))
        moderators = tuple(p for p in r.between if factor in revision.levels_of(p))
        sources = {j for each in expressions for j in graph.sources(each, over_time=True)}
        if len(r.within) == 1 and (copy := copy_of(design, r.within[0], equations)):
            sources = {equations[copy.variable]}
        for j in sources or [None]:
            column = r.column if j is None else (revision.outcomes[j].name,)
            if (mean := revision.group_mean(column, factor)) is None:
                continue
            if j is not None and revision.block(factor, j) == revision.block(factor, k):
                latent.append((mean,))
                if j in (moved or ()):
                    continue
            wanted[mean, *moderators] = r
    latent = list(dict.fromkeys(latent))
    wanted = {product: r for product, r in wanted.items() if product not in latent}
    if not wanted:
        return []
    spare = revision.spare_groups(k, factor)
    added = revision.new_columns(k, [*revision.constant(k), *wanted], latent)
    least = max(_SPARE_GROUPS, _SPARE_SHARE * len(design.levels[factor].sizes))
    if any(added) and spare - len(added) < least:
        return list(wanted.values())
    revision.add_to_intercept(k, added if any(added) else ())
    return []


def _is_time(design: Design, r: Regressor) -> bool:
    """A group's mean time says when it dropped out, so holding it fixed would bias growth."""
    return all(inputs_of(design, piece) == {design.specification.time} for piece in r.within)


def _reads(expression: Expression, variables: Collection[str]) -> bool:
    return not (expression.names | expression.lagged).isdisjoint(variables)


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
    for k in revision.individual:
        revision.add_to_intercept(k, revision.new_columns(k, [*revision.constant(k), *shared]))
    for k in level_1:
        if terms := {":".join(r.within): None for r in _add_means(revision, k, factor, moved)}:
            raise DataError(
                f"This effect must hold the group means of {listing(terms)} "
                f"fixed, and '{factor}' has too few groups for that. {AS_FITTED}"
            )


def _precedes_level_1(design: Design, r: Regressor) -> bool:
    """Whether no level-1 outcome is among the ancestors of a regressor's group-level part."""
    graph = design.graph
    sources = {j for piece in r.between for j in graph.sources(design.expression_of(piece), True)}
    return _with_ancestors(design, sources).isdisjoint(design.layout.individual)


def _add_latent_means(
    revision: Revision, cause: Cause, mediators: list[int], factor: str, observed: set[str]
) -> list[int]:
    """Uncentre the predictors and let all intercepts covary. Returns the cause's new equations."""
    design, graph, level_1 = revision.design, revision.design.graph, revision.individual
    for j in mediators:
        _require_different_means(revision, (revision.outcomes[j].name,), factor)
    pieces = _latent_predictors(revision, cause, factor, observed)
    added = {piece: revision.add_equation(piece) for piece in pieces}
    revision.error_pairs += combinations(added.values(), 2)
    own = [k for piece, k in added.items() if _reads(design.expression_of(piece), cause.inputs)]
    levels, members = design.levels, revision.random[factor]
    for r in [r for r in members if r.between and not r.within]:
        if all(factor in revision.levels_of(piece) for piece in r.between):
            del members[r]
    moved = {revision.outcomes[k].name for k in (*mediators, *own)}
    for r in [r for r in revision.params if len(r.within) == 1]:
        others = (revision.outcomes[k].name for k in revision.individual if k != r.equation)
        copy = copy_of(design, r.within[0], others)
        reads_outcome = graph.sources(design.expression_of(r.within[0]))
        if (r.centring == "group" and (copy or reads_outcome)) or (copy and copy.mean):
            raw = (copy.variable,) if copy and copy.mean else r.within
            revision.replace_column(r.equation, r.column, raw, None)
            # A centred path is moderated within groups only, so the mean's path must be free too.
            if r.between and copy and copy.variable in moved:
                revision.add_random(factor, r.equation, r.between)
    nested = [f for f in levels if f in levels[factor].parents or factor in levels[f].parents]
    for k in revision.individual:
        revision.outcomes[k] = replace(revision.outcomes[k], deviation=False)
        for each in (factor, *(nested if k not in level_1 else ())):
            if len(levels[each].sizes) < design.nobs:
                revision.add_random(each, k)
    for each in levels:
        revision.join_blocks(each)
    return own


def _latent_predictors(
    revision: Revision, cause: Cause, factor: str, observed: set[str]
) -> list[str]:
    """The cause's columns, and then the covariates' whose groups differ most."""
    design = revision.design
    pooled, places = design.summary.moments.pooled, design.summary.places
    columns = {r.within[0]: r for r in revision.params if len(r.within) == 1}
    own, clustering = list[str](), dict[str, float]()
    outcomes = [revision.outcomes[k].name for k in revision.individual]
    for piece, r in columns.items():
        expression, a = design.expression_of(piece), places[piece,]
        if (
            design.graph.sources(expression, over_time=True)
            or _reads(expression, observed)
            or copy_of(design, piece, (*outcomes, *own, *clustering))
        ):
            continue
        if _reads(expression, cause.inputs):
            _require_different_means(revision, (piece,), factor)
            own.append(piece)
        elif not _is_time(design, r) and (mean := revision.group_mean((piece,), factor)):
            clustering[piece] = np.var(revision.values((mean,))) / pooled[a, a]
    # A predictor that is also lagged would need an equation for its history.
    if any(each.lagged for each in design.specification.system.expressions):
        return []
    room = min(
        _MOST_LATENT_COVARIATES, len(design.levels[factor].sizes) // _GROUPS_PER_LATENT_COVARIATE
    )
    chosen = sorted(clustering, key=clustering.__getitem__, reverse=True)[:room]
    return [*(piece for piece in clustering if piece in chosen), *own]


def _require_different_means(revision: Revision, column: Interaction, factor: str) -> None:
    if revision.group_mean(column, factor) is None:
        raise DataError(
            f"'{column[0]}' has the same mean in every group, so it has no effects between "
            "groups. Use raw scores."
        )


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
