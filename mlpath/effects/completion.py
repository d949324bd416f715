"""The model that an effect is read from: the user's, with the terms that the question needs.

Within groups, every level-1 predictor needs its group mean beside it (Mundlak's device).
`between_model` adds what a cause that is set for whole groups needs.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from mlpath.design.record import Design
from mlpath.design.revision import Revision
from mlpath.design.scenario import inputs_of
from mlpath.design.stored_columns import copy_of
from mlpath.errors import DataError, FormulaError
from mlpath.fitting import Fit, fit
from mlpath.fitting.record import WITHIN
from mlpath.specification import needs
from mlpath.specification.layout import Interaction, Regressor

AS_FITTED = "level='fitted' multiplies the paths as they were fitted."
# Added means must leave this many of the groups to estimate a variance, and this share.
_SPARE_GROUPS, _SPARE_SHARE = 3, 1 / 3


def within_model(given: Fit, end: int) -> Fit:
    """The model of an outcome and its ancestors, with no path that mixes two levels."""
    design = given.design
    revision = Revision(design, with_ancestors(design, [end]))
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
            crowded = add_means(revision, k, factor)
            # Centring does as well and needs no spare groups. Another factor that lacks them has
            # so few levels that the differences between those carry next to no weight.
            for r in crowded if factor == design.layout.groups else ():
                revision.replace_column(k, r.column, r.within, "group")

    question = f"{WITHIN} {design.layout.outcomes[end].name}"
    return refit(given, question, revision, revise) if mixing else given


def prepare_within_models(given: Fit) -> None:
    """Fit what effects along linear routes will need, while the rows are still there."""
    layout = given.design.layout
    if given.design.has_moments and not given.design.without_data().has_moments:
        for k in (k for k in layout.individual if layout.outcomes[k].family.identity_link):
            with suppress(DataError):
                within_model(given, k)


def refit(given: Fit, question: str, revision: Revision, revise: Callable[[], None]) -> Fit:
    """The fit of a revision once `revise` has made it, kept under the question's name."""
    if question not in given.memo.refits:
        if not given.design.has_moments:
            subject = f"{given.design.without_rows}, and this effect"
            raise needs.LARGER_MODEL.refusal(needs.Need.MOMENTS, subject)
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
    options = given.options.for_refit(reml=reml)
    added = {o.name for o in design.layout.outcomes if not o.group_level}
    added -= {outcome.name for outcome in given.design.layout.outcomes}
    if (
        added
        and not design.layout.gaussian
        and any(each.parents for each in design.levels.values())
    ):
        # In nested factors, each covariate's latent mean would add a dimension to the grid.
        options = options.without_grid()
    try:
        found = fit(design, options, joint=design.graph.endogenous)
    except (DataError, FormulaError) as error:
        raise DataError(
            f"This effect needs a larger model, which fails: {error} {AS_FITTED}"
        ) from None
    if not found.estimates.converged:
        raise DataError(f"This effect needs a larger model, which did not converge. {AS_FITTED}")
    return found


def with_ancestors(design: Design, ends: Iterable[int]) -> set[int]:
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
        if r.equation == k and r.within and not is_time(design, r)
        if not design.is_constant_within(r.column, factor)
        if (r.centring, factor) != ("group", design.layout.groups) or (between and not r.inner)
        if not any(design.graph.is_dynamic(design.expression_of(piece)) for piece in r.within)
    ]


def add_means(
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
    # The latent means of other equations' covariates may span some of this one's.
    for name, j in equations.items():
        if j >= len(design.layout.outcomes) and (mean := revision.group_mean((name,), factor)):
            latent.append((mean,))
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


def is_time(design: Design, r: Regressor) -> bool:
    """A group's mean time says when it dropped out, so holding it fixed would bias growth."""
    return all(inputs_of(design, piece) == {design.specification.time} for piece in r.within)
