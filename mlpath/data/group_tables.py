"""Joining a table with one row per group to the sample."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from mlpath.arrays import Array
from mlpath.data.grouping import Grouping, group_by
from mlpath.data.tables import InputTable, folded, plain
from mlpath.errors import DataError, listing


@dataclass(frozen=True)
class GroupTable:
    """A table of `group_data`, the factor that it describes, and the ids of its rows."""

    table: InputTable
    factor: str
    ids: Grouping

    @classmethod
    def match(cls, table: InputTable, groupings: Sequence[Grouping]) -> "GroupTable":
        """Find the table's key: the finest factor whose columns it has, or else its index."""
        keyed = [g for g in groupings if all(name in table for name in g.labels.names)]
        grouping = max(keyed, key=len, default=groupings[0])
        index, names = table.index, grouping.labels.names
        if keyed:
            keys = [table[name] for name in names]
        elif index.nlevels == len(names) and not _numbers_rows(table, grouping.labels):
            keys = [pd.Series(index.get_level_values(i), name=n) for i, n in enumerate(names)]
        else:
            raise DataError(f"group_data needs the ids {listing(names)} as a column or its index.")
        ids = group_by(grouping.name, keys)
        repeated = np.bincount(ids.codes[ids.codes >= 0], minlength=len(ids)) > 1
        if repeated.any():
            raise DataError(
                f"group_data has several rows for {listing(ids.labels[repeated])} in "
                f"'{grouping.name}'. Keep one row per group."
            )
        return cls(table, grouping.name, ids)

    def rows(self, labels: pd.Index) -> Array:
        """The table's row for each group, or -1."""
        rows = np.full(len(self.ids) + 1, -1)
        known = np.flatnonzero(self.ids.codes >= 0)
        rows[self.ids.codes[known]] = known
        return rows[locate(labels, self.ids.labels, "data", "group_data")]

    def require(self, labels: pd.Index) -> None:
        lacking = labels[self.rows(labels) < 0]
        if len(lacking):
            refuse_near_misses(lacking, self.ids.labels, "data", "group_data")
            raise DataError(
                f"group_data has no row for {listing(lacking)} in '{self.factor}'. Add them."
            )

    def column(self, name: str, labels: pd.Index) -> pd.Series:
        """A column as the user stored it, for these groups."""
        return take(self.table[name], self.rows(labels))


def _numbers_rows(table: InputTable, labels: pd.Index) -> bool:
    """Whether an index may be left-over row numbers, so that a join on it could mismatch ids."""
    index = table.index
    if isinstance(index, pd.RangeIndex) and not index.equals(labels):
        return True
    if index.name is not None or index.dtype.kind not in "iu":
        return False
    rivals = (c for _, c in table.frame.select_dtypes("number").items() if c.is_unique)
    return any(labels.isin(c).all() and (c.to_numpy() != index).any() for c in rivals)


def take(column: pd.Series, rows: Array) -> pd.Series:
    """Values by position, missing at -1."""
    values = column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
    taken = pd.api.extensions.take(values, rows, allow_fill=True)
    return pd.Series(taken, name=column.name, copy=False)


def locate(labels: pd.Index, known: pd.Index, here: str, there: str) -> Array:
    """Each label's place among the known ones, or -1; ids of different kinds are refused."""
    if labels.nlevels != known.nlevels:
        raise DataError(f"The ids in {here} must have the parts {listing(known.names)}.")
    for level, name in enumerate(labels.names):
        kinds = [_kind(ids.get_level_values(level)) for ids in (labels, known)]
        if len(labels) and len(known) and kinds[0] != kinds[1] and "mixed" not in kinds:
            raise DataError(
                f"The ids in '{name}' are {kinds[0]} in {here} but {kinds[1]} in {there}. "
                "Convert one, so that they match."
            )
    return known.get_indexer(labels)


def refuse_near_misses(unknown: pd.Index, known: pd.Index, here: str, there: str) -> None:
    """Refuse ids that would be known but for their case or surrounding spaces."""

    def fold(labels: pd.Index) -> pd.MultiIndex:
        levels = range(labels.nlevels)
        return pd.MultiIndex.from_arrays([folded(labels.get_level_values(i)) for i in levels])

    near = unknown[fold(unknown).isin(fold(known))]
    if len(near):
        raise DataError(
            f"The ids {listing(near)} in {here} differ from those in {there} only in case or "
            "spaces, in a final stop or in how Unicode spells them. Make them equal."
        )


def _kind(labels: pd.Index) -> str:
    kind = infer_dtype(labels)
    if kind in ("integer", "floating", "boolean", "decimal"):
        return "numbers"
    return "mixed" if kind.startswith("mixed") else "text" if kind == "string" else f"{kind} values"


def reconcile(own: pd.Series, by_group: pd.Series, grouping: Grouping) -> pd.Series:
    """A column that both tables hold: refuse a contradiction, and fill gaps in the data's."""
    other = take(by_group, grouping.codes)
    if own.dtype == other.dtype == np.float64:
        same = np.isclose(own, other, rtol=1e-7, atol=1e-6 * (other.max() - other.min()))
    else:
        own, other = own.astype(object), other.astype(object)
        same = (own == other).to_numpy()
    differs = ~same & (own.notna() & other.notna()).to_numpy()
    if differs.any():
        raise DataError(
            f"Column '{own.name}' differs between data and group_data for "
            f"{listing(grouping.labels[np.unique(grouping.codes[differs])])} in "
            f"'{grouping.name}'. Keep it in one table, or rename one."
        )
    joined = other.where(other.notna(), own)
    return joined.astype(by_group.dtype) if by_group.notna().all() else plain(joined)
