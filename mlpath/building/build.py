"""From a specification and the user's tables to a design, stage by stage."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlpath.building.deviation import mark_deviation_scores
from mlpath.building.row_wise import find_not_rowwise
from mlpath.data.group_tables import GroupTable
from mlpath.data.grouping import Grouping, group_by
from mlpath.data.panel import Panel
from mlpath.data.sample import Sample, Sources, choose_sample, outcome_labels
from mlpath.data.tables import Table
from mlpath.design.problem import Centres, SufficientStatistics, group_pieces, read_rows
from mlpath.design.record import Design, GroupVariables, Level, row_weights
from mlpath.design.stored_columns import outcome_copies
from mlpath.errors import DataError, FormulaError, suggestion
from mlpath.formula.expressions import Expression, GroupStatistic, Lag, Name
from mlpath.formula.terms import parse_factor
from mlpath.identification import checks
from mlpath.identification.exact_links import without_exact_links
from mlpath.specification.arguments import Specification
from mlpath.specification.compiler import compile_layout
from mlpath.specification.conditioning import with_starting_values
from mlpath.specification.error_links import link_errors
from mlpath.specification.layout import Layout
from mlpath.terms.columns import Columns
from mlpath.terms.context import Context
from mlpath.terms.evaluator import Evaluator


def build_design(
    specification: Specification,
    data: Table,
    groups: Any,
    group_data: Sequence[Table],
    namespace: Mapping[str, Any],
) -> Design:
    system = specification.system
    sources, factors = gather_sources(specification, data, groups, group_data)
    columns, context = resolve_names(specification, sources, namespace)
    events = _events(specification, sources)
    lags = lags_of(system.expressions)
    panel = _panel(specification, sources, lags) if lags else None
    sample = choose_sample(sources, columns, lags, panel, events, specification.missing)
    if panel is not None:
        _require_lagged_rows(sample, lags)
        sample = with_starting_values(specification, sample, sources, panel, factors)
    design = draft_design(specification, sources, sample, factors, context)
    time_step = None if panel is None else (panel.step, panel.unit)
    design = replace(design, events=events, time_step=time_step)
    return finish_design(design, read_rows(design.layout, design.columns))


def draft_design(
    specification: Specification,
    sources: Sources,
    sample: Sample,
    factors: list[str],
    context: Context,
    statistics: Mapping[str, pd.Series] | None = None,
) -> Design:
    """All that is known before the moments. `statistics` replace those of the sample."""
    checks.require_rows(sample)
    groupings = [sample.groupings[name] for name in factors]
    singletons = specification.known_variance is not None or any(
        family.allows_singletons for family in specification.families
    )
    checks.require_groups(groupings, singletons)
    evaluator = Evaluator(sample, context, groupings)
    evaluator.memory.statistics.update(statistics or {})
    layout, pieces = compile_layout(specification, evaluator, factors)
    weights = row_weights(sample, specification.known_variance)
    columns = Columns(len(sample), pieces, groupings, weights)
    design = Design(
        specification=specification,
        layout=layout,
        context=context,
        memory=evaluator.memory,
        levels={each.name: describe_level(each, layout, columns) for each in groupings},
        centres=Centres(),
        cells=gather_cells(layout, evaluator, columns),
        losses=sample.losses,
        sample=sample,
        sources=sources,
        stored_columns=columns,
    )
    memory = replace(design.memory, statistics=design.memory.statistics | _initial_values(design))
    not_rowwise = find_not_rowwise(replace(design, memory=memory))
    return replace(design, memory=replace(memory, not_rowwise=not_rowwise))


def _initial_values(design: Design) -> dict[str, pd.Series]:
    """The lagged variables' first values, by group, which new rows will need."""
    sample, found = design.rows, {}
    for start in lags_of([design.expression_of(piece) for piece in design.layout.sources]):
        if start.factor:
            level = sample.groupings[start.factor]
            values = sample.values(sample.variables[start.text], level)
            found[start.text] = values.set_axis(level.labels)
    return found


