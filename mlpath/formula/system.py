"""A whole model's text as equations in causal order, between-group models and error links."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from mlpath import limits
from mlpath.errors import FormulaError
from mlpath.formula.expressions import Expression, GroupStatistic, Lag, Name
from mlpath.formula.graph import Graph, explained_by
from mlpath.formula.names import find
from mlpath.formula.terms import Bar, Term, parse_right_side, parse_terms
from mlpath.formula.text import outline, quote_dotted, split, statements

_NOT_IN_AN_EQUATION = {
    "->": "models a path, so it belongs in `between`",
    "~~": "joins two equations' errors, so it belongs in `formula`",
    "=~": "defines a latent variable, but every variable must be a column",
    ":=": "is not needed: a result's effects() gives the products of paths",
}


@dataclass(frozen=True)
class BetweenModel:
    """`target -> outcome ~ terms`, with the target as it was typed."""

    text: str
    target: str
    terms: tuple[Term, ...]


@dataclass(frozen=True)
class Equation:
    """One structural equation, among individuals or, if `group_level`, among groups."""

    text: str
    outcome: Expression
    terms: tuple[Term, ...]
    bars: tuple[Bar, ...] = ()
    between: tuple[BetweenModel, ...] = ()
    group_level: bool = False

    @property
    def name(self) -> str:
        return self.outcome.text

    @cached_property
    def predictors(self) -> tuple[Expression, ...]:
        """Every factor on its right side, in its bars or in its between-group models."""
        parts = [self.terms, *(bar.terms for bar in self.bars), *(m.terms for m in self.between)]
        return tuple(dict.fromkeys(factor for terms in parts for term in terms for factor in term))

    @cached_property
    def explained(self) -> frozenset[str]:
        return explained_by(self.outcome, self.predictors)

    def reads(self, other: "Equation") -> bool:
        """Whether the other equation's outcome, in the same row, is one of its predictors."""
        return 1 in graph_of([self, other]).parents(0)


def graph_of(equations: Sequence[Equation]) -> Graph:
    return Graph([e.outcome for e in equations], [e.predictors for e in equations])


@dataclass(frozen=True)
class System:
    """Equations in causal order, group-level ones last, and the (k, l) pairs joined by `~~`."""

    equations: tuple[Equation, ...]
    error_pairs: tuple[tuple[int, int], ...]

    @cached_property
    def expressions(self) -> tuple[Expression, ...]:
        found = (each for e in self.equations for each in (e.outcome, *e.predictors))
        return tuple(dict.fromkeys(found))

    @property
    def factors(self) -> list[tuple[str, ...]]:
        """The grouping factors that its bars name."""
        return list(dict.fromkeys(bar.factor for e in self.equations for bar in e.bars))

    @property
    def statistic_factors(self) -> list[str]:
        """The factors that group statistics and initial values name."""
        inputs = (source for expression in self.expressions for source in expression.walk())
        return [s.factor for s in inputs if isinstance(s, GroupStatistic | Lag) and s.factor]

    @cached_property
    def graph(self) -> Graph:
        return graph_of(self.equations)

    @property
    def lagged_outcomes(self) -> tuple[str, ...]:
        return self.graph.lagged_outcomes

    @cached_property
    def outcome_lags(self) -> tuple[Lag, ...]:
        lags = (s for e in self.expressions for s in e.walk() if isinstance(s, Lag))
        outcomes = self.lagged_outcomes
        return tuple(dict.fromkeys(s for s in lags if s.column in outcomes and not s.initial))

    def initial_values(self, factor: str | None = None) -> tuple[Expression, ...]:
        """The `initial()` term for each lagged outcome, under any transform that its lag has."""
        found, where = [], f", factor={factor!r}" if factor else ""
        for e in self.expressions:
            starts = [lag.at_start(factor) for lag in self.outcome_lags if lag in e.walk()]
            whole = len(e.inputs) == 1 and e.inputs[0] in self.outcome_lags
            if whole and not e.bare and "C" not in e.functions:
                found.append(replace(e, text=f"initial({e.text}{where})", inputs=(starts[0],)))
            else:
                found += map(Expression.of, starts)
        return tuple(dict.fromkeys(found))

    @property
    def endogenous(self) -> bool:
        """Whether an outcome, or its lag, is a predictor."""
        return graph_of([e for e in self.equations if not e.group_level]).endogenous

    def ancestors(self, index: int) -> set[int]:
        return self.graph.ancestors(index)


