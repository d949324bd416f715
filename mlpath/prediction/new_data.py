"""Reading a table to predict from."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlpath.arrays import Array
from mlpath.building.factors import given_grouping, key_columns, read_grouping
from mlpath.data.group_tables import GroupTable, locate, refuse_near_misses, take
from mlpath.data.grouping import Grouping
from mlpath.data.panel import Panel
from mlpath.data.sample import Sample, Sources, choose_sample
from mlpath.data.tables import InputTable, read_group_data
from mlpath.design.predictor import with_values
from mlpath.design.record import Design
from mlpath.errors import DataError, listing
from mlpath.formula.expressions import Expression, GroupStatistic, Lag, Name
from mlpath.formula.terms import parse_factor


class NewData:
    """A table to predict from. Each equation takes the rows that have what it needs."""

    def __init__(self, design: Design, data: Any, groups: Any, group_data: Any) -> None:
        if isinstance(data, pd.Series) and data.index.isin(design.transforms.columns).any():
            data = pd.DataFrame([data])  # One row, as `frame.iloc[0]` gives it.
        self.design, self.table = design, InputTable(data, "data")
        self.events, self.groupings = dict(design.events), {}
        keys = {name: level.labels.names for name, level in design.levels.items()}
        for name in design.specification.system.statistic_factors:
            keys.setdefault(name, key_columns(name, self.table))
        for name, key in keys.items():
            if name == design.layout.groups and groups is not None:
                self.groupings[name] = self._given(groups, name)
            elif all(column in self.table for column in key):
                self.groupings[name] = replace(read_grouping(key, self.table), name=name)
        for name in self.groupings.keys() & design.levels.keys():
            labels, known = self.groupings[name].labels, design.levels[name].labels
            if len(unseen := labels[locate(labels, known, "the new data", "the model") < 0]):
                refuse_near_misses(unseen, known, "the new data", "the model")
        self.group_tables = []
        for table in read_group_data(group_data):
            factors = [self._grouping(design.layout.groups, "group_data"), *self.groupings.values()]
            self.group_tables.append(GroupTable.match(table, factors))

    def fill(self, name: str, values: Array) -> None:
        """Let later equations read a prediction in place of a column."""
        self.table = InputTable(self.table.frame.assign(**{name: values}), "data")
        self.events.pop(name, None)

    def sample(self, k: int, factors: Sequence[str]) -> Sample:
        """The rows for equation k, with the ids of those `factors` that the table has."""
        design, groups = self.design, self.design.layout.groups
        regressors = design.layout.regressors_of(k)
        texts = {design.layout.sources[piece][0] for piece in design.layout.pieces_of(k)}
        inputs = list(self._inputs([design.expressions[text] for text in sorted(texts)]))
        needed = {name for name in factors if name in self.groupings}
        if any(regressor.group_centred for regressor in regressors):
            needed.add(self._grouping(groups, "Group centring").name)
        table, names, lags = self.table, [], []
        for source in inputs:
            if isinstance(source, Name) and source.text not in design.transforms.columns:
                continue  # One of the caller's constants, even if a new column has its name.
            if source.text in table or any(source.text in each.table for each in self.group_tables):
                names.append(source.text)
            elif (stored := self._stored(source.text)) is not None:
                table = InputTable(table.frame.assign(**{source.text: stored.array}), "data")
                names.append(source.text)
            elif isinstance(source, GroupStatistic):
                needed.add(self._grouping(source.factor or groups, f"'{source.text}'").name)
            elif isinstance(source, Lag):
                for factor in (groups, source.factor or groups):
                    needed.add(self._grouping(factor, f"'{source.text}'").name)
                lags.append(source)
            else:
                names.append(source.text)
        needed |= {each.factor for each in self.group_tables}
        used = [grouping for name, grouping in self.groupings.items() if name in needed]
        sources, panel = Sources(table, used, self.group_tables), None
        time = design.specification.time
        for name in (*names, *(lag.column for lag in lags), *([time] if lags and time else [])):
            sources.require(name, f"the prediction of '{design.layout.outcomes[k].name}'")
        if lags and time and design.time_step:
            panel = Panel(used[0], sources.by_row(sources.variable(time)), *design.time_step)
        sample = choose_sample(sources, names, lags, panel, self.events)
        for lag in (lag for lag in lags if lag.initial):
            sample = self._with_fitted_start(sample, lag)
        return sample

    def _with_fitted_start(self, sample: Sample, start: Lag) -> Sample:
        """Known groups and levels keep the initial value that they had in the fit."""
        design, name = self.design, start.text
        if start.factor:
            level, fitted = sample.groupings[start.factor], design.transforms.group_statistics[name]
        else:
            level, fitted = sample.groups, pd.Series(0.0, design.groups.labels)
            fitted.iloc[design.group_variables.group] = design.group_variables.variables[
                name
            ].to_numpy()
        places = locate(level.labels, fitted.index, "the new data", "the model")[level.codes]
        own = sample.variables[name].values
        return with_values(sample, name, np.where(places >= 0, fitted.to_numpy()[places], own))

    def _given(self, groups: Any, name: str) -> Grouping:
        key = key_columns(groups, self.table)
        grouping = (
            read_grouping(key, self.table) if key else given_grouping(groups, self.table, name)
        )
        return replace(grouping, name=name)

    def _inputs(self, expressions: Sequence[Expression]) -> list[Name | Lag | GroupStatistic]:
        """The inputs, without those of a group statistic that is given or known."""
        found = []
        for source in (source for expression in expressions for source in expression.inputs):
            found.append(source)
            given = source.text in self.table or self._stored(source.text) is not None
            if isinstance(source, GroupStatistic) and not given:
                found += self._inputs([source.argument])
        return list(dict.fromkeys(found))

    def _stored(self, name: str) -> pd.Series | None:
        """A group-level variable from the fit, if the table's groups all took part in it."""
        design, cells = self.design, self.design.group_variables
        grouping = self.groupings.get(design.layout.groups)
        if (
            grouping is None
            or name not in cells.variables
            or len(cells.group) != len(design.groups.labels)
        ):
            return None
        places = locate(grouping.labels, design.groups.labels, "the new data", "the model")
        if (places < 0).any():
            return None
        return take(cells.variables[name], np.append(places, -1)[grouping.codes])

    def _grouping(self, name: str, user: str) -> Grouping:
        if name not in self.groupings:
            columns = listing(parse_factor(name))
            other = ", or pass `groups`" if name == self.design.layout.groups else ""
            raise DataError(f"{user} needs the groups' ids: add the column {columns}{other}.")
        return self.groupings[name]
