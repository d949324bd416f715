"""A fit as structural equations, and the routes that lead through them from a cause."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from mlpath.arrays import Array
from mlpath.design.record import Design
from mlpath.effects.causes import Cause
from mlpath.errors import FormulaError
from mlpath.fitting import Fit
from mlpath.fitting.draws import Parameters
from mlpath.formula.expressions import Expression, GroupStatistic, Input, Name
from mlpath.formula.graph import Reading, readings
from mlpath.specification.layout import Regressor, Stored

# The mediators that a route passes. Routes that differ only in their timing are one.
Route = frozenset[str]
DIRECT: Route = frozenset()
MOST_ROUTES = 256


@dataclass(frozen=True)
class Term:
    """A regressor times `scale`, and times the coefficient at `place` if there is one."""

    regressor: Regressor
    place: int | None
    scale: float = 1.0


@dataclass(frozen=True)
class Node:
    """A variable with an equation.

    Attributes
    ----------
    random
        Its random terms, whose places are rows of τ.
    equation
        Its number in the fit; None for a latent mean or a coefficient, which are not observed.
    label
        Its name in the routes; None if passing it makes no route of its own.
    shown
        Whether its paths are listed for the reader, and not just a step in the computation.
    """

    terms: tuple[Term, ...]
    random: tuple[Term, ...] = ()
    equation: int | None = None
    group_level: bool = True
    label: str | None = None
    shown: bool = True


@dataclass(frozen=True)
class Derived:
    """Coefficients that follow γ in number, and are functions of some of it and of τ.

    Attributes
    ----------
    unidentified
        The mediators whose latent means' paths the data cannot tell, and which are taken as zero.
    affected
        The outcomes that those paths lead to.
    """

    places: Sequence[int] = ()
    rows: Sequence[int] = ()
    values: Callable[[Parameters], Array] = lambda drawn: np.empty((len(drawn), 0))
    freedom: float = np.inf
    unidentified: Sequence[str] = ()
    affected: Collection[str] = ()


@dataclass(frozen=True)
class Structure:
    """A question about a cause and an outcome, and the equations that answer it.

    Attributes
    ----------
    nodes
        By name, causes first. What `at` holds fixed has no equation.
    whole_group
        Whether the cause is set for everybody in a group, so that the group's means move.
    over_time
        Whether routes may pass through lags.
    merged
        Whether a route through a group's mean counts with the one through the own value.
    within_outer
        Whether the cause is an inner factor's, and is centred on outer groups' means that stay.
    moving
        The nodes that may respond to the cause; by default, all.
    """

    fit: Fit
    nodes: Mapping[str, Node]
    cause: Cause
    end: str
    at: Mapping[str, Any]
    whole_group: bool
    over_time: bool
    merged: bool = False
    within_outer: bool = False
    stored: Mapping[str, Stored] = field(default_factory=dict)
    derived: Derived = Derived()
    moving: Collection[str] | None = None

    @property
    def design(self) -> Design:
        return self.fit.design

    def expression(self, piece: str) -> Expression:
        known = piece in self.design.layout.sources
        return self.design.expression_of(piece) if known else Expression.of(Name(piece))

    def is_variable(self, name: str) -> bool:
        """Whether a name is the cause's, or has an equation."""
        return name == self.cause.name or name in self.nodes

    def readings(self, expression: Expression) -> set[Reading]:
        """How an expression depends on the cause and on the variables that have equations."""
        if self.is_variable(expression.text):
            return {Reading(expression.text)}
        return {each for source in expression.inputs for each in self.readings_of(source)}

    def readings_of(self, source: Input) -> set[Reading]:
        if source.text in self.at:
            return set()
        if self.is_variable(source.text):
            return {Reading(source.text)}
        if isinstance(source, GroupStatistic):
            return {replace(each, by_group=True) for each in self.readings(source.argument)}
        if stored := self.stored.get(source.text):
            weights = {False: stored.own, True: stored.mean}
            return {Reading(stored.variable, 0, mean) for mean in weights if weights[mean]}
        return {
            replace(each, variable=name)
            for each in readings(source)
            for name in self._explaining.get(each.variable, ())
        }

    def term_readings(self, regressor: Regressor) -> set[Reading]:
        """A centred column reads its variables twice: their own values, and their groups' means."""
        found = {r for piece in regressor.pieces for r in self.readings(self.expression(piece))}
        for column in regressor.group_centred:
            pieces = (piece if isinstance(piece, str) else piece[0] for piece in column)
            found |= {
                replace(each, by_group=True)
                for piece in pieces
                for each in self.readings(self.expression(piece))
            }
        return found

    def reads_fixed(self, regressor: Regressor) -> bool:
        """Whether a term is made from something that `at` fixes."""
        inputs = (s.text for piece in regressor.pieces for s in self.expression(piece).inputs)
        return not self.at.keys().isdisjoint([*regressor.pieces, *inputs])

    @cached_property
    def displaced(self) -> set[str]:
        """The outcomes that leave their observed values, because `at` fixes what leads to them."""
        found: set[str] = set()
        for name, node in self.nodes.items() if self.at else ():
            if node.equation is not None and any(
                self.reads_fixed(r) or any(e.variable in found for e in self.term_readings(r))
                for r in (term.regressor for term in node.terms)
            ):
                found.add(name)
        return found

    def carries(self, reading: Reading) -> bool:
        """Whether a change in the variable would reach the term that reads it in this way."""
        held = not self.whole_group or (self.within_outer and reading.variable == self.cause.name)
        return not (held and reading.by_group) and (self.over_time or not reading.lag)

    def moves(self, reading: Reading) -> bool:
        return self.carries(reading) and reading.variable in self.arrivals

    def passed(self, reading: Reading) -> Route:
        """The mediator, if any, that a route passes when it is read in this way."""
        node = self.nodes.get(reading.variable)
        if node is None or node.label is None or reading.variable in (self.cause.name, self.end):
            return DIRECT
        through_mean = reading.by_group and not node.group_level and not self.merged
        return frozenset([f"group_mean({node.label})" if through_mean else node.label])

    @cached_property
    def links(self) -> dict[str, list[Reading]]:
        """The readings that can carry a change to each node that leads to the outcome."""
        links: dict[str, list[Reading]] = {}
        waiting = [self.end]
        while waiting:
            name = waiting.pop()
            if name in self.nodes and name not in links and name in (self.moving or self.nodes):
                node = self.nodes[name]
                terms = () if self.is_set(name) else (*node.terms, *node.random)
                found = {each for term in terms for each in self.term_readings(term.regressor)}
                links[name] = sorted(filter(self.carries, found), key=repr)
                waiting += [each.variable for each in links[name]]
        return {name: links[name] for name in self.nodes if name in links}

    def is_set(self, name: str) -> bool:
        """Whether the cause replaces this equation. A change in one row lets later rows respond."""
        return name == self.cause.name and (self.whole_group or not self.over_time)

    @cached_property
    def responds(self) -> bool:
        """Whether the cause's later values depend on the one that was changed."""
        return any(map(self.moves, self.links.get(self.cause.name, ())))

    def shown(self, name: str) -> bool:
        return name not in self.nodes or self.nodes[name].shown

    @cached_property
    def arrivals(self) -> dict[str, set[Route]]:
        """For each variable that the cause moves, the routes by which it does."""
        arrivals, grown = {self.cause.name: {DIRECT}}, True
        while grown:
            grown = False
            for name, links in self.links.items():
                found = {r | self.passed(e) for e in links for r in arrivals.get(e.variable, ())}
                if not found <= arrivals.get(name, set()):
                    arrivals[name], grown = found | arrivals.get(name, set()), True
                if len(found) > MOST_ROUTES:
                    raise FormulaError(
                        f"More than {MOST_ROUTES} routes lead from '{self.cause.name}' to "
                        f"'{name}'. Ask about a part of the model, or fix mediators with `at`."
                    )
        return arrivals

    @cached_property
    def routes(self) -> list[Route]:
        """The routes to the outcome, shortest first."""
        links = self.links.get(self.end, ())
        found = {r | self.passed(e) for e in links for r in self.arrivals.get(e.variable, ())}
        return sorted(found, key=lambda route: (len(route), self._positions(route)))

    def rows(self) -> tuple[list[str], Array]:
        """The rows of a table of effects, and the routes that each one sums."""
        direct = np.array([route == DIRECT for route in self.routes])
        labels = [
            "->".join([self.cause.name, *sorted(route, key=self._order.index), self.end])
            for route in self.routes
            if route
        ]
        rows = {"direct": direct, **dict(zip(labels, np.eye(len(direct))[~direct], strict=True))}
        outcomes = self.design.layout.outcomes
        if labels or any(outcome.name in self.at for outcome in outcomes):
            rows["indirect"] = ~direct
        return [*rows, "total"], np.vstack([*rows.values(), np.ones(len(direct))])

    def unbounded(self) -> Array:
        """Which rows depend on a path that is not identified. The total never does."""
        labels, sums = self.rows()
        own = {name for name, node in self.nodes.items() if node.equation is not None}
        sure = own.difference(self.derived.affected) if not self.merged else set()
        unsure = [not route or not route <= sure for route in self.routes]
        found = (sums @ unsure > 0) & (np.array(labels) != "total")
        return found & bool(self.derived.unidentified)

    def moved_terms(self) -> Iterator[tuple[str, Term, bool]]:
        """Each term that the cause moves, after its node's name and before whether it is random."""
        for name in self.links:
            node = self.nodes[name]
            for terms, random in ((node.terms, False), (node.random, True)):
                for term in () if self.is_set(name) else terms:
                    if any(map(self.moves, self.term_readings(term.regressor))):
                        yield name, term, random

    def select(self, places: Iterable[int | None], rows: Iterable[int]) -> "Selection":
        return Selection(self, sorted({p for p in places if p is not None}), sorted(set(rows)))

    @cached_property
    def _explaining(self) -> dict[str, list[str]]:
        """For each column, the cause or the outcomes that stand for it, as log(m) does for m."""
        graph, found = self.design.graph, {name: [self.cause.name] for name in self.cause.inputs}
        for name, node in self.nodes.items():
            if node.equation is not None and name != self.cause.name:
                for column in graph.explained[node.equation]:
                    found.setdefault(column, []).append(name)
        return found

    @cached_property
    def _order(self) -> list[str]:
        labels = [node.label for node in self.nodes.values() if node.label]
        return [each for label in labels for each in (label, f"group_mean({label})")]

    def _positions(self, route: Route) -> list[int]:
        return sorted(map(self._order.index, route))


