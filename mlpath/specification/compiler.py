"""From parsed equations and an evaluated sample to the model's layout."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from mlpath import limits
from mlpath.errors import DataError, FormulaError, listing, suggestion
from mlpath.formula.expressions import Expression
from mlpath.formula.names import INTERCEPT, coefficient_name
from mlpath.formula.system import Equation
from mlpath.formula.terms import Bar, Term, term_name
from mlpath.likelihood.scaling import new_columns
from mlpath.specification import conditioning
from mlpath.specification.arguments import Specification
from mlpath.specification.centring import Centring
from mlpath.specification.layout import Interaction, Kind, Layout, Outcome, Regressor, number_blocks
from mlpath.specification.products import Column, Expander, named
from mlpath.specification.variable_levels import VariableLevels
from mlpath.specification.variance_by_kind import identify_variances
from mlpath.terms.columns import ALL, Columns, EncodedColumn
from mlpath.terms.evaluator import Evaluator

# Random coefficients with equal keys covary.
BlockKey = tuple[object, ...]


def compile_layout(
    specification: Specification, evaluator: Evaluator, factors: list[str]
) -> tuple[Layout, dict[str, EncodedColumn]]:
    """The layout and its pieces. `factors` are the grouping factors, the model's `groups` first."""
    compiler = _Compiler(specification, evaluator, factors)
    layout, pieces, sample = compiler.layout(), compiler.expander.evaluated, evaluator.sample
    columns = Columns(len(sample), pieces, [sample.groupings[name] for name in factors])
    return identify_variances(layout, columns), pieces


