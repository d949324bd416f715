"""What a user's name for a cause means."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from mlpath.design.record import Design
from mlpath.design.scenario import inputs_of, pieces_at
from mlpath.errors import FormulaError, listing
from mlpath.formula.expressions import Lag
from mlpath.formula.names import find


@dataclass(frozen=True)
class Cause:
    """A variable, or an expression, that rises by one or changes from one value to another.

    Attributes
    ----------
    inputs
        The variables behind it.
    lag
        The steps by which it was named as earlier, as `lag(x, 2)` names x.
    """

    name: str
    inputs: frozenset[str]
    change: tuple[Any, Any] | None = None
    lag: int = 0

    @property
    def size(self) -> float:
        first, second = (number(self.name, value) for value in self.change or (0, 1))
        return second - first

    def factor(self, design: Design) -> str | None:
        """The coarsest grouping factor within which it is constant; None at level 1."""
        layout = design.layout
        pieces = [piece for piece in layout.sources if inputs_of(design, piece) == self.inputs]
        if self.is_group_level(design):
            levels = [set(layout.constant_within[piece]) for piece in pieces] or [{layout.groups}]
            shared = set.intersection(*levels)
        else:
            constant = design.is_constant_within
            shared = {f for f in design.levels if pieces and all(constant((p,), f) for p in pieces)}
        sizes = {name: len(design.levels[name].sizes) for name in shared}
        # A count's overdispersion has a level for each row, in which everything is constant.
        factors = [name for name in design.levels if sizes.get(name, design.nobs) < design.nobs]
        return design.coarsest(factors) if factors else None

    def is_group_level(self, design: Design) -> bool:
        """Whether the model's terms take it for a group-level variable."""
        return self.inputs <= set(design.group_variables.variables)


def causes(design: Design, name: str, contrast: Sequence[Any] | None) -> list[Cause]:
    """One change, or one for each level of a factor."""
    expressions = {piece: design.expression_of(piece) for piece in design.layout.sources}
    sources = [source for each in expressions.values() for source in each.walk()]
    lags = {s.text: s for s in sources if isinstance(s, Lag) and not s.initial}
    known = {piece: expression.text for piece, expression in expressions.items()}
    known |= {text: text for text in known.values()}
    variables = [s.text for s in sources if s.text in design.transforms.columns]
    variables += [name for piece in expressions for name in inputs_of(design, piece)]
    known |= {name: name for name in (*variables, *(lag.column for lag in lags.values()))}
    typed = find(name, {option: option for option in known}, "variable in the model named")
    text = known[typed]
    own = [piece for piece, expression in expressions.items() if expression.text == text]
    inputs = frozenset(inputs_of(design, own[0]) if own else [text])

    def column(source: str) -> str:
        return lags[source].column if source in lags else source

    factors = [
        expression
        for expression in map(design.expressions.get, design.transforms.categories)
        if expression and expression.keeps_levels
        if text in (expression.text, expression.inputs[0].text, column(expression.inputs[0].text))
    ]
    named = factors[0].inputs[0].text if factors and text == factors[0].text else text
    variable, steps = column(named), lags[named].periods if named in lags else 0
    if factors or named in lags:
        inputs = frozenset([variable])
    elif inputs & set(lags):
        raise FormulaError(
            f"'{text}' is made from a lag. Name the variable itself, and give its change in "
            "`contrast` and the steps in `lag`."
        )
    if contrast is not None:
        if isinstance(contrast, str) or np.shape(contrast) != (2,):
            raise FormulaError("contrast must be two values of the cause: from, and to.")
        first, second = (coded(design, variable, value) for value in contrast)
        return [Cause(variable, inputs, (first, second), steps)]
    if not factors:
        return [
            Cause(
                variable, inputs, two_values(design.group_variables.variables.get(variable)), steps
            )
        ]
    factor, levels = factors[0], design.transforms.categories[factors[0].text]
    columns = [piece for piece, expression in expressions.items() if expression == factor]
    table = pieces_at(design, columns, {factor.inputs[0].text: levels}, len(levels))
    reference = int(np.argmin(np.any(list(table.values()), axis=0)))
    chosen = table[typed] == 1 if typed in table else np.ones(len(levels), dtype=bool)
    return [
        Cause(variable, inputs, (levels[reference], level), steps)
        for place, level in enumerate(levels)
        if chosen[place] and place != reference
    ]


def coded(design: Design, name: str, value: Any) -> Any:
    """A variable's value as the formulas read it: an outcome's labels are 0, 1 and so on."""
    events = list(design.events.get(name, ()))
    if value in events:
        return events.index(value)
    if events and not isinstance(value, Real):
        raise FormulaError(f"'{name}' cannot be {value!r}. Its values are {listing(events)}.")
    return value


def two_values(values: Any) -> tuple[float, float] | None:
    """A dummy's two values, between which it changes, since it cannot rise from the higher."""
    if values is None or values.dtype != np.float64:
        return None
    low = float(values.min())
    return (low, low + 1) if ((values == low) | (values == low + 1)).all() else None


def number(name: str, value: Any) -> float:
    if not isinstance(value, Real | np.bool_):
        raise FormulaError(f"'{name}' holds numbers, so it cannot be {value!r}.")
    return float(value)