class Selection:
    """Some coefficients and rows of τ, and the estimates that they are computed from.

    Attributes
    ----------
    coefficients, random
        What was selected.
    places, rows
        The γ and the rows of τ that are needed.
    """

    def __init__(self, structure: Structure, coefficients: list[int], random: list[int]) -> None:
        self.coefficients, self.random = coefficients, random
        self._width = len(structure.fit.estimates.gamma)
        used = max(coefficients, default=0) >= self._width
        self._derived = structure.derived if used else Derived()
        fitted = (place for place in coefficients if place < self._width)
        self.places = sorted({*fitted, *self._derived.places})
        self.rows = sorted({*random, *self._derived.rows})

    def __call__(self, drawn: Parameters) -> Parameters:
        """The selected coefficients as `gamma`, from draws of `places` and `rows`."""

        def among(wanted: Sequence[int], known: Sequence[int]) -> list[int]:
            return [known.index(each) for each in wanted]

        derived = self._derived
        extra = derived.values(
            drawn.part(among(derived.places, self.places), among(derived.rows, self.rows))
        )
        known = [*self.places, *range(self._width, self._width + extra.shape[1])]
        whole = replace(drawn, gamma=np.hstack([drawn.gamma, extra]))
        return whole.part(among(self.coefficients, known), among(self.random, self.rows))


def fitted_nodes(design: Design, skipped: Iterable[str] = ()) -> dict[str, Node]:
    """The fit's own equations. An initial value is part of a group's level, and no mediator."""
    layout, nodes = design.layout, {}
    for k in design.graph.order:
        outcome, expression = layout.outcomes[k], design.graph.outcomes[k]
        if outcome.name not in skipped:
            nodes[outcome.name] = Node(
                terms=tuple(Term(layout.params[place], place) for place in layout.params_of(k)),
                random=tuple(
                    Term(r, row) for row, r in enumerate(layout.all_random) if r.equation == k
                ),
                equation=k,
                group_level=outcome.group_level,
                label=outcome.name if expression.names else None,
            )
    return nodes


def coefficient_node(design: Design, coefficient: Regressor) -> Node:
    """A coefficient as an outcome of its group-level predictors."""
    layout = design.layout
    params = {p: layout.params[p] for p in layout.params_of(*coefficient.key[:2])}
    return Node(
        tuple(Term(Regressor(r.name, r.equation, (), r.between), p) for p, r in params.items())
    )