class _Compiler:
    def __init__(
        self, specification: Specification, evaluator: Evaluator, factors: list[str]
    ) -> None:
        self.specification, self.system = specification, specification.system
        self.evaluator, self.expander = evaluator, Expander(evaluator)
        self.groups, self.levels = factors[0], VariableLevels(self.expander, factors)
        self.random: dict[str, list[tuple[Regressor, BlockKey]]] = {name: [] for name in factors}
        self.centring = Centring(specification, self.expander)
        self.conditions: list[Expression] = []

    def layout(self) -> Layout:
        outcomes, params = [], []
        self.centring.lower_variables(self.evaluator)
        for k, equation in enumerate(self.system.equations):
            outcomes.append(self._outcome(k, equation))
            params += self._equation(k, equation)
            _require_within_limits(len(params), self.random)
        self.centring.require_all_used()
        names = [regressor.name for regressor in params]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise FormulaError(f"Two coefficients would be named '{twice}'. Rename a column.")
        keys = [(name, key) for name, members in self.random.items() for _, key in members]
        return Layout(
            outcomes=tuple(outcomes),
            params=tuple(params),
            random={name: tuple(r for r, _ in members) for name, members in self.random.items()},
            blocks=number_blocks(keys),
            error_pairs=(),
            sources=self.expander.sources,
            constant_within={
                name: tuple(sorted(f)) for name, f in self.expander.constant_in.items()
            },
            notes=(*self.centring.notes, *conditioning.notes(self.conditions)),
            dummies=tuple(self.expander.dummies),
        )

    def _outcome(self, k: int, equation: Equation) -> Outcome:
        encoded, name = self.evaluator.encode(equation.outcome), equation.name
        if encoded.codes is not None or list(encoded.full) != [name]:
            levels = self.evaluator.transforms.categories.get(equation.outcome.text, [])
            if len(levels) == 2 and equation.outcome.bare:
                advice = f"For a yes/no outcome, pass family={{{name!r}: 'logit'}}."
            elif levels and equation.outcome.keeps_levels:
                level = f"I({equation.outcome.inputs[0].text} == {levels[0]!r})"
                advice = f"Model one level against the rest, as {level} with family='logit'."
            else:
                advice = "Store each outcome as a column, with an equation of its own."
            raise DataError(f"The outcome '{name}' is not one column of numbers. {advice}")
        self.expander.pieces(equation.outcome)
        kind = Kind.RAW_SCORES
        if equation.group_level:
            kind = Kind.GROUP_LEVEL
            self.levels.require_group_level([(equation.outcome,), *equation.terms], equation.text)
            self.levels.require_outcomes_level(equation)
        elif self.specification.known_variance is not None:
            kind = Kind.KNOWN_VARIANCE
        elif constant_in := self.levels.of_several_rows(encoded.constant_in):
            if np.ptp(encoded.full[name].values) == 0:
                raise DataError(
                    f"The outcome '{name}' is constant, so '{equation.text}' has no fit."
                )
            raise DataError(
                f"The outcome '{name}' is constant within every group of {listing(constant_in)}. "
                "An equation among group-level variables belongs in `between`."
            )
        return Outcome(name, self.specification.families[k], kind)

    def _equation(self, k: int, equation: Equation) -> list[Regressor]:
        """An equation's fixed regressors, path by path. Its random ones join `self.random`."""
        typed = self._expand_centred(equation.terms, equation)
        barred = [(bar, self._expand_centred(bar.terms, equation)) for bar in equation.bars]
        everything = typed + [column for _, columns in barred for column in columns]
        centring = self.centring.of(equation, everything)

        def regressor(column: Column) -> Regressor:
            name = coefficient_name(column.pieces, equation.name)
            return Regressor(name, k, column.within, column.between, *centring[column.within])

        if equation.bars:
            for factor, column, key in _listed_in_bars(k, barred):
                self._add_random(self._model_factor(factor), regressor(column), key, equation)
        elif equation.group_level:
            intercept = Regressor(coefficient_name((), equation.name), k, ())
            for factor in self.levels.enclosing(equation, typed):
                self._add_random(factor, intercept, (k, 0, None), equation)
        else:
            for column in self._random_by_default(typed):
                self.levels.refuse_nearly_group_level(column, equation)
                self._add_random(self.groups, regressor(column), (), equation)

        by_path: dict[Interaction, dict[Interaction, Regressor]] = {}
        for column in sorted(typed, key=lambda column: bool(column.within)):
            by_path.setdefault(column.within, {})[column.between] = regressor(column)
        for within, between, constant in self._between_models(k, equation, everything, by_path):
            path = by_path.setdefault(within, {})
            if not constant:
                path.pop((), None)
            for product in between:
                name = coefficient_name(within, equation.name, product)
                path.setdefault(product, Regressor(name, k, within, product, *centring[within]))
        return [path[product] for path in by_path.values() for product in sorted(path, key=bool)]

    def _expand_centred(self, terms: Sequence[Term], equation: Equation) -> list[Column]:
        """The terms' columns. Centred dummies sum to zero, so they always lose a level."""
        if self.specification.center and () not in (*equation.terms, *terms):
            columns = self.expander.expand([(), *terms])[1:]
            centring = self.centring.of(equation, columns)
            if all(centring[column.within].centring == "group" for column in columns):
                return columns
        return self.expander.expand(terms)

    def _random_by_default(self, typed: list[Column]) -> list[Column]:
        """What is random without a bar: the intercept and every level-1 path.

        In `0 + sector`, the dummies stand for one intercept.
        """
        paths: dict[Interaction, Column] = {}
        for column in typed:
            if column.saturated and self.groups in self.levels.shared(column.between):
                column = replace(column, pieces=column.within, between=())
            if not self.expander.moderates(column, self.groups):
                paths.setdefault((*column.within, *column.between), column)
        return list(paths.values())

    def _model_factor(self, name: str) -> str:
        """A bar's factor, which another bar may have named more simply: `g` for `top:g`."""
        groupings = self.evaluator.sample.groupings
        if name in self.random:
            return name
        return next(other for other in self.random if groupings[other].same_groups(groupings[name]))

    def _add_random(self, factor: str, added: Regressor, key: BlockKey, equation: Equation) -> None:
        members = self.random[factor]
        if any(added.key == regressor.key for regressor, _ in members):
            raise FormulaError(
                f"'{equation.text}' makes '{added.name}' random over '{factor}' twice. "
                "A bar holds an intercept unless it starts with 0 +."
            )
        path_cov = self.specification.path_cov
        if path_cov != "full":
            key = (*key, added.equation if path_cov == "by_equation" else added.key)
        members.append((added, key))

    def _between_models(
        self,
        k: int,
        equation: Equation,
        columns: list[Column],
        by_path: Mapping[Interaction, Mapping[Interaction, Regressor]],
    ) -> Iterator[tuple[Interaction, list[Interaction], bool]]:
        """Each coefficient's group-level columns, and whether it keeps its constant."""
        modelled: set[Interaction] = set()
        inherited: list[Interaction] = []
        for model in equation.between:
            self.levels.require_group_level(model.terms, model.text)
            targets = dict.fromkeys(column.within for column in named(model.target, columns))
            if not targets:
                paths = {term_name(column.factors) or INTERCEPT for column in columns}
                raise FormulaError(
                    f"'{model.text}' models a path that '{equation.text}' does not have at "
                    f"level 1. {suggestion(model.target, sorted(paths))}"
                )
            products = [column.between for column in self.expander.expand(model.terms)]
            for within in targets:
                if within in modelled:
                    name = coefficient_name(within, equation.name)
                    raise FormulaError(f"'{name}' has two lines in `between`. Join them in one.")
                modelled.add(within)
                inherited += products if within else []
                yield within, products, () in model.terms
        if () in modelled or () not in by_path:
            inherited = []
        if any(r.key == (k, (), ()) for members in self.random.values() for r, _ in members):
            own = conditioning.conditions(self.specification, self.evaluator, equation)
            self.conditions += own
            inherited += [(p,) for each in own for p in self.expander.pieces(each, True)]
        if added := [product for product in dict.fromkeys(inherited) if product]:
            present = list(by_path.get((), {}))
            others = sum(len(path) for within, path in by_path.items() if within)
            _require_within_limits(others + len(added), self.random)
            yield (), self._new_columns(present, [p for p in added if p not in present]), True

    def _new_columns(
        self, present: list[Interaction], added: list[Interaction]
    ) -> list[Interaction]:
        """The columns that the intercept's model does not span, as `w` spans `center(w)`."""
        products = present + added
        if len([product for product in products if product]) < 2:
            return added
        names = [piece for product in products for piece in product]
        sample, pieces = self.evaluator.sample, self.expander.evaluated
        rows = sample.groups.example_row if self.groups in self.levels.shared(tuple(names)) else ALL
        values = np.array([Columns(len(sample), pieces, ()).product(p, rows) for p in products])
        new = new_columns(values)
        return [product for product, kept in zip(added, new[len(present) :], strict=True) if kept]


def _listed_in_bars(
    k: int, barred: Sequence[tuple[Bar, list[Column]]]
) -> Iterator[tuple[str, Column, BlockKey]]:
    """Each random column and its factor. A `||` term, or a factor's second bar, stands alone."""
    seen: set[tuple[str, ...]] = set()
    for number, (bar, columns) in enumerate(barred):
        alone = bar.independent or bar.factor in seen
        for column in columns:
            key = (k, number, column.term if bar.independent else None) if alone else ()
            yield ":".join(bar.factor), column, key
        seen.add(bar.factor)


def _require_within_limits(width: int, random: Mapping[str, Sequence[object]]) -> None:
    size = max(map(len, random.values()))
    for count, what, limit in (
        (size, "random coefficients for one factor", limits.RANDOM_COEFFICIENTS),
        (width, "design columns", limits.DESIGN_COLUMNS),
        (size * width, "design columns times random coefficients", limits.RANDOM_TIMES_DESIGN),
    ):
        if count > limit:
            bar = f"(1 | {next(iter(random))})"
            advice = f" Without bars every path is random; + {bar} fixes the slopes."
            raise DataError(
                f"The model has at least {count:,} {what}; the limit is {limit:,}."
                + (advice if "random" in what else "")
            )