def finish_design(draft: Design, summary: SufficientStatistics) -> Design:
    """The draft with what its moments show, checked."""
    layout = link_errors(mark_deviation_scores(draft.layout, summary), draft.specification)
    design = replace(draft, layout=layout, centres=summary.centres, stored_statistics=summary)
    layout = replace(without_exact_links(design), stored=outcome_copies(design))
    return checks.identified(replace(design, layout=layout))


def key_columns(groups: Any, data: Table) -> tuple[str, ...]:
    """The columns that a `groups` argument names."""
    if isinstance(groups, str):
        return (groups,) if groups in data else parse_factor(groups)
    named = isinstance(groups, list | tuple) and 0 < len(groups) < len(data)
    return tuple(groups) if named and all(isinstance(g, str) and g in data for g in groups) else ()


def gather_sources(
    specification: Specification, data: Table, groups: Any, group_data: Sequence[Table]
) -> tuple[Sources, list[str]]:
    """The tables with their grouping factors, and the names of those that the model has."""
    system, groupings = specification.system, {}
    if key := key_columns(groups, data):
        groupings[":".join(key)] = read_grouping(key, data)
    elif groups is not None:
        given = given_grouping(groups, data, None)
        groupings[given.name] = given
    barred = {":".join(key): key for key in system.factors}
    groupings |= {n: read_grouping(key, data) for n, key in barred.items() if n not in groupings}
    if not groupings:
        if specification.known_variance is None:
            raise FormulaError("Name the grouping column in `groups`, or in a bar: + (1 | school).")
        units = given_grouping(pd.RangeIndex(len(data), name="unit"), data, None)
        groupings[units.name] = units
    factors = _model_factors(
        groupings, _distinct(barred, groupings), groups is not None, specification.time
    )
    for name in system.statistic_factors:
        if name not in groupings:
            groupings[name] = replace(read_grouping(key_columns(name, data), data), name=name)
    ordered = [groupings[name] for name in dict.fromkeys((*factors, *groupings))]
    joined = [GroupTable.match(table, ordered) for table in group_data]
    return Sources(data, ordered, joined), factors


def _distinct(barred: Mapping[str, Sequence[str]], groupings: Mapping[str, Grouping]) -> list[str]:
    """The bars' factors. Where ids are not reused, the `top:g` of a nested bar is just `g`."""
    return [
        name
        for name, key in barred.items()
        if not any(
            0 < len(own) < len(key)
            and key[-len(own) :] == own
            and groupings[name].same_groups(groupings[other])
            for other, own in barred.items()
        )
    ]


def _model_factors(
    groupings: Mapping[str, Grouping], barred: list[str], named: bool, time: str | None
) -> list[str]:
    """The factors' names, the model's `groups` first."""
    first = next(iter(groupings))
    if not named:
        # Waves, and a count's factor with a level for each row, are the last choices.
        first = max(
            (groupings[name] for name in barred or groupings),
            key=lambda g: (len(g) < np.count_nonzero(g.codes >= 0), g.name != time, len(g)),
        ).name
    elif first not in barred:
        # With groups="school", the `district:school` of a nested bar is the same factor.
        first = next((n for n in barred if groupings[n].same_groups(groupings[first])), first)
    return list(dict.fromkeys((first, *barred)))


def read_grouping(key: Sequence[str], data: Table) -> Grouping:
    for name in key:
        if name not in data:
            raise DataError(f"There is no grouping column '{name}'. {suggestion(name, data.names)}")
    return group_by(":".join(key), [data[name] for name in key])


