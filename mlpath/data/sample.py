"""Listwise deletion: the analysed rows are chosen here, before any statistic or matrix."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from mlpath.arrays import Array
from mlpath.data.group_tables import GroupTable, reconcile, take
from mlpath.data.grouping import Grouping, group_by
from mlpath.data.panel import Panel, initial_values
from mlpath.data.tables import InputTable, absent, factorize, lookalikes, plain, squarable
from mlpath.errors import DataError, listing, suggestion
from mlpath.families import Family
from mlpath.formula.expressions import Lag


@dataclass(frozen=True)
class Variable:
    """A plain column, by row or, if `level` names a grouping, by that factor's levels."""

    values: pd.Series
    level: str | None = None


@dataclass(frozen=True)
class MissingCounts:
    """What is left out of the analysis.

    Attributes
    ----------
    rows, groups, by_column
        What missing values cost, and the rows that lack each column.
    first_waves, after_gaps
        Other rows, for which no row lies a lag earlier.
    short_groups
        Other groups, which have only such rows.
    """

    rows: int = 0
    groups: int = 0
    by_column: Mapping[str, int] = field(default_factory=dict)
    first_waves: int = 0
    after_gaps: int = 0
    short_groups: int = 0


@dataclass(frozen=True)
class Sources:
    """The user's tables, and the factors on all of `data`'s rows, the model's `groups` first."""

    data: InputTable
    groupings: Sequence[Grouping]
    group_tables: Sequence[GroupTable] = ()

    @property
    def names(self) -> list[str]:
        return self.data.names + [name for each in self.group_tables for name in each.table.names]

    def __contains__(self, name: str) -> bool:
        return name in self.data or any(name in each.table for each in self.group_tables)

    def grouping(self, name: str) -> Grouping:
        return next(grouping for grouping in self.groupings if grouping.name == name)

    def require(self, name: str, where: str) -> None:
        if name not in self:
            raise DataError(
                f"There is no column '{name}', which {where} needs. {suggestion(name, self.names)}"
            )

    def variable(self, name: str) -> Variable:
        own = Variable(plain(self.data[name])) if name in self.data else None
        for joined in self.group_tables:
            grouping = self.grouping(joined.factor)
            if name in joined.table and not (own and name in grouping.labels.names):
                by_group = plain(joined.column(name, grouping.labels))
                own = (
                    Variable(reconcile(self.by_row(own), by_group, grouping))
                    if own
                    else Variable(by_group, joined.factor)
                )
        assert own is not None
        return own

    def by_row(self, variable: Variable) -> pd.Series:
        if variable.level is None:
            return variable.values
        return take(variable.values, self.grouping(variable.level).codes)


@dataclass(frozen=True)
class Sample:
    """The analysed rows.

    Attributes
    ----------
    variables
        Columns and lags, with no missing value.
    groupings
        The model's `groups` first.
    index
        The input's whole index.
    positions
        The analysed rows' places in the input, or None for all.
    earlier
        For each lag, the analysed row that supplied each value, or -1.
    trends
        Beside a lagged outcome, the variables that follow time, as age does.
    """

    variables: Mapping[str, Variable]
    groupings: Mapping[str, Grouping]
    index: pd.Index
    positions: Array | None = None
    losses: MissingCounts = MissingCounts()
    earlier: Mapping[str, Array] = field(default_factory=dict)
    trends: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.index if self.positions is None else self.positions)

    @property
    def groups(self) -> Grouping:
        return next(iter(self.groupings.values()))

    def values(self, variable: Variable, level: Grouping | None = None) -> pd.Series:
        """A variable by row, or by the levels of a factor within which it is constant."""
        if variable.level == (None if level is None else level.name):
            return variable.values
        if variable.level is None:
            assert level is not None
            return take(variable.values, level.example_row)
        codes = self.groupings[variable.level].codes
        return take(variable.values, codes if level is None else codes[level.example_row])

    def cells(self, factor: str | None) -> Grouping:
        """The model's groups, split by a factor's levels."""
        if factor is None:
            return self.groups
        return group_by("", [pd.Series(g.codes) for g in (self.groups, self.groupings[factor])])

    def taken(self, values: Array) -> Array:
        """Select the analysed rows from values for all of the input's."""
        return values if self.positions is None else values[self.positions]

    def to_input_rows(self, values: Array) -> Array:
        """Values of the analysed rows among all of the input's, missing on the others."""
        if self.positions is None:
            return values
        filled = np.full(len(self.index), np.nan)
        filled[self.positions] = values
        return filled

    def on_input(self, columns: Mapping[str, Array]) -> pd.DataFrame:
        return pd.DataFrame(
            {name: self.to_input_rows(v) for name, v in columns.items()}, self.index
        )