def parse_system(
    formula: str | Iterable[str],
    between: str | Iterable[str] | None = None,
    columns: Sequence[str] = (),
    others: Sequence[str] = (),
) -> System:
    """Parse a model. `.` stands for the `columns`; the `others` can be named too."""
    known = {*columns, *others}
    lines, between_lines = (
        [quote_dotted(line, known) if "." in line else line for line in statements(source, name)]
        for source, name in ((formula, "formula"), (between, "between"))
    )
    links = [line for line in lines if "~~" in outline(line)]
    modelled = [line for line in between_lines if "->" in outline(line)]
    individual = [line for line in lines if line not in links]
    group_level = [line for line in between_lines if line not in modelled]
    if not individual:
        raise FormulaError("The formula has no equation. Write one as 'outcome ~ predictors'.")
    if (count := len(individual) + len(group_level)) > limits.EQUATIONS:
        raise FormulaError(f"The model has {count} equations; the limit is {limits.EQUATIONS}.")

    equations = [_equation(line, columns, False) for line in individual]
    equations = list(_with_between_models(equations, modelled))
    equations += [_equation(line, (), True) for line in group_level]
    ordered = sorted(_causal_order(equations), key=lambda equation: equation.group_level)
    places = {equation.name: k for k, equation in enumerate(ordered) if not equation.group_level}
    pairs = {pair for line in links for pair in _error_pairs(line, places)}
    return System(tuple(ordered), tuple(sorted(pairs)))


def _sides(line: str, form: str) -> list[str]:
    sides = split(line, "~")
    if len(sides) != 2 or not all(sides):
        raise FormulaError(f"'{line}' must have the form '{form}', one to a line.")
    return sides


def _equation(line: str, columns: Sequence[str], group_level: bool) -> Equation:
    shape = outline(line)
    for symbol, remark in _NOT_IN_AN_EQUATION.items():
        if symbol in shape:
            raise FormulaError(f"'{line}' {remark}.")
    left, right = _sides(line, "outcome ~ predictors")
    found = parse_terms(left)
    if len(found) != 2 or len(found[1]) != 1 or found[0]:
        raise FormulaError(f"'{line}' must have one outcome; give each its own equation.")
    outcome = found[1][0]
    allowed = (Name, GroupStatistic) if group_level else Name
    if not outcome.inputs or not all(isinstance(source, allowed) for source in outcome.inputs):
        raise FormulaError(
            f"The outcome of '{line}' must be a column or a function of columns, with no lag or "
            "group statistic. Store it as a column."
        )
    names = outcome.names
    terms, bars = parse_right_side(right, [name for name in columns if name not in names])
    for source in (s for term in terms for factor in term for s in factor.walk()):
        if isinstance(source, Lag) and not source.periods and source.column in names:
            raise FormulaError(
                f"'{source.text}' is one of the values that '{line}' explains. Use "
                f"initial({source.column}), the value before them."
            )
    if bars and group_level:
        raise FormulaError(
            f"'{line}' is among group-level variables, so it cannot have bars. Remove them."
        )
    return Equation(line, outcome, terms, bars, group_level=group_level)


def _with_between_models(equations: list[Equation], lines: list[str]) -> Iterator[Equation]:
    models: dict[str, list[BetweenModel]] = {equation.name: [] for equation in equations}
    for line in lines:
        form = "term -> outcome ~ predictors"
        left, right = _sides(line, form)
        path = split(left, "->")
        if len(path) != 2 or not all(path):
            raise FormulaError(f"'{line}' must have the form '{form}'.")
        terms, bars = parse_right_side(right, ())
        if bars:
            raise FormulaError(f"'{line}' cannot have bars; they belong in the equation.")
        owner = find(path[1], models, f"equation, which '{line}' needs, for")
        owner += [BetweenModel(line, target, terms) for target in split(path[0], "+")]
    for e in equations:
        yield replace(e, between=tuple(models[e.name]))


def _causal_order(equations: list[Equation]) -> list[Equation]:
    """Sort the equations topologically, keeping the typed order where no path decides."""
    explained = [equation.explained for equation in equations]
    for k, equation in enumerate(equations):
        for earlier, other in enumerate(equations[:k]):
            if other.name == equation.name or explained[earlier] == explained[k]:
                raise FormulaError(
                    f"'{equation.name}' has two equations, '{other.text}' and '{equation.text}'. "
                    "Join them in one."
                )
    graph = graph_of(equations)
    if walk := [k for k in range(len(equations)) if k not in graph.order][:1]:
        while walk[-1] not in walk[:-1]:
            walk.append(min(graph.parents(walk[-1]) - set(graph.order)))
        loop = " -> ".join(equations[k].name for k in reversed(walk[walk.index(walk[-1]) :]))
        raise FormulaError(
            f"The equations form a loop, {loop}, but the system must be recursive. "
            "Remove a path, or use lag() in panel data."
        )
    return [equations[k] for k in graph.order]


def _error_pairs(line: str, places: dict[str, int]) -> Iterator[tuple[int, int]]:
    sides = split(line, "~~")
    if len(sides) != 2 or not all(sides):
        raise FormulaError(f"'{line}' must have the form 'outcome ~~ outcome'.")
    what = f"equation, which '{line}' needs, for"
    first = find(sides[0], places, what)
    for second in (find(name, places, what) for name in split(sides[1], "+")):
        if first == second:
            raise FormulaError(f"'{line}' is not needed: every error variance is estimated.")
        yield max(first, second), min(first, second)