def given_grouping(groups: Any, data: Table, name: str | None) -> Grouping:
    """The factor that a Series, aligned on the index, or an array defines."""
    index = data.index
    if isinstance(groups, pd.Series) and not groups.index.equals(index):
        if not groups.index.is_unique or not index.isin(groups.index).all():
            raise DataError(
                "The index of `groups` does not match the data's. To match by position, pass "
                "groups.to_numpy()."
            )
        groups = groups.reindex(index)
    if np.shape(groups) != (len(data),):
        raise DataError(
            f"`groups` must be a column's name or one id for each of the {len(data):,} rows."
        )
    ids = pd.Series(groups).reset_index(drop=True)
    if name is None:
        name = str(getattr(groups, "name", None) or "group")
        # Bars and new data would take a column of the same name for these ids.
        while name in data and not _same_ids(ids, data[name]):
            name += "_"
    return group_by(name, [ids.rename(name)])


def _same_ids(first: pd.Series, second: pd.Series) -> bool:
    return first.equals(second) or first.astype(object).equals(second.astype(object))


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


def _panel(specification: Specification, sources: Sources, lags: Sequence[Lag]) -> Panel:
    if specification.time is None:
        raise FormulaError("lag() needs `time`, the column that orders each group's rows.")
    panel = Panel(sources.groupings[0], sources.by_row(sources.variable(specification.time)))
    panel.require_usual_step(min(lag.periods or 1 for lag in lags), specification.time)
    return panel


def _require_lagged_rows(sample: Sample, lags: Sequence[Lag]) -> None:
    if not len(sample) and not sample.losses.rows and len(sample.index):
        longest = max(lags, key=lambda lag: lag.periods)
        raise DataError(
            f"No row can be analysed: none has the earlier row that '{longest.text}' needs in its "
            f"group of '{sample.groups.name}'. Use a shorter lag, or name the people as `groups`."
        )


def _events(specification: Specification, sources: Sources) -> dict[str, list[Any]]:
    """The two labels of each binary outcome, which every formula then reads as 0 and 1."""
    pairs = zip(specification.system.equations, specification.families, strict=True)
    events = {
        equation.name: outcome_labels(sources.variable(equation.name).values, family)
        for equation, family in pairs
        if family.categorical and equation.outcome.bare
    }
    for name, labels in events.items():
        quoted = [repr(label) for label in labels if isinstance(label, str)]
        for e in specification.system.expressions:
            if name in e.names | e.lagged and any(label in e.text for label in quoted):
                raise FormulaError(
                    f"'{e.text}' uses a label of the binary outcome '{name}', which is coded 1 for "
                    f"'{labels[1]}' and 0 for '{labels[0]}'. Use it as a number."
                )
    return events


def describe_level(factor: Grouping, layout: Layout, columns: Columns) -> Level:
    moderators = {}
    for product in {r.between for r in (*layout.params, *layout.all_random)} - {()}:
        if all(factor.name in layout.levels[piece] for piece in product):
            moderators[product] = columns.product(product, factor.example_row)
        else:
            moderators[product] = factor.means(columns.product(product))
    parents = {
        other.name: other.codes[factor.example_row]
        for other in columns.factors
        if len(other) < len(factor) and factor.nested_in(other)
    }
    return Level(factor.labels, factor.sizes, moderators, parents)


def gather_cells(layout: Layout, evaluator: Evaluator, columns: Columns) -> GroupVariables:
    sample: Sample = evaluator.sample
    names, groups = group_pieces(layout), columns.factors[0]
    placed = {name: each for name, each in evaluator.placed.items() if each[1]}
    levels = [*(layout.levels[name] for name in names), *(each[1] for each in placed.values())]
    cutting = [
        f for f in columns.factors if any(f.name in c and groups.name not in c for c in levels)
    ]
    cells = groups
    if cutting:
        cells = group_by("", [pd.Series(factor.codes) for factor in (groups, *cutting)])
    return GroupVariables(
        variables={name: sample.values(each[0], cells) for name, each in placed.items()},
        values={name: columns.pieces[name].at(cells.example_row) for name in names},
        group=groups.codes[cells.example_row],
    )
