"""Whether the error covariances that `~~` frees are identified."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlpath.arrays import Array
from mlpath.design.layout import Layout
from mlpath.design.specification import GAUSSIAN, Specification
from mlpath.errors import FormulaError, listing
from mlpath.formula.system import System

Places = Sequence[tuple[int, int]]


def link_errors(layout: Layout, specification: Specification) -> Layout:
    """The layout with the pairs of equations whose errors covary."""
    return replace(layout, error_pairs=specification.system.error_pairs)


def require_linkable(layout: Layout) -> None:
    """Refuse a link between errors that the likelihoods cannot join."""
    outcomes = layout.outcomes
    for pair in layout.error_pairs:
        first, second = (outcomes[k] for k in pair)
        link = f"'{second.name} ~~ {first.name}'"
        if {first.family, second.family} != {GAUSSIAN}:
            raise FormulaError(f"{link} needs two Gaussian equations; others have no error term.")
        if first.deviation != second.deviation:
            raise FormulaError(f"{link} joins deviation scores to an equation with an intercept.")


def require_identified_errors(layout: Layout, system: System) -> None:
    """The paths and Ψ must follow from the reduced form, as they do when exclusions allow."""
    if not layout.error_pairs:
        return
    count = len(layout.individual)
    equations = system.equations[:count]
    paths = [(k, j) for k in range(count) for j in range(k) if equations[k].reads(equations[j])]
    users = _exogenous_users(layout, system)
    direct = [(k, variable) for variable, own in enumerate(users) for k in own]
    jacobian = _reduced_form_jacobian(count, len(users), paths, direct, layout.error_pairs)
    if np.linalg.matrix_rank(jacobian, tol=1e-10) < len(jacobian):
        pairs = [pair for pair in layout.error_pairs if pair in paths] or layout.error_pairs
        raise FormulaError(
            f"{listing(f'{equations[j].name} ~~ {equations[k].name}' for k, j in pairs)} is not "
            "identified: a path joins the same outcomes. The earlier one needs a level-1 "
            "predictor that is excluded from the later one's equation."
        )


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
    jacobian = np.array([np.append(mean, spread + spread.T) for mean, spread in changes])
    return jacobian / np.linalg.norm(jacobian, axis=1, keepdims=True)
