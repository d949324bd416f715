"""From a specification and the user's tables to a design, stage by stage."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from mlpath.building.deviation import mark_deviation_scores
from mlpath.building.factors import gather_sources
from mlpath.building.group_variables import describe_level, gather_group_variables
from mlpath.building.names import lags_of, resolve_names
from mlpath.building.row_wise import find_not_rowwise
from mlpath.data.panel import Panel
from mlpath.data.sample import Sample, Sources, choose_sample, outcome_labels
from mlpath.data.tables import InputTable
from mlpath.design.centres import Centres
from mlpath.design.record import Design, row_precisions
from mlpath.design.statistics import SufficientStatistics, read_rows
from mlpath.design.stored_columns import outcome_copies
from mlpath.errors import DataError, FormulaError
from mlpath.formula.expressions import Lag
from mlpath.identification import checks
from mlpath.identification.exact_links import without_exact_links
from mlpath.identification.trends import refuse_centred_trends
from mlpath.specification.arguments import Specification
from mlpath.specification.compiler import compile_layout
from mlpath.specification.conditioning import with_starting_values
from mlpath.specification.error_links import link_errors
from mlpath.terms.columns import Columns
from mlpath.terms.context import Context
from mlpath.terms.evaluator import Evaluator


def build_design(
    specification: Specification,
    data: InputTable,
    groups: Any,
    group_data: Sequence[InputTable],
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
    design = finish_design(design, read_rows(design.layout, design.columns))
    refuse_centred_trends(design, sources)
    return design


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
    evaluator.transforms.group_statistics.update(statistics or {})
    layout, pieces = compile_layout(specification, evaluator, factors)
    weights = row_precisions(sample, specification.known_variance)
    columns = Columns(len(sample), pieces, groupings, weights)
    design = Design(
        specification=specification,
        layout=layout,
        context=context,
        transforms=evaluator.transforms,
        levels={each.name: describe_level(each, layout, columns) for each in groupings},
        centres=Centres(),
        group_variables=gather_group_variables(layout, evaluator, columns),
        losses=sample.losses,
        sample=sample,
        sources=sources,
        stored_columns=columns,
    )
    transforms = replace(
        design.transforms,
        group_statistics=design.transforms.group_statistics | _initial_values(design),
    )
    not_rowwise = find_not_rowwise(replace(design, transforms=transforms))
    return replace(design, transforms=replace(transforms, not_rowwise=not_rowwise))


def _initial_values(design: Design) -> dict[str, pd.Series]:
    """The lagged variables' first values, by group, which new rows will need."""
    sample, found = design.rows, {}
    for start in lags_of([design.expression_of(piece) for piece in design.layout.sources]):
        if start.factor:
            level = sample.groupings[start.factor]
            values = sample.values(sample.variables[start.text], level)
            found[start.text] = values.set_axis(level.labels)
    return found


def finish_design(draft: Design, statistics: SufficientStatistics) -> Design:
    """The draft with what its moments show, checked."""
    layout = link_errors(mark_deviation_scores(draft.layout, statistics), draft.specification)
    design = replace(draft, layout=layout, centres=statistics.centres, stored_statistics=statistics)
    layout = replace(without_exact_links(design), stored=outcome_copies(design))
    return checks.identified(replace(design, layout=layout))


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
