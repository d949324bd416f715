"""Counterfactual worlds: the fitted system, simulated with the cause changed along some routes.

Values are arrays that broadcast to (S, R, G): sets of parameters, rows and their groups. A
discrete mediator adds an axis in front, with a weight for each value that it can take.
"""

from collections.abc import Callable, Hashable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from mlpath.arrays import Array
from mlpath.design.centres import certain_sides
from mlpath.design.scenario import column_at, is_variable, values_of
from mlpath.effects.causes import number
from mlpath.effects.population import Population
from mlpath.effects.structure import DIRECT, Route, Selection, Structure, Term
from mlpath.errors import DataError, FormulaError
from mlpath.fitting.draws import Parameters, symmetric_roots
from mlpath.formula.expressions import Expression, GroupStatistic, Input, Lag
from mlpath.formula.graph import Reading
from mlpath.prediction.simulation import outcome_from
from mlpath.specification.layout import CentredInteraction, Regressor

# The routes along which the cause has its new value; None is the factual world.
World = frozenset[Route] | None
# Beyond this many combinations of discrete values, they are drawn and not summed over.
_MOST_BRANCHES = 32
# A linear predictor that makes an event certain, or impossible.
_CERTAIN = 700.0


class Timeline(NamedTuple):
    """Steps up to 0: where the simulation starts, and the first and last with the cause set."""

    start: int
    first: int
    last: int


def branches(structure: Structure) -> int:
    """How many combinations of discrete values a row splits into; 0 if they are drawn instead."""
    design, count = structure.design, 1
    for name, node in structure.nodes.items():
        k = node.equation
        if k is None or name == structure.end or design.layout.outcomes[k].family.normal_errors:
            continue
        if any(k in pair for pair in design.layout.error_pairs):
            return 0
        # Each equation that reads a mediator may see it in another world.
        readers = sum(k in design.graph.parents(j) for j in range(len(design.layout.outcomes)))
        count *= design.layout.outcomes[k].family.support(np.zeros(1))[0].size ** readers
    return count if count <= _MOST_BRANCHES else 0


