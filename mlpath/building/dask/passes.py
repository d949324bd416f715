"""A design from a Dask DataFrame, whose rows are never gathered.

One pass finds a skeleton, which the ordinary compiler lays out. Group statistics and `center` or
`scale` take a pass each if the formulas hold them, as do the means of a centred product's
variables. A last pass gives the per-group moments.
"""

import ast
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from mlpath.building.build import draft_design, finish_design
from mlpath.building.dask.partitions import (
    Reader,
    Request,
    fingerprint,
    merge_parts,
    moments_of,
    representative_rows,
    unchanged,
)
from mlpath.building.dask.representative_rows import merge_representatives
from mlpath.building.factors import gather_sources, key_columns
from mlpath.building.names import lags_of, resolve_names
from mlpath.data.sample import MissingCounts, Sample, choose_sample
from mlpath.data.tables import InputTable
from mlpath.design.centres import Centres, grand_mean
from mlpath.design.record import Design
from mlpath.design.statistics import centred_first, moment_columns, pieces_in, statistics_of
from mlpath.formula.expressions import Expression, GroupStatistic
from mlpath.likelihood.moments.sums import Moments
from mlpath.specification import needs
from mlpath.specification.arguments import Specification
from mlpath.specification.needs import Need
from mlpath.terms.evaluator import Evaluator, TransformState, statistic_of

_MERGED_AT_ONCE = 4
_SCALERS = ("center", "scale", "standardize")


def is_dask(data: Any) -> bool:
    return hasattr(data, "npartitions") and hasattr(data, "to_delayed")


def header(data: Any) -> pd.DataFrame:
    """An empty pandas frame with a Dask frame's columns."""
    return pd.DataFrame(columns=data.columns, index=pd.Index([], name=data.index.name))


class Partitions:
    """Runs one function on every partition, and merges the results in a tree.

    Each run reads the data afresh, so later runs check that they get the first one's rows.
    """

    def __init__(self, data: Any, reader: Reader) -> None:
        from dask import delayed

        wanted = {*reader.key, *reader.columns}
        self._delayed = delayed
        self._parts = data[[name for name in data.columns if str(name) in wanted]].to_delayed()
        self._reader = delayed(reader, traverse=False)
        self._checked = False

    def run(self, work: Callable[..., Any], argument: Any, merge: Callable[..., Any]) -> Any:
        shared = self._delayed(argument, traverse=False)
        results = [self._delayed(work)(part, self._reader, shared) for part in self._parts]
        while len(results) > 1:
            starts = range(0, len(results), _MERGED_AT_ONCE)
            results = [self._delayed(merge)(results[i : i + _MERGED_AT_ONCE]) for i in starts]
        if self._checked:
            return _compute(results[0])
        marks = [self._delayed(fingerprint)(part) for part in self._parts]
        result, marks = _compute(self._delayed((results[0], marks)))
        self._parts = list(map(self._delayed(unchanged), self._parts, marks))
        self._checked = True
        return result

    def moments(self, request: Request) -> Moments:
        return self.run(moments_of, request, merge_parts)[1]

    def moments_each(
        self, expressions: Sequence[Expression], transforms: TransformState, labels: pd.Index
    ) -> Moments:
        pieces = {expression.text: (expression, False) for expression in expressions}
        return self.moments(
            Request([(each.text,) for each in expressions], pieces, transforms, labels)
        )


def _compute(task: Any) -> Any:
    """Run a Dask task, and restore the warnings filters that its threads can leave changed."""
    main = threading.current_thread() is threading.main_thread()
    with warnings.catch_warnings() if main else nullcontext():
        return task.compute()


def build_distributed(
    specification: Specification,
    data: Any,
    groups: Any,
    group_data: Sequence[InputTable],
    namespace: Mapping[str, Any],
) -> Design:
    system, empty = specification.system, InputTable(header(data), "data")
    key = _require_supported(specification, groups, empty)
    columns, context = resolve_names(
        specification, gather_sources(specification, empty, groups, group_data)[0], namespace
    )
    partitions = Partitions(
        data, Reader(key, columns, group_data, context.objects, specification.missing)
    )
    inputs = [source for expression in system.expressions for source in expression.walk()]
    wanted = list(dict.fromkeys(s for s in inputs if isinstance(s, GroupStatistic)))
    coded = [
        expression
        for expression in (*system.expressions, *(source.argument for source in wanted))
        if not expression.bare and not _has_statistic(expression)
    ]
    representatives = partitions.run(
        representative_rows, coded, partial(merge_representatives, key=key)
    )

    sources, factors = gather_sources(
        specification, InputTable(representatives.rows, "data"), groups, group_data
    )
    sample = choose_sample(sources, columns)
    by_column = {
        name: representatives.by_column[name]
        for name in (*factors, *columns)
        if representatives.by_column[name]
    }
    sample = replace(
        sample, losses=MissingCounts(representatives.dropped, sample.losses.groups, by_column)
    )
    found = _group_statistics(wanted, partitions, sample, Evaluator(sample, context))
    design = draft_design(specification, sources, sample, factors, context, statistics=found)
    for text in design.transforms.not_rowwise:
        _refuse_term(text)
    _learn_scalers(design, partitions)

    layout, labels = design.layout, sample.groups.labels
    products = moment_columns(layout, complete=True)[0]
    sources_of = {piece: layout.sources[piece] for piece in pieces_in(products)}
    pieces = {name: (design.expressions[text], rank) for name, (text, rank) in sources_of.items()}
    centres = Centres()
    if first := centred_first(products):
        moments = partitions.moments(Request(first, pieces, design.transforms, labels))
        centres = centres.including(first, moments.means, moments.weight)
    moments = partitions.moments(Request(products, pieces, design.transforms, labels, centres))
    sizes = np.rint(moments.weight).astype(np.int64)
    statistics = statistics_of(
        products, moments, moments.means, sizes, design.group_variables.values, centres
    )
    design = replace(
        design.without_sample(),
        levels={layout.groups: replace(design.groups, sizes=sizes)},
        distributed=True,
    )
    return finish_design(design, statistics)