def choose_sample(
    sources: Sources,
    columns: Iterable[str],
    lags: Sequence[Lag] = (),
    panel: Panel | None = None,
    events: Mapping[str, Sequence[Any]] | None = None,
    missing: str = "drop",
) -> Sample:
    """Keep the rows that have every column, lag and id. `events` recodes binary columns."""

    def read(name: str) -> Variable:
        variable = sources.variable(name)
        if events and name in events:
            return Variable(_as_event(variable.values, events[name]), variable.level)
        return variable

    variables, earlier = {name: read(name) for name in columns}, {}
    gaps = {g.name: g.codes < 0 for g in sources.groupings if g.codes.min(initial=0) < 0}
    if panel is not None and panel.times.codes.min(initial=0) < 0:
        gaps[panel.times.name] = panel.times.codes < 0
    for name, variable in variables.items():
        if (gap := absent(variable.values)) is not None:
            gaps[name] = gap[sources.grouping(variable.level).codes] if variable.level else gap
    _require_group_rows(sources, [gap for n, gap in gaps.items() if n in sources.data])
    if missing == "raise":
        _refuse_gaps(gaps)
    for lag in lags:
        assert panel is not None
        values = sources.by_row(variables.get(lag.column) or read(lag.column))
        earlier[lag.text] = panel.earlier(lag.periods)
        variables[lag.text] = Variable(take(values, earlier[lag.text]))
        if (gap := absent(variables[lag.text].values)) is not None:
            gaps[lag.text] = gap

    groupings, positions = {g.name: g for g in sources.groupings}, None
    if gaps:
        positions = np.flatnonzero(~np.any(list(gaps.values()), axis=0))
        groupings = {name: grouping.restricted(positions) for name, grouping in groupings.items()}
        for name, variable in variables.items():
            rows = positions
            if variable.level:
                rows = sources.grouping(variable.level).codes[
                    rows[groupings[variable.level].example_row]
                ]
            variables[name] = Variable(take(variable.values, rows), variable.level)
        places = np.full(len(sources.data) + 1, -1)
        places[positions] = np.arange(len(positions))
        earlier = {name: places[rows[positions]] for name, rows in earlier.items()}
    for name, variable in variables.items():
        _refuse_infinity(name, variable.values)
    sample = Sample(variables, groupings, sources.data.index, positions, earlier=earlier)
    if gaps:
        sample = replace(sample, losses=_losses(sample, sources, gaps, lags, panel))
    for lag in lags:
        if lag.initial and panel is not None:
            variables[lag.text] = initial_variable(sample, panel, lag, lag.text)
            del earlier[lag.text]
    return sample


def initial_variable(sample: Sample, panel: Panel, start: Lag, source: str) -> Variable:
    """The values that the variable `source` starts from, averaged over the groups in a level."""
    column = sample.values(sample.variables[source])
    if column.dtype != np.float64:
        raise DataError(
            f"'{start.text}' needs a column of numbers. Store a level of '{start.column}' as a "
            "column of 0 and 1."
        )
    if not len(sample):
        return Variable(column)
    cells = sample.cells(start.factor)
    unanalysed = sample.earlier.get(source, np.zeros(len(sample))) < 0
    values = initial_values(column.to_numpy(), unanalysed, sample.taken(panel.waves), cells)
    level = sample.groupings[start.factor] if start.factor else cells
    means = replace(level, codes=level.codes[cells.example_row]).means(values)
    return Variable(pd.Series(means[level.codes]))


def _losses(
    sample: Sample,
    sources: Sources,
    gaps: Mapping[str, Array],
    lags: Sequence[Lag],
    panel: Panel | None,
) -> MissingCounts:
    """Count the rows left out. One that could have no lag is not counted as missing."""
    unlagged = first = np.zeros(len(sources.data), dtype=bool)
    groups, short = sum(len(g) - len(sample.groups) for g in sources.groupings[:1]), 0
    if panel is not None:
        placed, codes = panel.waves >= 0, sources.groupings[0].codes
        unlagged = placed & np.any([panel.earlier(lag.periods) < 0 for lag in lags], axis=0)
        first = placed & (panel.waves < max(lag.periods for lag in lags))
        short = len(sources.groupings[0]) - len(pd.unique(codes[~unlagged & (codes >= 0)]))
        # A row without an id or a time lacks its lags for that reason alone.
        texts = {lag.text for lag in lags}
        gaps = {n: gap & ~unlagged & (placed | (n not in texts)) for n, gap in gaps.items()}
    return MissingCounts(
        rows=len(sources.data) - len(sample) - int(unlagged.sum()),
        groups=groups - short,
        by_column={name: int(gap.sum()) for name, gap in gaps.items() if gap.any()},
        first_waves=int(first.sum()),
        after_gaps=int((unlagged & ~first).sum()),
        short_groups=short,
    )


def outcome_labels(column: pd.Series, family: Family) -> list[Any]:
    """A categorical outcome's labels, in the order of their codes."""
    labels = factorize(column)[1]
    # Sorting by code point would put "Yes" before "no".
    ordered = sorted(labels, key=str.casefold) if column.dtype == "str" else labels.tolist()
    return family.categories(str(column.name), ordered, bool(lookalikes(labels)))


def _as_event(column: pd.Series, labels: Sequence[Any]) -> pd.Series:
    codes, found = factorize(column)
    places = pd.Index(labels).get_indexer(found)
    if (places < 0).any():
        raise DataError(
            f"'{column.name}' holds {listing(found[places < 0])}; "
            f"the model knows {listing(labels)}. Recode the others, or set them to missing."
        )
    return pd.Series(np.append(places, np.nan)[codes], name=column.name)


def _require_group_rows(sources: Sources, gaps: list[Array]) -> None:
    for joined in sources.group_tables:
        grouping = sources.grouping(joined.factor)
        known = [*gaps, grouping.codes < 0]
        used = grouping.restricted(np.flatnonzero(~np.any(known, axis=0))) if gaps else grouping
        joined.require(used.labels)


def _refuse_gaps(gaps: Mapping[str, Array]) -> None:
    for name, gap in gaps.items():
        if gap.any():
            raise DataError(
                f"'{name}' is missing in {gap.sum():,} rows, first at position {gap.argmax()}. "
                "Use missing='drop' to leave such rows out."
            )


def _refuse_infinity(name: str, column: pd.Series) -> None:
    if column.dtype == np.float64 and not squarable(column.to_numpy()):
        kind = "infinity" if np.isinf(column).any() else "values too large to square"
        raise DataError(f"'{name}' holds {kind}. Correct those values, or set them to missing.")
