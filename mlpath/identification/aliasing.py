"""Dummies that other dummies determine, as an empty cell or a nested factor makes them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from mlpath.design.collinearity import dependent_design
from mlpath.design.record import Design
from mlpath.errors import listing
from mlpath.likelihood.scaling import DependentColumn
from mlpath.specification.layout import Layout, Regressor
from mlpath.specification.submodels import keep_random, with_outcome

# A column by its grouping factor, or None in the fixed design, and its name.
Place = tuple[str | None, str]
# For each of some columns, the weights of the others whose sum it is.
Sums = dict[Place, tuple[Regressor, dict[Regressor, float]]]


def drop_aliased(design: Design) -> Design:
    """The design without its aliased dummies. Collinear numbers stay, to be refused."""
    layout = design.layout
    if not layout.dummies:
        return design

    def among_dummies(regressor: Regressor, others: Collection[Regressor]) -> bool:
        own, numbers = _parts(layout, regressor)
        return bool(own) and all(_parts(layout, other)[1] == numbers for other in others)

    # Centring hides an empty cell, so cells are looked for among the raw columns.
    raw = _uncentred(layout) if _has_cells(layout) else layout
    found = dependent(design if raw == layout else design.with_layout(raw), among_dummies)
    if found and raw == _uncentred(layout):
        design = replace(design, layout=_remembering(layout, found))
    if raw != layout:
        found |= dependent(design.with_layout(without(layout, found)), among_dummies)
    if not found:
        return design
    names = dict.fromkeys(name for _, name in found)
    note = (
        f"{listing(names, 20)}: left out as aliased. With an empty cell, or one factor nested "
        "in another, the remaining dummies already tell apart all the cells that have rows."
    )
    return narrowed(design, without(design.layout, found), note)


def narrowed(design: Design, layout: Layout, note: str) -> Design:
    """The design under a layout with fewer columns, with a note that says why."""
    return replace(design, layout=replace(layout, notes=(*layout.notes, note)))


def dependent(design: Design, spare: Callable[[Regressor, Collection[Regressor]], bool]) -> Sums:
    """The linearly dependent columns, found by QR, of those that `spare` allows to be dropped."""
    found: Sums = {}
    while True:
        layout = design.layout
        try:
            _ = design.standardised
        except DependentColumn as error:
            factor, own = dependent_design(layout, error)
            sums = {
                own[place]: {own[other]: weight for other, weight in weights.items()}
                for place, weights in error.sums.items()
                if place < len(own)
            }
            if new := {(factor, r.name): (r, each) for r, each in sums.items() if spare(r, each)}:
                found |= new
                design = design.with_layout(without(layout, new))
                continue
        return found


def without(layout: Layout, places: Collection[Place]) -> Layout:
    params = tuple(r for r in layout.params if (None, r.name) not in places)
    return keep_random(replace(layout, params=params), lambda f, r: (f, r.name) not in places)


def _parts(layout: Layout, regressor: Regressor) -> tuple[set[str], set[str]]:
    """A column's dummies, and its other pieces."""
    pieces = set(regressor.pieces)
    return pieces & set(layout.dummies), pieces - set(layout.dummies)


def _has_cells(layout: Layout) -> bool:
    return len({layout.sources[piece][0] for piece in layout.dummies}) > 1


def _uncentred(layout: Layout) -> Layout:
    def raw(regressors: Collection[Regressor]) -> tuple[Regressor, ...]:
        return tuple(replace(r, centring=None, inner=()) for r in regressors)

    return replace(
        layout,
        outcomes=tuple(outcome.on_raw_scores() for outcome in layout.outcomes),
        params=raw(layout.params),
        random={factor: raw(members) for factor, members in layout.random.items()},
    )


def _remembering(
    layout: Layout, found: Mapping[Place, tuple[Regressor, Mapping[Regressor, float]]]
) -> Layout:
    """Record each linear dependence, by which a prediction detects a cell that had no rows."""
    for (factor, name), (regressor, others) in found.items():
        if factor is None:
            weights = {regressor.pieces: -1.0} | {r.pieces: w for r, w in others.items()}
            aliased = {**layout.outcomes[regressor.equation].aliased, name: weights}
            layout = with_outcome(layout, regressor.equation, aliased=aliased)
    return layout