def _refuse_term(text: str) -> NoReturn:
    raise needs.DASK.refusal(
        Need.ROWWISE_TERMS, f"'{text}' depends on other rows, and a Dask frame"
    )


def _require_supported(
    specification: Specification, groups: Any, table: InputTable
) -> Sequence[str]:
    """Refuse what cannot be read in partitions, and give the grouping factor's columns."""
    system = specification.system
    key = key_columns(groups, table) if isinstance(groups, str | list | tuple) else ()
    keys = {*system.factors, *((name,) for name in system.statistic_factors), key} - {()}
    needs.DASK.require(
        {
            Need.NAMED_GROUPS: groups is None or bool(key),
            Need.ONE_FACTOR: len(keys) <= 1,
            Need.GAUSSIAN: all(family.normal_errors for family in specification.families),
            Need.NO_LAG: not lags_of(system.expressions),
            Need.ESTIMATED_ERRORS: specification.known_variance is None,
            Need.ROWWISE_TERMS: True,  # Known only once some rows have been read.
        }
    )
    return next(iter(keys), ())


def _has_statistic(expression: Expression) -> bool:
    return any(isinstance(source, GroupStatistic) for source in expression.inputs)


def _group_statistics(
    statistics: Sequence[GroupStatistic],
    partitions: Partitions,
    sample: Sample,
    evaluator: Evaluator,
) -> dict[str, pd.Series]:
    if not statistics or not len(sample):
        return {}
    arguments = list(dict.fromkeys(source.argument for source in statistics))
    for source in statistics:
        if not _has_statistic(source.argument):
            evaluator.argument(source)
        if _has_statistic(source.argument) or any(
            evaluator.transforms.states.get(source.argument.text, {}).values()
        ):
            _refuse_term(source.text)
    moments, found = (
        partitions.moments_each(arguments, evaluator.transforms, sample.groups.labels),
        {},
    )
    for source in statistics:
        place = arguments.index(source.argument)
        values = statistic_of(
            source, moments.means[place], moments.cross[place, place], moments.weight
        )
        found[source.text] = pd.Series(values, sample.groups.labels)
    return found


def _learn_scalers(design: Design, partitions: Partitions) -> None:
    """Replace the means and deviations that level-1 transforms took from the skeleton."""
    layout, transforms, states = design.layout, design.transforms, {}
    level_1 = {
        text for piece, (text, _) in layout.sources.items() if not layout.constant_within[piece]
    }
    for text in sorted(level_1):
        own = {call: state for call, state in transforms.states.get(text, {}).items() if state}
        for call, state in own.items():
            match ast.parse(call, mode="eval").body:
                case ast.Call(ast.Name(name), [argument], [] | [ast.keyword("ddof")]) if (
                    name in _SCALERS and not any(inner in ast.unparse(argument) for inner in own)
                ):
                    code = f"I({ast.unparse(argument)})"
                    functions = (*design.expressions[text].functions, "I")
                    inner = replace(
                        design.expressions[text],
                        text=f"{text} {call}",
                        code=code,
                        functions=functions,
                    )
                    states[inner] = state
                case _:
                    _refuse_term(text)
    if not states:
        return
    stateless = replace(transforms, states=transforms.states | {each.text: {} for each in states})
    moments = partitions.moments_each(list(states), stateless, design.groups.labels)
    for place, state in enumerate(states.values()):
        state["center"] = grand_mean(moments.means[place], moments.weight)
        if state["scale"] is not None:
            between = moments.weight @ (moments.means[place] - state["center"]) ** 2
            squares = moments.pooled[place, place] + between
            state["scale"] = np.sqrt(squares / (moments.weight.sum() - state["ddof"]))
