"""Jenkins's (1988) model on deviations from group means, where n rows give n − 1 contrasts."""

from dataclasses import replace

from mlpath.design.statistics import SufficientStatistics
from mlpath.errors import listing
from mlpath.specification import needs
from mlpath.specification.layout import CentredInteraction, Kind, Layout, Regressor
from mlpath.specification.submodels import keep_random

# Means this small beside their sampling variance are zeros that were stored rounded.
_ROUNDED_ZERO = 1e-3


def mark_deviation_scores(layout: Layout, statistics: SufficientStatistics) -> Layout:
    """Mark the equations on deviation scores, centre their predictors and drop any intercept."""
    outcomes, notes = list(layout.outcomes), list(layout.notes)
    for k in layout.individual:
        outcome = outcomes[k]
        if not outcome.estimates_error_variance:
            continue
        own = layout.regressors_of(k)
        centred = [r.centring == "group" or _sums_to_zero(r.column, statistics) for r in own]
        if not (own and all(centred)):
            if not _sums_to_zero((outcome.name,), statistics):
                continue
            dropped = dict.fromkeys(regressor.name for regressor in own if not regressor.within)
            notes.append(
                f"'{outcome.name}' sums to zero in every group, so its predictors were "
                "group-centred" + (f" and {listing(dropped)} dropped." if dropped else ".")
            )
        subject = f"The equation for '{outcome.name}', which is on deviations from group means,"
        needs.DEVIATION_SCORES.require(needs.traits(layout), subject)
        outcomes[k] = replace(outcome, kind=Kind.DEVIATION_SCORES)
    marked = {k for k, outcome in enumerate(outcomes) if outcome.deviation}
    if not marked:
        return layout

    def convert(regressors: tuple[Regressor, ...]) -> tuple[Regressor, ...]:
        kept = (r for r in regressors if r.within or r.equation not in marked)
        return tuple(replace(r, centring="group") if r.equation in marked else r for r in kept)

    layout = keep_random(layout, lambda _, r: bool(r.within) or r.equation not in marked)
    return replace(
        layout,
        outcomes=tuple(outcomes),
        params=convert(layout.params),
        random={layout.groups: convert(layout.all_random)},
        notes=tuple(notes),
    )


def _sums_to_zero(column: CentredInteraction, statistics: SufficientStatistics) -> bool:
    if not column:
        return False
    moments, place, groups = statistics.moments, statistics.places[column], len(statistics.sizes)
    within = moments.pooled[place, place] / max(statistics.sizes.sum() - groups, 1)
    between = moments.weight @ moments.means[place] ** 2 / groups
    # Two or three groups can have means that small by chance.
    return bool(between < _ROUNDED_ZERO ** max(1, 8 / groups) * within)
