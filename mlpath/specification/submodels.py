"""Simpler layouts on the same rows, which tests and descriptive statistics refit."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Any

from mlpath import limits
from mlpath.errors import DataError
from mlpath.formula.names import coefficient_name
from mlpath.specification.layout import Layout, Outcome, Regressor, number_blocks


def keep_random(layout: Layout, keep: Callable[[str, Regressor], bool]) -> Layout:
    """The layout with only some of each factor's random coefficients."""
    block_of = {row: block for block in layout.blocks for row in block}
    members = [(name, regressor) for name, each in layout.random.items() for regressor in each]
    kept = [row for row, member in enumerate(members) if keep(*member)]
    return replace(
        layout,
        random={
            name: tuple(r for r in each if keep(name, r)) for name, each in layout.random.items()
        },
        blocks=number_blocks([block_of[row] for row in kept]),
    )


def keep_equations(layout: Layout, kept: range) -> Layout:
    """The layout of some consecutive equations, numbered from zero."""

    def renumbered(regressors: Iterable[Regressor]) -> tuple[Regressor, ...]:
        own = (r for r in regressors if r.equation in kept)
        return tuple(replace(r, equation=r.equation - kept.start) for r in own)

    pairs = (pair for pair in layout.error_pairs if set(pair) <= set(kept))
    return replace(
        keep_random(layout, lambda _, r: r.equation in kept),
        outcomes=layout.outcomes[kept.start : kept.stop],
        params=renumbered(layout.params),
        random={factor: renumbered(members) for factor, members in layout.random.items()},
        error_pairs=tuple((k - kept.start, j - kept.start) for k, j in pairs),
    )


def with_outcome(layout: Layout, k: int, **changes: Any) -> Layout:
    outcomes = (replace(o, **changes) if j == k else o for j, o in enumerate(layout.outcomes))
    return replace(layout, outcomes=tuple(outcomes))


def without_moderators(layout: Layout, kept: Collection[str]) -> Layout:
    """The layout with no between-group predictor but the intercepts' `kept` pieces."""
    modelled = {(regressor.equation, regressor.within) for regressor in layout.params}
    plain = [r for r in layout.coefficients if (r.equation, r.within) in modelled]
    constants = {r.equation for r in layout.params if not r.pieces}
    among_groups = [
        r
        for r in layout.params
        if r.equation not in layout.individual and not (r.between and r.equation in constants)
    ]
    spared = [
        r
        for r in layout.params
        if not r.within and len(r.between) == 1 and r.between[0] in kept
        if r.equation in layout.individual
    ]
    params = sorted((*plain, *spared, *among_groups), key=lambda r: (r.equation, bool(r.within)))
    # A coefficient that loses its moderators becomes their average, which was not constrained.
    moderated = {r.key[:2] for r in layout.params if r not in params}
    changed = {r.name for r in layout.params if r.key[:2] in moderated}
    constraints = tuple(c for c in layout.constraints if changed.isdisjoint(c.weights))
    return replace(layout, params=tuple(params), constraints=constraints)


def intercept_only(layout: Layout, k: int) -> Layout:
    """One outcome, with an intercept that is random over every factor."""
    name = layout.outcomes[k].name
    intercept = (Regressor(coefficient_name((), name), 0, ()),)
    return replace(
        layout,
        outcomes=(Outcome(name, layout.outcomes[k].family),),
        params=intercept,
        random=dict.fromkeys(layout.random, intercept),
        blocks=number_blocks(list(layout.random)),
        error_pairs=(),
        constraints=(),
    )


def unpooled(layout: Layout) -> Layout:
    """The individual-level equations with every coefficient free in each of the model's groups."""
    coefficients = layout.coefficients
    require_room_for_own_fits(len(coefficients))
    return replace(
        layout,
        outcomes=tuple(layout.outcomes[k] for k in layout.individual),
        params=coefficients,
        random={layout.groups: coefficients},
        blocks=(tuple(range(len(coefficients))),),
        error_pairs=(),
        constraints=(),
    )


def as_two_levels(layout: Layout, k: int) -> Layout:
    """Equation k alone, in which whatever varies over some factor varies over `groups`."""
    alone = keep_equations(layout, range(k, k + 1))
    # Within a group, a coefficient's own column spans its products with group-level ones.
    plain = {r.within for r in alone.all_random if not r.between}
    varying = {r.key: r for r in alone.all_random if not (r.between and r.within in plain)}
    random = {layout.groups: tuple(varying.values())}
    return replace(alone, random=random, blocks=number_blocks(list(varying)), constraints=())


def require_room_for_own_fits(coefficients: int) -> None:
    if coefficients > limits.RANDOM_COEFFICIENTS:
        raise DataError(
            f"Each group's own regression would have {coefficients:,} coefficients; the limit "
            f"is {limits.RANDOM_COEFFICIENTS}."
        )
