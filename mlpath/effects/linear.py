"""Effects along linear routes, as means over groups of products of correlated paths."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlpath.arrays import Array
from mlpath.effects.carry_over import Edge, Lag, Products, Responses
from mlpath.effects.estimand import Estimand
from mlpath.effects.slopes import NotLinear, term_slope
from mlpath.effects.structure import Structure
from mlpath.fitting.draws import Parameters
from mlpath.likelihood import batched
from mlpath.specification.layout import Regressor


@dataclass(frozen=True)
class _Part:
    """What one term adds to an edge: its coefficient times a number for each cell."""

    edge: int
    place: int | None
    weight: Array


class Paths:
    """The edges of the routes. In each group, each is a linear function of γ and of U."""

    def __init__(self, structure: Structure, link_scale: bool = False) -> None:
        self.structure, edges = structure, dict[Edge, int]()
        self._fixed: list[_Part] = []
        random: list[_Part] = []
        outcomes = structure.design.layout.outcomes
        for name, term, is_random in structure.moved_terms():
            k = structure.nodes[name].equation
            if k is not None and not outcomes[k].family.identity_link and not link_scale:
                raise NotLinear(name)
            for edge in _edges(structure, name, term.regressor):
                slope = term_slope(structure, term.regressor, edge.reading, edge.from_cause)
                weight = np.atleast_1d(term.scale * slope)
                if is_random and np.ptp(weight):
                    raise NotLinear(term.regressor.name)
                part = _Part(edges.setdefault(edge, len(edges)), term.place, weight)
                (random if is_random else self._fixed).append(part)
        self.edges = list(edges)
        self.selection = structure.select(
            (part.place for part in self._fixed), (part.place or 0 for part in random)
        )
        self.random = np.zeros((len(edges), len(self.selection.random)))
        for part in random:
            self.random[part.edge, self.selection.random.index(part.place or 0)] += part.weight[0]

    def distribution(self, drawn: Parameters) -> tuple[Array, Array]:
        """(n, S) means and (n, n, S) covariances over groups: the moderators' add to τ."""
        selected = self.selection(drawn)
        (means, cov), weights = self._moments, self._coefficients(selected.gamma)
        tau = np.ascontiguousarray(selected.tau.transpose(1, 2, 0))
        total = batched.congruent(self.random, tau)
        for a, b in zip(*np.nonzero(cov), strict=True):
            total[self._fixed[a].edge, self._fixed[b].edge] += cov[a, b] * weights[a] * weights[b]
        return self._membership @ (means[:, None] * weights), total

    def by_group(self, gamma: Array) -> Array:
        """The (n, J) fixed parts in each group, from the (1, p) selected coefficients."""
        cells = self.structure.design.group_variables.group
        counts = np.bincount(cells)
        columns = [
            np.bincount(cells, np.broadcast_to(part.weight, cells.shape)) / counts
            for part in self._fixed
        ]
        return (
            self._membership * self._coefficients(gamma).T @ np.reshape(columns, (-1, len(counts)))
        )

    @cached_property
    def contrasts(self) -> list[Array | None]:
        """Each edge's mean as a contrast of all γ, if it is one."""
        width = len(self.structure.fit.estimates.gamma)
        contrasts: list[Array | None] = list(np.zeros((len(self.edges), width)))
        for part, mean in zip(self._fixed, self._moments[0], strict=True):
            if part.place is None or part.place >= width:
                contrasts[part.edge] = None
            elif (contrast := contrasts[part.edge]) is not None:
                contrast[part.place] += mean
        return contrasts

    @cached_property
    def _membership(self) -> Array:
        return 1.0 * (np.arange(len(self.edges))[:, None] == [part.edge for part in self._fixed])

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        means = np.array([part.weight.mean() for part in self._fixed])
        varying = [a for a, part in enumerate(self._fixed) if np.ptp(part.weight)]
        cov = np.zeros((len(means), len(means)))
        if varying:
            cov[np.ix_(varying, varying)] = np.cov([self._fixed[a].weight for a in varying], ddof=0)
        return means, cov

    def _coefficients(self, gamma: Array) -> Array:
        padded, known = np.vstack([gamma.T, np.ones(len(gamma))]), self.selection.coefficients
        return padded[[-1 if p.place is None else known.index(p.place) for p in self._fixed]]


