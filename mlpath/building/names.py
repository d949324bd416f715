"""Which names in the formulas are columns, and which are the caller's own."""

from collections.abc import Mapping, Sequence
from typing import Any

from mlpath.data.sample import Sources
from mlpath.errors import FormulaError
from mlpath.formula.expressions import Expression, GroupStatistic, Lag, Name
from mlpath.specification.arguments import Specification
from mlpath.terms.context import Context


def resolve_names(
    specification: Specification, sources: Sources, namespace: Mapping[str, Any]
) -> tuple[list[str], Context]:
    """Tell the columns that the formulas read from the caller's functions and constants."""
    expressions = list(specification.system.expressions)
    expressions += [
        s.argument for e in expressions for s in e.walk() if isinstance(s, GroupStatistic)
    ]
    names = [s.text for e in expressions if not e.bare for s in e.inputs if isinstance(s, Name)]
    context = Context.capture(
        namespace,
        [function for expression in expressions for function in expression.functions],
        [name for name in names if name not in sources],
    )
    columns = []
    for expression in expressions:
        own = [source.text for source in expression.inputs if isinstance(source, Name)]
        constants = [
            name
            for name in own
            if name not in sources and context.is_constant(name, len(sources.data))
        ]
        if len(constants) == len(expression.inputs):
            if not own:
                raise FormulaError(f"'{expression.text}' reads no column. Leave it out.")
            constants = []
        for name in own:
            if name not in constants:
                sources.require(name, "the formula" if expression.bare else f"'{expression.text}'")
                columns.append(name)
    for lag in lags_of(expressions):
        sources.require(lag.column, f"'{lag.text}'")
    if (known := specification.known_variance) is not None:
        sources.require(known, "known_variance")
        columns.append(known)
    if specification.time is not None:
        sources.require(specification.time, "`time`")
    return list(dict.fromkeys(columns)), context


def lags_of(expressions: Sequence[Expression]) -> list[Lag]:
    return list(dict.fromkeys(s for e in expressions for s in e.walk() if isinstance(s, Lag)))
