"""The model's grouping factors, from the `groups` argument and the formulas' bars."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlpath.data.group_tables import GroupTable
from mlpath.data.grouping import Grouping, group_by
from mlpath.data.sample import Sources
from mlpath.data.tables import InputTable
from mlpath.errors import DataError, FormulaError, suggestion
from mlpath.formula.terms import parse_factor
from mlpath.specification.arguments import Specification


def key_columns(groups: Any, data: InputTable) -> tuple[str, ...]:
    """The columns that a `groups` argument names."""
    if isinstance(groups, str):
        return (groups,) if groups in data else parse_factor(groups)
    named = isinstance(groups, list | tuple) and 0 < len(groups) < len(data)
    return tuple(groups) if named and all(isinstance(g, str) and g in data for g in groups) else ()


def gather_sources(
    specification: Specification, data: InputTable, groups: Any, group_data: Sequence[InputTable]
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


def read_grouping(key: Sequence[str], data: InputTable) -> Grouping:
    for name in key:
        if name not in data:
            raise DataError(f"There is no grouping column '{name}'. {suggestion(name, data.names)}")
    return group_by(":".join(key), [data[name] for name in key])


def given_grouping(groups: Any, data: InputTable, name: str | None) -> Grouping:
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