def linear_effects(structure: Structure, lag: Lag, link_scale: bool = False) -> Estimand:
    fit, paths = structure.fit, Paths(structure, link_scale)
    selection, (labels, sums) = paths.selection, structure.rows()
    means, cov = paths.distribution(
        Parameters.of([fit.estimates]).part(selection.places, selection.rows)
    )
    routes = _routes(paths, lag, means, cov)
    linear = [np.zeros(len(fit.estimates.gamma)) if c is None else c for c in paths.contrasts]
    freedom = np.array(
        [
            structure.derived.freedom
            if c is None
            else fit.freedom.single(c[None])[0]
            if c.any()
            else np.inf
            for c in paths.contrasts
        ]
    )
    used = sums @ routes.membership > 0
    contrasts = [
        None
        if (edges := routes.single_edges(row)) is None
        or any(paths.contrasts[e] is None for e in edges)
        else sum((linear[edge] for edge in edges), np.zeros(len(fit.estimates.gamma)))
        for row in sums
    ]
    return Estimand(
        fit=fit,
        labels=labels,
        places=selection.places,
        rows=selection.rows,
        values=lambda drawn: (sums @ routes.means(*paths.distribution(drawn))).T,
        sd=routes.sd_across_groups(means[:, 0], cov[..., 0], sums),
        freedom=np.maximum(np.where(used, freedom, np.inf).min(axis=1), 1.0),
        contrasts=contrasts,
        draws=routes.draws if not structure.derived.rows else min(routes.draws, 2**12),
        paths=_listed(paths, means[:, 0], cov[..., 0]),
    )


def own_effects(structure: Structure, lag: Lag) -> Array:
    """Each group's (routes, J) effects: posterior means of the products of its own paths."""
    fit, paths = structure.fit, Paths(structure)
    selection, posterior = paths.selection, fit.random_effects[structure.design.layout.groups]
    rows = selection.random
    if rows and rows[-1] >= len(posterior.mean):
        raise NotLinear("a path that varies over another factor")
    centre = Parameters.of([fit.estimates]).part(selection.places, selection.rows)
    means = paths.by_group(selection(centre).gamma) + paths.random @ posterior.mean[rows]
    cov = batched.congruent(paths.random, posterior.cov[np.ix_(rows, rows)])
    return _routes(paths, lag, means, cov).means(means, cov)


def _edges(structure: Structure, target: str, regressor: Regressor) -> Iterator[Edge]:
    for reading in sorted(filter(structure.moves, structure.term_readings(regressor)), key=repr):
        is_cause, passed = reading.variable == structure.cause.name, structure.passed(reading)
        if is_cause:
            yield Edge(reading, target, passed, from_cause=True)
        if not is_cause or structure.responds:
            yield Edge(reading, target, passed)


def _routes(paths: Paths, lag: Lag, means: Array, cov: Array) -> Products | Responses:
    structure = paths.structure
    if any(edge.reading.lag for edge in paths.edges):
        return Responses(paths.edges, structure.end, structure.routes, lag, means, cov)
    return Products(paths.edges, structure.end, structure.routes, lag)


def _listed(paths: Paths, means: Array, cov: Array) -> dict[str, float]:
    """The average paths and their covariances, as a reader would multiply them."""
    shown = paths.structure.shown
    names = {
        e: edge.name
        for e, edge in enumerate(paths.edges)
        if shown(edge.reading.variable) and shown(edge.target)
    }
    listed = {name: float(means[e]) for e, name in names.items()}
    for a, first in names.items():
        for b, second in names.items():
            if cov[a, b] and paths.edges[a].target == paths.edges[b].reading.variable:
                listed[f"cov({first}, {second})"] = float(cov[a, b])
    return listed
