"""Which level-1 columns the `center` argument centres, and how.

In a product, each variable is centred before it is multiplied, and the product is then centred
too, which is known as double demeaning. Centring only the raw product would leave in it each
variable times the other's group mean.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mlpath.errors import FormulaError, listing
from mlpath.formula.expressions import Expression, GroupStatistic
from mlpath.formula.names import loose
from mlpath.formula.system import Equation
from mlpath.formula.terms import Term, term_name
from mlpath.formula.text import split
from mlpath.specification.arguments import Specification
from mlpath.specification.layout import Interaction
from mlpath.specification.products import Column, Expander, named
from mlpath.terms.evaluator import Evaluator


class Choice(NamedTuple):
    """A `Regressor`'s `centring` and `inner`."""

    centring: str | None = None
    inner: tuple[str | None, ...] = ()


class Centring:
    """Applies `center` to one equation after another, and remembers what it passed over."""

    def __init__(self, specification: Specification, expander: Expander) -> None:
        center, self.system = specification.center, specification.system
        self.time, self.expander = specification.time, expander
        self.default = center if isinstance(center, str) else None
        self.by_term = center if isinstance(center, Mapping) else {}
        self.unused = set(self.by_term)
        self.uncentred: dict[str, None] = {}

    def lower_variables(self, evaluator: Evaluator) -> None:
        """Count a finer factor's variables, as a day's within a person, among those to centre.

        A crossed factor's variable stays group-level unless a dict names it. So does one that
        `between` uses, and an outcome.
        """
        if not (self.default or self.by_term) or len(evaluator.factors) < 2:
            return
        groups, equations = evaluator.sample.groups, self.system.equations
        finer = {factor.name for factor in evaluator.factors if factor.nested_in(groups)}
        terms = [term for e in equations for model in e.between for term in model.terms]
        kept = {s.text for term in terms for expression in term for s in expression.inputs}
        kept |= {name for equation in equations for name in equation.explained}
        keys = [split(str(name), "->")[0] for name, how in self.by_term.items() if how]
        asked = {loose(part) for key in keys for part in split(key, ":")}
        for expression in (f for e in equations if not e.group_level for f in e.predictors):
            for source in expression.inputs:
                if source.text in kept or isinstance(source, GroupStatistic):
                    continue
                placed = evaluator.variable(source)
                if placed is None or groups.name in placed[1]:
                    continue
                by_default = placed[1] & finer and self._by_default(expression) == "group"
                if by_default or asked & {loose(source.text), loose(expression.text)}:
                    evaluator.lower(source)

    def of(self, equation: Equation, columns: list[Column]) -> dict[Interaction, Choice]:
        """How each level-1 column is centred."""
        parts = {c.within: self.expander.parts(c) for c in columns if c.within}
        singles = [part for each in parts.values() for part in each]
        asked = self._asked(equation, [*columns, *singles])
        chosen = {c.within: self._choose(c, parts[c.within], asked) for c in columns if c.within}
        return chosen | {(): Choice()}

    def require_all_used(self) -> None:
        if self.unused:
            raise FormulaError(
                f"center names {listing(sorted(self.unused, key=str))}, which is no level-1 "
                "predictor. Check its spelling. For a group-level variable w, leave it out of "
                "`center` and write center(w) in the formula."
            )

    @property
    def notes(self) -> tuple[str, ...]:
        if not self.uncentred:
            return ()
        return (
            f"{listing(self.uncentred, 20)}: not group-centred, because centring a lagged "
            "outcome, or a variable that depends on one, biases short panels.",
        )

    def _asked(self, equation: Equation, columns: list[Column]) -> dict[Interaction, str | None]:
        """What a dict says of the columns that it names."""
        asked = {}
        for name, how in self.by_term.items():
            term, *outcome = split(str(name), "->")
            if not outcome or loose(outcome[0]) == loose(equation.name):
                for column in named(term, [column for column in columns if column.within]):
                    asked[column.within] = how
                    self.unused.discard(name)
        return asked

    def _choose(
        self, column: Column, parts: Sequence[Column], asked: Mapping[Interaction, str | None]
    ) -> Choice:
        own = [
            asked.get(part.within, asked.get(column.within, self._by_default(part.factors[0])))
            for part in parts
        ]
        whole = asked.get(column.within, next((h for h in ("group", "grand") if h in own), None))
        if whole == "group" and self._dynamic(column.factors):
            if column.within in asked:
                raise FormulaError(
                    f"'{term_name(column.factors)}' cannot be group-centred: it is, or depends "
                    "on, a lagged outcome, and centring would bias its path. Leave it out of "
                    "`center`."
                )
            whole, self.uncentred[term_name(column.factors)] = None, None
        if len(parts) == 1:
            return Choice(whole)
        # All of a factor's dummies, as in `f / x`, give each level its own slope. Centred, they
        # would sum to zero.
        inner = tuple(
            None if part.saturated or (how == "group" and self._dynamic(part.factors)) else how
            for part, how in zip(parts, own, strict=True)
        )
        return Choice(whole, inner if any(inner) else ())

    def _by_default(self, expression: Expression) -> str | None:
        """The default centring. Time is not group-centred: its mean tells who dropped out."""
        variables = self.expander.evaluator.sample.variables
        only_time = {s.text for s in expression.inputs if s.text in variables} == {self.time}
        return None if only_time and self.default == "group" else self.default

    def _dynamic(self, factors: Term) -> bool:
        """Whether a lag of an outcome, or an outcome downstream of one, is among the inputs."""
        return any(map(self.system.graph.is_dynamic, factors))
