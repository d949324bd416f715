"""Columns that users computed from a variable beforehand, recognised by their values.

A stored group mean such as `meanses`, or a centred copy, is a function of its variable under
another name. Without this, the routes through it would be lost.
"""

from collections.abc import Iterable

import numpy as np

from mlpath.arrays import Array
from mlpath.design.record import Design
from mlpath.formula.expressions import Name
from mlpath.specification.layout import Stored

# The squared correlation above which two columns are one that was stored rounded.
_SAME = 0.9999
# Among fewer groups, unrelated columns can be that alike.
_FEWEST_GROUPS = 5


def stored_columns(design: Design, variables: Iterable[str]) -> dict[str, Stored]:
    """The predictors that are copies or group means of some level-1 columns."""
    layout, means = design.layout, design.centres.by_group
    variables = [name for name in variables if (name,) in means]
    if len(design.groups.sizes) < _FEWEST_GROUPS or not design.has_moments:
        return {}
    expressions = map(design.expression_of, layout.sources)
    columns = {s.text for each in expressions for s in each.inputs if isinstance(s, Name)}
    columns -= {*variables, *(outcome.name for outcome in layout.outcomes)}
    found: dict[str, Stored] = {}
    for name in sorted(columns - {expression.text for expression in design.added}):
        if name in design.group_variables.variables:
            values, groups = (
                design.group_variables.variables[name].to_numpy(),
                design.group_variables.group,
            )
            for variable in variables:
                if slope := _slope(values, means[variable,][groups]):
                    found[name] = Stored(variable, 0.0, slope)
        elif copy := copy_of(design, name, variables):
            found[name] = copy
    return found


def copy_of(design: Design, piece: str, variables: Iterable[str]) -> Stored | None:
    """The first of some level-1 variables of which a column is a line within groups."""
    pooled, places, means = (
        design.statistics.moments.pooled,
        design.statistics.places,
        design.centres.by_group,
    )
    for name in variables:
        if name == piece:
            return Stored(name, 1.0, 0.0)
        a, b = places.get((piece,)), places.get((name,))
        if (
            a is not None
            and b is not None
            and pooled[a, b] ** 2 > _SAME * pooled[a, a] * pooled[b, b]
        ):
            own = float(pooled[a, b] / pooled[b, b])
            centred = np.std(means[piece,]) < 0.1 * abs(own) * np.std(means[name,])
            return Stored(name, own, -own if centred else 0.0)
    return None


def _slope(values: Array, means: Array) -> float:
    """The slope of a line that fits exactly, or zero."""
    if values.dtype != np.float64:
        return 0.0
    cov = np.cov(values, means)
    return float(cov[0, 1] / cov[1, 1]) if cov[0, 1] ** 2 > _SAME * cov[0, 0] * cov[1, 1] else 0.0


def outcome_copies(design: Design) -> dict[str, Stored]:
    """The stored columns that are made from an outcome, and predict a later one."""
    layout, graph = design.layout, design.graph
    equations = {layout.outcomes[k].name: k for k in layout.individual}
    found = {}
    for name, stored in stored_columns(design, equations).items():
        j = equations[stored.variable]
        readers = {k for k, own in enumerate(graph.predictors) if any(name in e.names for e in own)}
        # An outcome's mean among its own predictors, or an ancestor's, is no route but a loop.
        if readers.isdisjoint({j, *graph.ancestors(j)}):
            found[name] = stored
    return found
