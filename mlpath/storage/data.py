"""What a model knows of its data, as a record: groups, means, counts, and the rows or moments."""

from collections.abc import Mapping
from typing import Any

from mlpath.data.grouping import Grouping
from mlpath.data.sample import MissingCounts, Sample, Variable
from mlpath.design.centres import Centres
from mlpath.design.record import Design, GroupVariables, Level
from mlpath.design.statistics import SufficientStatistics
from mlpath.likelihood.moments.sums import Moments
from mlpath.storage.model import read_product, write_product
from mlpath.storage.values import Record


def write_data(design: Design) -> Record:
    sample, cells, step = design.sample, design.group_variables, design.time_step
    moments_only = sample is None and design.has_moments
    return Record(
        factors=[_write_factor(name, level) for name, level in design.levels.items()],
        group_level=Record(variables=cells.variables, columns=cells.values, group=cells.group),
        means=_write_means(design.centres),
        left_out=_write_losses(design.losses),
        binary_labels=design.events,
        time_step=None if step is None else Record(length=step[0], unit=step[1]),
        distributed=design.distributed,
        rows=None if sample is None else _write_rows(sample),
        moments=_write_moments(design.statistics) if moments_only else None,
    )


def read_data(record: Record, **model: Any) -> Design:
    """Build a design from its data's record, and from its other fields in `model`."""
    cells, step, rows = record["group_level"], record["time_step"], record["rows"]
    losses = _read_losses(record["left_out"])
    return Design(
        **model,
        levels={each["name"]: _read_factor(each) for each in record["factors"]},
        group_variables=GroupVariables(
            variables=cells["variables"], values=cells["columns"], group=cells["group"]
        ),
        centres=_read_means(record["means"]),
        losses=losses,
        events=record["binary_labels"],
        time_step=None if step is None else (step["length"], step["unit"]),
        distributed=record["distributed"],
        sample=None if rows is None else _read_rows(rows, losses),
        stored_statistics=None if record["moments"] is None else _read_moments(record["moments"]),
    )


def write_by_product(values: Mapping[Any, Any]) -> list[Record]:
    return [Record(product=write_product(key), value=each) for key, each in values.items()]


def _read_by_product(records: list[Record]) -> dict[Any, Any]:
    return {read_product(each["product"]): each["value"] for each in records}


def _write_factor(name: str, level: Level) -> Record:
    return Record(
        name=name,
        labels=level.labels,
        sizes=level.sizes,
        predictors=write_by_product(level.moderators),
        nested_in=level.parents,
    )


def _read_factor(record: Record) -> Level:
    return Level(
        labels=record["labels"],
        sizes=record["sizes"],
        moderators=_read_by_product(record["predictors"]),
        parents=record["nested_in"],
    )


def _write_means(centres: Centres) -> Record:
    return Record(group=write_by_product(centres.by_group), grand=write_by_product(centres.overall))


def _read_means(record: Record) -> Centres:
    return Centres(
        by_group=_read_by_product(record["group"]), overall=_read_by_product(record["grand"])
    )


def _write_losses(losses: MissingCounts) -> Record:
    return Record(
        incomplete_rows=losses.rows,
        incomplete_groups=losses.groups,
        missing_by_variable=losses.by_column,
        first_waves=losses.first_waves,
        rows_after_gaps=losses.after_gaps,
        short_groups=losses.short_groups,
    )


def _read_losses(record: Record) -> MissingCounts:
    return MissingCounts(
        rows=record["incomplete_rows"],
        groups=record["incomplete_groups"],
        by_column=record["missing_by_variable"],
        first_waves=record["first_waves"],
        after_gaps=record["rows_after_gaps"],
        short_groups=record["short_groups"],
    )


def _write_rows(sample: Sample) -> Record:
    return Record(
        index=sample.index,
        analysed=sample.positions,
        variables=[
            Record(name=name, values=each.values, factor=each.level)
            for name, each in sample.variables.items()
        ],
        ids=[
            Record(factor=name, codes=each.codes, labels=each.labels)
            for name, each in sample.groupings.items()
        ],
        lagged_rows=sample.earlier,
        time_trends=list(sample.trends),
    )


def _read_rows(record: Record, losses: MissingCounts) -> Sample:
    return Sample(
        index=record["index"],
        positions=record["analysed"],
        variables={
            each["name"]: Variable(values=each["values"], level=each["factor"])
            for each in record["variables"]
        },
        groupings={
            ids["factor"]: Grouping(name=ids["factor"], codes=ids["codes"], labels=ids["labels"])
            for ids in record["ids"]
        },
        earlier=record["lagged_rows"],
        trends=tuple(record["time_trends"]),
        losses=losses,
    )


def _write_moments(statistics: SufficientStatistics) -> Record:
    return Record(
        places=write_by_product(statistics.places),
        sizes=statistics.sizes,
        weight_sums=statistics.moments.weight,
        log_weight_sum=statistics.log_precisions,
        weighted_means=statistics.moments.means,
        cross_products=statistics.moments.cross,
        pooled_cross_products=statistics.moments.pooled,
        means=_write_means(statistics.centres),
        group_level_columns=statistics.group_values,
    )


def _read_moments(record: Record) -> SufficientStatistics:
    return SufficientStatistics(
        places=_read_by_product(record["places"]),
        sizes=record["sizes"],
        log_precisions=record["log_weight_sum"],
        moments=Moments(
            weight=record["weight_sums"],
            means=record["weighted_means"],
            cross=record["cross_products"],
            pooled=record["pooled_cross_products"],
        ),
        centres=_read_means(record["means"]),
        group_values=record["group_level_columns"],
    )
