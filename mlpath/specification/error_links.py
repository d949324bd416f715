"""Which equations' errors covary, and whether those covariances are identified."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlpath.arrays import Array
from mlpath.errors import FormulaError, listing
from mlpath.formula.system import System
from mlpath.specification import needs
from mlpath.specification.arguments import Specification
from mlpath.specification.layout import Layout
from mlpath.specification.needs import Need

Places = Sequence[tuple[int, int]]


def link_errors(layout: Layout, specification: Specification) -> Layout:
    """The layout with the pairs that `~~` joins, and those that `error_cov` adds."""
    system = specification.system
    pairs = list(system.error_pairs)
    added = _unordered_pairs(layout, system) if specification.error_cov == "unordered" else []
    if not added or _identified(layout, system, [*pairs, *added]):
        pairs += added
    else:
        # A `~~` line can owe its identification to another pair's independence.
        for pair in added:
            pairs += [pair] if _identified(layout, system, [*pairs, pair]) else []
    return replace(layout, error_pairs=tuple(sorted(pairs)))


def _unordered_pairs(layout: Layout, system: System) -> list[tuple[int, int]]:
    """The pairs, not yet joined by `~~`, in which neither outcome is the other's ancestor."""
    pairs = []
    for k in layout.individual[1:]:
        for j in sorted(set(range(k)) - system.ancestors(k)):
            first, second = layout.outcomes[j], layout.outcomes[k]
            gaussian = first.family.normal_errors and second.family.normal_errors
            # Without lags, a discrete outcome's paths are unbiased as they are, and far quicker.
            if (gaussian or system.lagged_outcomes) and first.can_covary_with(second):
                pairs.append((k, j))
    return [pair for pair in pairs if pair not in system.error_pairs]


def require_linkable(layout: Layout) -> None:
    """Refuse a link between deviation scores and an ordinary equation, or without a copula."""
    for pair in layout.error_pairs:
        first, second = (layout.outcomes[k] for k in pair)
        line = f"'{second.name} ~~ {first.name}'"
        if not first.can_covary_with(second):
            raise needs.ERROR_LINK.refusal(Need.SAME_SCORES, line)
        if not all(each.family.normal_errors or each.family.copula for each in (first, second)):
            raise needs.ERROR_LINK.refusal(Need.COPULA, line)


def require_identified_errors(layout: Layout, system: System) -> None:
    """Refuse error covariances that the data cannot tell from the paths."""
    equations = system.equations
    for k, j in layout.error_pairs:
        normal = any(layout.outcomes[each].family.normal_errors for each in (k, j))
        if not normal and equations[k].reads(equations[j]):
            line = f"'{equations[j].name} ~~ {equations[k].name}'"
            raise needs.ERROR_LINK.refusal(Need.NO_DISCRETE_PATH, line)
    if layout.error_pairs and not _identified(layout, system, layout.error_pairs):
        ordered = [(k, j) for k, j in layout.error_pairs if equations[k].reads(equations[j])]
        links = (f"{equations[j].name} ~~ {equations[k].name}" for k, j in ordered)
        raise FormulaError(
            f"{listing(links)} is not identified: a path joins the same outcomes. Remove the "
            "line, or give the earlier outcome a level-1 predictor that is excluded from the "
            "later one's equation."
        )


def _identified(layout: Layout, system: System, pairs: Places) -> bool:
    """Whether the paths and Ψ follow from the reduced form, by the rank of its Jacobian."""
    count = len(layout.individual)
    equations = system.equations[:count]
    paths = [(k, j) for k in range(count) for j in range(k) if equations[k].reads(equations[j])]
    if not set(paths) & set(pairs):
        # A model in which no path joins a pair is always identified (Brito and Pearl 2002).
        return True
    users = _exogenous_users(layout, system)
    direct = [(k, variable) for variable, own in enumerate(users) for k in own]
    jacobian = _reduced_form_jacobian(count, len(users), paths, direct, pairs)
    return bool(np.linalg.matrix_rank(jacobian, tol=1e-10) == len(jacobian))


def _exogenous_users(layout: Layout, system: System) -> list[set[int]]:
    """For each exogenous variable that could be an instrument, the equations that hold it."""
    count = len(layout.individual)
    explained = set().union(*(equation.explained for equation in system.equations[:count]))
    endogenous = {e.text for e in system.expressions if e.names & explained}
    centred = any(regressor.centring == "group" for regressor in layout.params)
    users: dict[frozenset[str], set[int]] = {}
    for r in layout.params:
        sources = {layout.sources[piece][0] for piece in (*r.within, *r.between)}
        informative = r.within or (r.between and not centred)
        if r.equation < count and informative and not sources & endogenous:
            # A variable is excluded only if no transform of it stands in the equation.
            names = [e.names | e.lagged for e in system.expressions if e.text in sources]
            users.setdefault(frozenset().union(*names), set()).add(r.equation)
    return list(users.values())


def _reduced_form_jacobian(
    count: int, exogenous: int, paths: Places, direct: Places, links: Places
) -> Array:
    """How the reduced form's slopes and covariance move with each parameter, at a generic point.

    `paths` are among the `count` outcomes, `direct` ones start at an exogenous variable, and
    `links` are the free error covariances.
    """
    generator = np.random.default_rng(0)

    def matrix(places: Places, width: int, values: Array | float) -> Array:
        filled = np.zeros((count, width))
        filled[*np.array(places, dtype=int).reshape(-1, 2).T] = values
        return filled

    def generic(places: Places, width: int) -> Array:
        return matrix(places, width, generator.uniform(0.3, 0.9, len(places)))

    total = np.linalg.inv(np.eye(count) - generic(paths, count))
    linked = generic(links, count)
    slopes = total @ generic(direct, exogenous)
    cov = total @ (linked + linked.T + count * np.eye(count)) @ total.T
    changes = []
    for place in paths:
        step = matrix([place], count, 1)
        changes.append((step @ slopes, total @ step @ cov))
    changes += [(matrix([place], exogenous, 1), 0 * cov) for place in direct]
    for place in [*links, *((k, k) for k in range(count))]:
        changes.append((0 * slopes, total @ matrix([place], count, 1) @ total.T))
    jacobian = np.array([np.append(mean, half + half.T) for mean, half in changes])
    return jacobian / np.linalg.norm(jacobian, axis=1, keepdims=True)
