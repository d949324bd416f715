"""From an expression to labelled columns, on the sample or on new data."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from mlpath.arrays import Array
from mlpath.data.group_tables import locate
from mlpath.data.grouping import Grouping
from mlpath.data.sample import Sample, Variable
from mlpath.data.tables import refuse_numbers_as_text
from mlpath.errors import DataError, FormulaError, listing
from mlpath.formula.expressions import Expression, GroupStatistic, Input
from mlpath.terms.context import Context
from mlpath.terms.encoding import Encoded, Encoder
from mlpath.terms.formulaic_compat import Evaluated, run

_HINTS = {
    r" \^ ": "A power is written **, not ^.",
    r"~_|_\d+ [&|] | [&|] _": "Booleans are read as 0 and 1, so write (a == 1) & (b == 0).",
}


@dataclass(frozen=True)
class TransformState:
    """What new data need from the fitted sample, each keyed by an expression's text.

    Attributes
    ----------
    columns
        The names that were columns, not the caller's constants.
    states
        The state of transforms such as `center` and `bs`.
    categories
        The levels of categorical factors.
    group_statistics
        `group_mean` and `group_sd`, by group.
    not_rowwise
        The expressions whose value on a row depends on the others, so that no state serves.
    expressions
        All that were evaluated: those typed, and those that a lagged outcome brought.
    """

    columns: list[str]
    states: dict[str, dict[str, Any]] = field(default_factory=dict)
    categories: dict[str, list[Any]] = field(default_factory=dict)
    group_statistics: dict[str, pd.Series] = field(default_factory=dict)
    not_rowwise: list[str] = field(default_factory=list)
    expressions: dict[str, Expression] = field(default_factory=dict)


class Evaluator:
    """Evaluates each expression once, on one row per group if its inputs allow.

    Without a `transforms` it learns one. `factors` are the groupings that make a level.
    """

    def __init__(
        self,
        sample: Sample,
        context: Context,
        factors: Sequence[Grouping] = (),
        transforms: TransformState | None = None,
    ) -> None:
        self.sample, self.context, self.factors = sample, context, sorted(factors, key=len)
        self.learning = transforms is None
        self.transforms = (
            TransformState(list(sample.variables)) if transforms is None else transforms
        )
        self.placed: dict[str, tuple[Variable, frozenset[str]]] = {}
        self._encoded: dict[str, Encoded] = {}
        self._lowered: set[str] = set()
        # A further factor with a level for each row, as for overdispersion, makes no level.
        self._of_single_rows = {f.name for f in factors[1:] if len(f) == len(sample)}

    def encode(self, expression: Expression) -> Encoded:
        if expression.text not in self._encoded:
            self._encoded[expression.text] = self._encode(expression)
            if self.learning:
                self.transforms.expressions[expression.text] = expression
        return self._encoded[expression.text]

    def variable(self, source: Input) -> tuple[Variable, frozenset[str]] | None:
        """An input at its coarsest level and the factors it is constant in; None for a constant."""
        if source.text not in self.placed:
            variable = self.sample.variables.get(source.text)
            if variable is None and isinstance(source, GroupStatistic):
                variable = self._statistic(source)
            if variable is None:
                return None
            self.placed[source.text] = self._place(variable)
        return self.placed[source.text]

    def lower(self, source: Input) -> None:
        """Count a variable as level-1, though some factor's groups each hold one value of it."""
        self.placed[source.text] = self.placed[source.text][0], frozenset()
        self._lowered.add(source.text)

    def argument(self, source: GroupStatistic) -> Array:
        """The values that a group statistic summarises."""
        argument = self.encode(source.argument)
        if argument.codes is not None or len(argument.full) != 1:
            raise DataError(
                f"'{source.text}' needs one column of numbers. For a share of a factor, compare "
                "it with a level, as in group_mean(sex == 'f')."
            )
        return next(iter(argument.full.values())).at()

    def _place(self, variable: Variable) -> tuple[Variable, frozenset[str]]:
        if not self.factors:
            return variable, frozenset()
        if [variable.level] == [factor.name for factor in self.factors]:
            return variable, frozenset([self.factors[0].name])
        column = self.sample.values(variable)
        numeric = column.dtype == np.float64
        values = column.to_numpy() if numeric else pd.factorize(column)[0]
        found = [
            (f, by_group) for f in self.factors if (by_group := f.level_values(values)) is not None
        ]
        if all(factor.name in self._of_single_rows for factor, _ in found):
            return Variable(column), frozenset()
        level, by_group = found[0]
        column = pd.Series(by_group, copy=False) if numeric else self.sample.values(variable, level)
        return Variable(column, level.name), frozenset(factor.name for factor, _ in found)

    def _statistic(self, source: GroupStatistic) -> Variable:
        groupings = self.sample.groupings
        grouping = (
            groupings.get(source.factor) if source.factor else next(iter(groupings.values()), None)
        )
        if grouping is None:
            raise DataError(f"'{source.text}' needs the groups' ids, or a column of that name.")
        values, squares = self.argument(source), None
        means = grouping.means(values)
        if source.statistic == "group_sd":
            squares = np.bincount(grouping.codes, (values - means[grouping.codes]) ** 2)
        statistic = statistic_of(source, means, squares, grouping.sizes)
        if (known := self.transforms.group_statistics.get(source.text)) is not None:
            places = locate(grouping.labels, known.index, "the new data", "the model")
            statistic = np.where(places >= 0, known.to_numpy()[places], statistic)
        elif self.learning:
            self.transforms.group_statistics[source.text] = pd.Series(statistic, grouping.labels)
        if np.isnan(statistic).any():
            raise DataError(
                f"'{source.text}' is undefined in groups of one row: "
                f"{listing(grouping.labels[np.isnan(statistic)])}. Leave them out."
            )
        return Variable(pd.Series(statistic, copy=False), grouping.name)

    def _encode(self, expression: Expression) -> Encoded:
        inputs = [self.variable(source) for source in expression.inputs]
        constant_in = frozenset.intersection(*(placed[1] for placed in inputs if placed))
        level = next((factor for factor in self.factors if factor.name in constant_in), None)
        count = len(self.sample if level is None else level)
        encoder = Encoder(expression, self.evaluate(expression, level), count, level)
        encoded = encoder.encode(self.transforms.categories, self.learning)
        if not expression.bare:
            constant_in |= {
                factor.name
                for factor in self.factors
                if factor.name not in constant_in
                and all(factor.level_values(p.at()) is not None for p in encoded.distinguishing)
            }
            lowered = any(source.text in self._lowered for source in expression.inputs)
            if constant_in <= self._of_single_rows or (
                lowered and self.sample.groups.name not in constant_in
            ):
                constant_in = frozenset()
        return Encoded(encoded.full, encoded.reduced, constant_in, encoded.codes)

    def evaluate(self, expression: Expression, level: Grouping | None = None) -> Evaluated:
        """Run an expression's code on the rows, or on a factor's groups."""
        inputs = enumerate(map(self.variable, expression.inputs))
        columns = {f"_{i}": self.sample.values(each[0], level) for i, each in inputs if each}
        if expression.bare:
            return Evaluated(columns["_0"])
        text = expression.text
        names = {name: self.context.get(name, text) for name in expression.functions}
        for i, source in enumerate(expression.inputs):
            column = columns.get(f"_{i}")
            names[f"_{i}"] = (
                self.context.get(source.text, text) if column is None else column.copy(deep=False)
            )
        states = self.transforms.states
        state = states.setdefault(text, {}) if self.learning else copy.deepcopy(states[text])
        try:
            evaluated = run(expression.code, names, state)
        except Exception as error:
            _refuse_arithmetic_on_text(expression, columns)
            hints = [hint for sign, hint in _HINTS.items() if re.search(sign, expression.code)]
            reason = " ".join([f"{str(error).rstrip('.')}.", *hints])
            raise FormulaError(f"Cannot evaluate '{text}': {reason}") from error
        # Other functions, and a column's methods, may be there to convert the text.
        if set(expression.functions) <= {"I", "np"} and not re.search(r"_\d+\.", expression.code):
            _refuse_arithmetic_on_text(expression, columns)
        return evaluated


def statistic_of(
    source: GroupStatistic, means: Array, squares: Array | None, sizes: Array
) -> Array:
    """A group statistic from the groups' means and centred sums of squares."""
    if source.statistic == "group_mean" or squares is None:
        return means
    return np.sqrt(np.maximum(squares, 0) / np.where(sizes > 1, sizes - 1, np.nan))


def _refuse_arithmetic_on_text(expression: Expression, columns: dict[str, pd.Series]) -> None:
    """Refuse code that does arithmetic on a column of text."""
    if "'" in expression.code or '"' in expression.code:
        return
    for i, source in enumerate(expression.inputs):
        if (column := columns.get(f"_{i}")) is not None and column.dtype == "str":
            refuse_numbers_as_text(source.text, column.iloc[:10_000].unique())
