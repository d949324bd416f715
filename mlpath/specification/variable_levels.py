"""The level at which each variable varies, and the refusal of one that stands at another."""

from collections.abc import Iterator, Sequence

from mlpath.data.grouping import Grouping
from mlpath.errors import DataError, listing
from mlpath.formula.expressions import Expression, GroupStatistic
from mlpath.formula.system import Equation
from mlpath.formula.terms import Term
from mlpath.specification.layout import Interaction
from mlpath.specification.products import Column, Expander


class VariableLevels:
    """Says within which of the grouping `factors` a model's variables are constant."""

    def __init__(self, expander: Expander, factors: Sequence[str]) -> None:
        self.expander, self.evaluator = expander, expander.evaluator
        self.factors, self.groups = factors, factors[0]

    def shared(self, pieces: Interaction) -> frozenset[str]:
        """The factors within which all these pieces are constant."""
        return frozenset(self.factors).intersection(*(self.expander.constant_in[p] for p in pieces))

    def of_several_rows(self, factors: frozenset[str]) -> list[str]:
        """The factors less any with a level for each row, as a count's overdispersion has."""
        sample = self.evaluator.sample
        return sorted(name for name in factors if len(sample.groupings[name]) < len(sample))

    def enclosing(self, equation: Equation, typed: list[Column]) -> Iterator[str]:
        """The factors in which a group-level equation's units nest, and so resemble each other.

        A factor is left out if the equation already has a coefficient for each of its levels.
        """
        units = self._units(equation)
        for name in self.factors:
            factor = self.evaluator.sample.groupings[name]
            columns = sum(name in self.shared(column.pieces) for column in typed)
            if columns < len(factor) < len(units) and units.nested_in(factor):
                yield name

    def require_group_level(self, terms: Sequence[Term], line: str) -> None:
        for expression in dict.fromkeys(factor for term in terms for factor in term):
            encoded = self.evaluator.encode(expression)
            if encoded.constant_in:
                continue
            groups = self.evaluator.sample.groups
            varying = max((groups.varying(p.at()) for p in encoded.distinguishing), key=len)
            raise DataError(
                f"'{line}' needs group-level variables, but '{expression.text}' varies within "
                f"{len(varying):,} of the groups in '{groups.name}': {listing(varying)}. "
                f"Correct it, or use {self._group_level_form(expression)}."
            )

    def require_outcomes_level(self, equation: Equation) -> None:
        """Refuse a predictor that varies within a group-level outcome's units."""
        units = self._units(equation).name
        for expression in equation.predictors:
            if units not in self.evaluator.encode(expression).constant_in:
                raise DataError(
                    f"'{equation.text}' has one outcome for each group of '{units}', but "
                    f"'{expression.text}' varies within those groups. Use "
                    f"{self._group_level_form(expression, units)}."
                )

    def refuse_nearly_group_level(self, column: Column, equation: Equation) -> None:
        """Refuse a default random path whose predictor varies in only a few groups, as by typos."""
        groups = self.evaluator.sample.groups
        for expression in column.factors:
            piece = self.evaluator.encode(expression).distinguishing[0]
            if varying := groups.exceptions(piece.at()):
                raise DataError(
                    f"'{expression.text}' differs between groups, but varies within only "
                    f"{len(varying)} of them: {listing(varying)}. Correct it, use "
                    f"{self._group_level_form(expression)}, or give '{equation.text}' a bar that "
                    "says what is random."
                )

    def _units(self, equation: Equation) -> Grouping:
        """The coarsest factor in which a group-level equation's outcome is constant."""
        names = self.evaluator.encode(equation.outcome).constant_in
        return min(
            (self.evaluator.sample.groupings[f] for f in self.factors if f in names), key=len
        )

    def _group_level_form(self, expression: Expression, factor: str | None = None) -> str:
        """What to type for an expression's group mean, which needs one column of numbers."""
        encoded, levels = self.evaluator.encode(expression), self.evaluator.transforms.categories
        variable = expression.inputs[0].text
        over = "" if factor in (None, self.groups) else f", {factor!r}"
        if encoded.codes is None and len(encoded.full) == 1:
            source = expression.inputs[0]
            if isinstance(source, GroupStatistic) and source.text == expression.text:
                return f"{source.statistic}({source.argument.text}{over})"
            return f"group_mean({expression.text}{over})"
        if expression.keeps_levels and expression.text in levels:
            return (
                f"a share such as group_mean({variable} == {levels[expression.text][-1]!r}{over})"
            )
        return f"group_mean({variable}{over}) for {variable}"