class Worlds:
    """The worlds of one sample of groups, each value of which is worked out once."""

    def __init__(
        self,
        structure: Structure,
        population: Population,
        selection: Selection,
        drawn: Parameters,
        effects: Array,
        timeline: Timeline,
    ) -> None:
        self.structure, self.design, self.population = structure, structure.design, population
        self.start, self.first, self.last = timeline
        self._branching = not self.start and branches(structure)
        self.psi, self.effects = drawn.psi, dict(zip(selection.random, effects, strict=True))
        self.gamma = dict(zip(selection.coefficients, drawn.gamma.T[..., None, None], strict=True))
        self.sampled = False
        self._weights: list[Array] = []
        self._known: dict[Hashable, Any] = {}

    def mean_outcome(self, step: int, world: World) -> Array:
        """The outcome's (S, R, G) expected value."""
        structure = self.structure
        node, layout = structure.nodes[structure.end], self.design.layout
        k = node.equation
        for earlier in range(self.start, step):
            self._node(structure.end, earlier, world)
        linked = any(k == a and b in self.design.graph.ancestors(a) for a, b in layout.error_pairs)
        if k is None or node.group_level or linked:
            values = self._node(structure.end, step, world)
        else:
            values = layout.outcomes[k].family.mean(self._predictor(structure.end, step, world))
        return np.broadcast_to(self._averaged(values), (len(self.psi), *self.population.rows.shape))

    def _once(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        if key not in self._known:
            self._known[key] = compute()
        return self._known[key]

    def _rows(self, step: int) -> Array:
        """The rows that supply a step's predictors; a group's first stands in for earlier ones."""

        def earlier() -> Array:
            later, lags = self._rows(step + 1), self.design.rows.earlier
            names = [
                s.text
                for e in self.design.expressions.values()
                for s in e.inputs
                if isinstance(s, Lag) and s.periods == 1 and s.text in lags
            ]
            found = lags[names[0]][later] if names else later
            return np.where(found >= 0, found, later)

        return self._once(("rows", step), earlier) if step else self.population.rows

    def _variable(
        self, reading: Reading, step: int, world: World, observed: Callable[[], Array]
    ) -> Array:
        """A variable as a term reads it, along the routes that go on through that term."""
        structure, name, step = self.structure, reading.variable, step - reading.lag
        passed, arrivals = structure.passed(reading), structure.arrivals.get(name, ())
        before = step < self.first or not structure.moves(reading)
        upstream = (
            None
            if world is None or before
            else frozenset(r for r in arrivals if r | passed in world)
        )
        is_set = name == structure.cause.name and upstream is not None and step <= self.last
        if is_set and structure.cause.change is not None:
            return np.array(structure.cause.change[DIRECT in (upstream or ())])
        if name not in structure.nodes or step < self.start:
            values = observed()
        else:
            unchanged = is_set or (not upstream and structure.cause.change is None)
            values = self._node(name, step, None if unchanged else upstream)
        return values + 1 if is_set and DIRECT in (upstream or ()) else values

    def _node(self, name: str, step: int, world: World) -> Array:
        node = self.structure.nodes[name]

        def among_groups() -> Array:
            # An observed outcome keeps its own residual. An unobserved one is a change.
            total = np.zeros(()) if node.equation is None else self._observed_piece(name, step)[:1]
            for term in node.terms:
                r = term.regressor
                if not (self._readings(r) or self.structure.reads_fixed(r)):
                    continue
                origin = (
                    self._regressor(r, step, None)
                    if node.equation is None
                    else self._observed_regressor(r, step)
                )
                total = total + self._coefficient(term) * self._group_mean(
                    self._regressor(r, step, world) - origin
                )
            return total

        def individual() -> Array:
            assert node.equation is not None
            return self._realised(node.equation, self._predictor(name, step, world), step)

        if not node.group_level:
            return self._once((name, step, world), individual)
        timeless = step >= self.first and self._once(name, lambda: self._is_timeless(name))
        return self._once((name, 0 if timeless else step, world), among_groups)

    def _is_timeless(self, name: str) -> bool:
        """Whether a group-level variable is the same at every step of a lasting change."""
        structure = self.structure
        read = {
            e.variable for t in structure.nodes[name].terms for e in self._readings(t.regressor)
        }
        earlier = (each for each in read if each in structure.nodes)
        return structure.whole_group and all(
            structure.nodes[each].group_level and self._is_timeless(each) for each in earlier
        )

    def _predictor(self, name: str, step: int, world: World) -> Array:
        settled, slopes = self._once((name, step), lambda: self._settled(name, step))
        return sum(
            (slope * self._regressor(r, step, world) for r, slope in slopes.items()), settled
        )

    def _settled(self, name: str, step: int) -> tuple[Array, dict[Regressor, Array]]:
        """What a linear predictor has in all worlds, and the slopes of its other terms."""
        node, design = self.structure.nodes[name], self.design
        assert node.equation is not None
        slopes: dict[Regressor, Array] = {}
        for term in node.terms:
            r = Regressor("", 0, *_columns(term.regressor))
            slopes[r] = slopes.get(r, 0) + self._coefficient(term)
        for term in node.random:
            r = Regressor("", 0, *_columns(term.regressor))
            slopes[r] = slopes.get(r, 0) + self.effects[term.place or 0]
        plain = [r for r in slopes if not self._readings(r)]
        total = sum((slopes.pop(r) * self._regressor(r, step, None) for r in plain), np.zeros(()))
        outcome, rows = design.layout.outcomes[node.equation], self._rows(step)
        if outcome.deviation:
            total = total + self._observed_means((name,), step)
        if outcome.certain:
            total = total + _CERTAIN * certain_sides(outcome, design.columns)[rows]
        return total, slopes

    def _coefficient(self, term: Term) -> Array:
        return term.scale * (np.ones(()) if term.place is None else self.gamma[term.place])

    def _readings(self, r: Regressor) -> set[Reading]:
        return self._once(r, lambda: self.structure.term_readings(r))

    def _regressor(self, r: Regressor, step: int, world: World) -> Array:
        factors = [self._piece(piece, step, world) for piece in r.between]
        if r.within:
            column = self._column(r.column, step, world)
            factors.append(
                column - self._centre(r.column, r.centring, step, world) if r.centring else column
            )
        return reduce(np.multiply, factors) if factors else np.ones(())

    def _observed_regressor(self, r: Regressor, step: int) -> Array:
        return reduce(np.multiply, (self._observed_piece(piece, step) for piece in r.between))

    def _column(
        self, column: CentredInteraction, step: int, world: World, by_group: bool = False
    ) -> Array:
        factors = (
            self._piece(piece, step, world, by_group)
            if isinstance(piece, str)
            else self._piece(piece[0], step, world, by_group)
            - self._centre(piece[:1], piece[1], step, world)
            for piece in column
        )
        return reduce(np.multiply, factors)

    def _centre(self, column: CentredInteraction, how: str, step: int, world: World) -> Array:
        centres = self.design.centres
        if how == "grand":
            return np.array(centres.overall[column])
        pieces = tuple(piece if isinstance(piece, str) else piece[0] for piece in column)
        return self._statistic(
            self._readings(Regressor("", 0, pieces)),
            lambda each: self._group_mean(self._column(column, step, each, True)),
            lambda: self._observed_means(column, step),
            world,
        )

    def _statistic(
        self,
        readings: set[Reading],
        of: Callable[[World], Array],
        observed: Callable[[], Array],
        world: World,
    ) -> Array:
        """A simulated variable's statistic is its simulated group's. Any other's is as observed."""
        world = world if self.structure.whole_group else None
        if any(each.variable in self.structure.nodes for each in readings):
            return of(world)
        return observed() + (of(world) - of(None)) if readings and world is not None else observed()

    def _piece(self, piece: str, step: int, world: World, by_group: bool = False) -> Array:
        return self._expression(self.structure.expression(piece), piece, step, world, by_group)

    def _expression(
        self, expression: Expression, piece: str, step: int, world: World, by_group: bool
    ) -> Array:
        structure, design = self.structure, self.design
        if piece in structure.at and piece not in design.transforms.categories:
            return np.array(number(piece, structure.at[piece]))
        if structure.is_variable(piece):
            return self._variable(
                Reading(piece, 0, by_group),
                step,
                world,
                lambda: self._observed_expression(expression, piece, step),
            )
        sources = [
            s for s in expression.inputs if is_variable(design, s.text) or structure.readings_of(s)
        ]
        if not structure.readings(expression) and not any(s.text in structure.at for s in sources):
            return self._observed_expression(expression, piece, step)
        return self._evaluated(
            expression, piece, {s.text: self._input(s, step, world, by_group) for s in sources}
        )

    def _evaluated(self, expression: Expression, piece: str, inputs: dict[str, Array]) -> Array:
        if expression.bare and expression.text not in self.design.transforms.categories:
            return inputs[expression.text]
        arrays = np.broadcast_arrays(*inputs.values())
        flat = {name: each.ravel() for name, each in zip(inputs, arrays, strict=True)}
        try:
            values = column_at(self.design, expression, piece, flat, arrays[0].size)
        except DataError as error:
            if not any(
                each.variable in self.structure.nodes
                for each in self.structure.readings(expression)
            ):
                raise
            raise DataError(
                f"'{expression.text}' is undefined for some of the values that the fitted model "
                "gives its variable, so the effect is too. Make the transform itself the outcome "
                f"of that equation, as in '{expression.text} ~ ...'."
            ) from error
        return values.reshape(arrays[0].shape)

    def _input(self, source: Input, step: int, world: World, by_group: bool) -> Array:
        structure = self.structure

        def observed(name: str = source.text) -> Array:
            return self._observed(name, step)

        if source.text in structure.at:
            return np.array(structure.at[source.text])
        readings = structure.readings_of(source)
        if not readings:
            return observed()
        if structure.is_variable(source.text):
            return self._variable(Reading(source.text, 0, by_group), step, world, observed)
        if isinstance(source, GroupStatistic):

            def statistic(each: World) -> Array:
                values = self._expression(source.argument, source.argument.text, step, each, True)
                if source.statistic == "group_mean":
                    return self._group_mean(values)
                size = len(self.population.rows)
                squares = self._group_mean((values - self._group_mean(values)) ** 2)
                return np.sqrt(squares * size / (size - 1))

            return self._statistic(readings, statistic, observed, world)
        if stored := structure.stored.get(source.text):
            name = stored.variable
            own = self._piece(name, step, world, by_group) - self._observed_piece(name, step)
            means = self._observed_means((name,), step)
            return (
                observed()
                + stored.own * own
                + stored.mean * (self._centre((name,), "group", step, world) - means)
            )
        (reading, *_), column = readings, source.column if isinstance(source, Lag) else source.text
        if reading.variable != column:
            raise FormulaError(
                f"A route from '{structure.cause.name}' to '{structure.end}' is not linear, and "
                f"'{reading.variable}' is a transform of '{column}', which other terms read. Store "
                "the transform as a column, and write those terms in it."
            )
        return self._variable(Reading(column, reading.lag, by_group), step, world, observed)

    def _observed(self, name: str, step: int) -> Array:
        rows = self._rows(step)
        return self._once(
            ("variable", name, step),
            lambda: values_of(self.design, name, rows.ravel()).to_numpy().reshape(rows.shape),
        )

    def _observed_means(self, column: CentredInteraction, step: int) -> Array:
        return self.design.centres.by_group[column][self.design.rows.groups.codes[self._rows(step)]]

    def _observed_piece(self, piece: str, step: int) -> Array:
        return self._once(
            ("piece", piece, step), lambda: self.design.columns.pieces[piece].at(self._rows(step))
        )

    def _observed_expression(self, expression: Expression, piece: str, step: int) -> Array:
        if piece in self.design.layout.sources:
            return self._observed_piece(piece, step)
        names = [s.text for s in expression.inputs if is_variable(self.design, s.text)]
        return self._evaluated(
            expression, piece, {name: self._observed(name, step) for name in names}
        )

    def _realised(self, k: int, eta: Array, step: int) -> Array:
        layout = self.design.layout
        family = layout.outcomes[k].family
        shape = np.broadcast_shapes(eta.shape, (len(self.psi), *self.population.rows.shape))
        if not family.normal_errors and self._branching:
            values, weights = family.support(np.broadcast_to(eta, shape).ravel())
            axes = (-1, *[1] * (len(self._weights) + 3 - len(shape)), *shape)
            self._weights.append(weights.T.reshape(axes))
            return values.T.reshape(axes)
        self.sampled |= not family.normal_errors
        errors = self._once(
            ("errors", step),
            lambda: (
                symmetric_roots(self.psi)
                @ self.population.errors_at(-step).reshape(len(layout.outcomes), -1)
            ),
        )
        flat = np.broadcast_to(eta, shape).reshape(*shape[:-2], -1)
        return outcome_from(self.design, k, flat, errors, self.psi).reshape(shape)

    def _averaged(self, values: Array) -> Array:
        """The mean over the discrete mediators' values, the last of them first."""
        for axis in range(len(self._weights), 0, -1):
            if values.ndim == axis + 3:
                values = (
                    (values * self._weights[axis - 1]).sum(axis=0) if len(values) > 1 else values[0]
                )
        return values

    def _group_mean(self, values: Array) -> Array:
        values = self._averaged(values)
        return values.mean(axis=-2, keepdims=True) if values.ndim else values


def _columns(r: Regressor) -> tuple[Any, ...]:
    return r.within, r.between, r.centring, r.inner
