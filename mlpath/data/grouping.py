"""Grouping factors: who belongs where, and what is constant within them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mlpath.arrays import Array
from mlpath.data.tables import factorize, lookalikes, spelled_out
from mlpath.errors import DataError

# Differences within a group count as rounding below this share of the values' size and range.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Grouping:
    """A factor's (N,) codes and its labels. Until the sample is fixed, -1 marks a missing id."""

    name: str
    codes: Array
    labels: pd.Index

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.codes, minlength=len(self))

    @cached_property
    def example_row(self) -> Array:
        """One row of each group."""
        rows = np.zeros(len(self), dtype=np.intp)
        for run in runs(len(self.codes), 1 << 16):
            rows[self.codes[run]] = np.arange(run.start, run.stop)
        return rows

    def means(self, values: Array) -> Array:
        origin = values[self.example_row]
        return origin + np.bincount(self.codes, values - origin[self.codes], len(self)) / self.sizes

    def restricted(self, rows: Array) -> "Grouping":
        """The factor on some rows, without the groups that this empties."""
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=len(self)) > 0
        if used.all():
            return Grouping(self.name, codes, self.labels)
        labels = self.labels[used]
        if isinstance(labels, pd.MultiIndex):
            labels = labels.remove_unused_levels()
        return Grouping(self.name, (np.cumsum(used) - 1)[codes], labels)

    def nested_in(self, other: "Grouping") -> bool:
        return self.level_values(other.codes) is not None

    def level_values(self, values: Array) -> Array | None:
        """One value per group, if the values are constant within groups up to rounding."""
        by_group, tolerance = values[self.example_row], None
        for run in runs(len(values), 1 << 16, first=256):
            differences = values[run] - by_group[self.codes[run]]
            if not differences.any():
                continue
            if tolerance is None:
                # Nearly every level-1 column is settled by this cheap bound.
                if np.abs(differences).max() > 2 * _ROUNDING * np.abs(by_group).max():
                    return None
                tolerance = _tolerance(by_group)
            if (np.abs(differences) > tolerance[self.codes[run]]).any():
                return None
        return by_group if tolerance is None else self.means(values)

    def varying(self, values: Array) -> pd.Index:
        """The groups in which the values differ by more than rounding."""
        by_group = values[self.example_row]
        differs = np.abs(values - by_group[self.codes]) > _tolerance(by_group)[self.codes]
        return self.labels[np.unique(self.codes[differs])]

    def exceptions(self, values: Array) -> list[Any]:
        """The groups in which nearly group-level values vary, if those groups are few."""
        several, by_group = self.sizes > 1, values[self.example_row]
        most, differs = max(int(several.sum()) // 20, 1), np.zeros(len(self), dtype=bool)
        for run in runs(len(values), 1 << 16, first=4096):
            differs[self.codes[run][values[run] != by_group[self.codes[run]]]] = True
            if differs.sum() > most:
                return []
        # A rare dummy has one value in nearly all the other groups.
        counts = np.unique(by_group[several & ~differs], return_counts=True)[1]
        return self.labels[differs].tolist() if counts.max(initial=0) < 0.9 * counts.sum() else []

    def same_groups(self, other: "Grouping") -> bool:
        """Whether two factors divide alike the rows that have both ids."""
        rows = np.flatnonzero((self.codes >= 0) & (other.codes >= 0))
        first, second = self.restricted(rows), other.restricted(rows)
        return len(first) == len(second) and first.nested_in(second)


def runs(count: int, length: int, first: int | None = None) -> Iterator[slice]:
    """Consecutive slices that cover `count` rows."""
    start, stop = 0, first or length
    while start < count:
        yield slice(start, min(stop, count))
        start, stop = stop, stop + length


def _tolerance(by_group: Array) -> Array:
    """Each group's tolerance for rounding, which one huge value elsewhere does not widen."""
    if by_group.dtype.kind != "f":
        return np.zeros(len(by_group))
    sizes, span = np.abs(by_group), np.ptp(by_group)
    scale = np.minimum(np.maximum(sizes, np.median(sizes)), span)
    return _ROUNDING * scale + 1e-11 * span + 1e-15 * sizes


def group_by(name: str, keys: Sequence[pd.Series]) -> Grouping:
    """The factor that one key column defines, or several together."""
    parts = [_identify(key) for key in keys]
    if len(parts) == 1:
        return Grouping(name, *parts[0])
    known = np.all([codes >= 0 for codes, _ in parts], axis=0)
    codes = np.where(known, 0, -1)
    for own, labels in parts:
        codes[known] = pd.factorize(codes[known] * len(labels) + own[known], sort=True)[0]
    example_row = np.zeros(codes.max(initial=-1) + 1, dtype=np.intp)
    example_row[codes[known]] = np.flatnonzero(known)
    labels = pd.MultiIndex.from_arrays([labels[own[example_row]] for own, labels in parts])
    return Grouping(name, codes, labels)


def _identify(key: pd.Series) -> tuple[Array, pd.Index]:
    codes, labels = factorize(key)
    if pd.api.types.is_string_dtype(labels.dtype):
        blank = np.asarray(labels.astype("str").str.strip().isin(["", "."]))
        if blank.any():
            codes = np.append(np.where(blank, -1, np.cumsum(~blank) - 1), -1)[codes]
            labels = labels[~blank]
        if twins := lookalikes(labels):
            raise DataError(
                f"The ids {spelled_out(twins)} in '{key.name}' differ only in case, spaces or "
                "type, in a final stop or in how Unicode spells them. Make them equal if they are "
                f"one group, as with .replace({dict.fromkeys(twins[1:], twins[0])!a}), or recode "
                "them if not. For many ids, .str.normalize('NFKC').str.strip(' .').str.lower() "
                "removes the commonest differences."
            )
    elif key.dtype.kind == "f" and len(labels):
        digits = np.finfo(getattr(key.dtype, "numpy_dtype", key.dtype)).nmant + 1
        if np.abs(labels.to_numpy(float)).max() >= 2.0**digits:
            raise DataError(
                f"The ids in '{key.name}' are floats too large to be exact, so different groups "
                "may have merged. Read the file again, "
                "with the column as text or as Int64."
            )
    return codes, labels.rename(key.name)
