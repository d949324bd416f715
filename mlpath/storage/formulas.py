"""Parsed equations and expressions as records, so that no later grammar changes a saved model."""

from collections.abc import Iterable, Mapping

from mlpath.formula.expressions import Expression, GroupStatistic, Input, Lag, Name
from mlpath.formula.system import BetweenModel, Equation, System
from mlpath.formula.terms import Bar, Term
from mlpath.storage.values import Record


def write_expression(expression: Expression) -> Record:
    return Record(
        label=expression.text,
        code=expression.code,
        inputs=[_write_input(source) for source in expression.inputs],
        functions=list(expression.functions),
    )


def read_expression(record: Record) -> Expression:
    return Expression(
        text=record["label"],
        code=record["code"],
        inputs=tuple(map(_read_input, record["inputs"])),
        functions=tuple(record["functions"]),
    )


def _write_input(source: Input) -> Record:
    if isinstance(source, Lag):
        return Record(
            kind="initial" if source.initial else "lag",
            label=source.text,
            variable=source.column,
            periods=source.periods,
            factor=source.factor,
        )
    if isinstance(source, GroupStatistic):
        return Record(
            kind=source.statistic,
            label=source.text,
            of=write_expression(source.argument),
            factor=source.factor,
        )
    return Record(kind="variable", label=source.text)


def _read_input(record: Record) -> Input:
    kind, label = record["kind"], record["label"]
    if kind == "variable":
        return Name(text=label)
    if kind in ("lag", "initial"):
        return Lag(
            text=label,
            column=record["variable"],
            periods=record["periods"],
            initial=kind == "initial",
            factor=record["factor"],
        )
    argument = read_expression(record["of"])
    return GroupStatistic(text=label, statistic=kind, argument=argument, factor=record["factor"])


def write_system(system: System) -> Record:
    """The equations as typed. Their terms name expressions by label."""

    def terms(own: Iterable[Term]) -> list[list[str]]:
        return [[expression.text for expression in term] for term in own]

    equations = [
        Record(
            text=equation.text,
            outcome=equation.name,
            among_groups=equation.group_level,
            terms=terms(equation.terms),
            random=[
                Record(terms=terms(b.terms), ids=list(b.factor), correlated=not b.independent)
                for b in equation.bars
            ],
            path_models=[
                Record(text=model.text, path=model.target, terms=terms(model.terms))
                for model in equation.between
            ],
        )
        for equation in system.equations
    ]
    return Record(equations=equations, correlated_errors=list(map(list, system.error_pairs)))


def read_system(record: Record, expressions: Mapping[str, Expression]) -> System:
    def terms(part: Record) -> tuple[Term, ...]:
        return tuple(tuple(expressions[label] for label in term) for term in part["terms"])

    equations = (
        Equation(
            text=each["text"],
            outcome=expressions[each["outcome"]],
            group_level=each["among_groups"],
            terms=terms(each),
            bars=tuple(
                Bar(terms=terms(bar), factor=tuple(bar["ids"]), independent=not bar["correlated"])
                for bar in each["random"]
            ),
            between=tuple(
                BetweenModel(text=model["text"], target=model["path"], terms=terms(model))
                for model in each["path_models"]
            ),
        )
        for each in record["equations"]
    )
    pairs = tuple(map(tuple, record["correlated_errors"]))
    return System(equations=tuple(equations), error_pairs=pairs)
