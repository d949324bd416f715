"""The ids, the model's variables and the user's extra ones, as they go into residual tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlpath.data.group_tables import take
from mlpath.data.grouping import Grouping
from mlpath.design.record import Design
from mlpath.errors import DataError, listing


def id_columns(labels: pd.Index) -> tuple[Any, dict[str, Any]]:
    """One id per group; a composite key is joined by colons, and its parts follow as they are."""
    if not isinstance(labels, pd.MultiIndex):
        return labels.array, {}
    parts = {name: labels.get_level_values(name) for name in labels.names}
    texts = [part.astype("str") for part in parts.values()]
    joined = texts[0].str.cat(texts[1:], sep=":")
    if joined.has_duplicates:
        # ("a:b", "c") and ("a", "b:c") must stay two ids.
        texts = [text.str.replace(r"([\\:])", r"\\\1", regex=True) for text in texts]
        joined = texts[0].str.cat(texts[1:], sep=":")
    return joined.array, {name: part.array for name, part in parts.items()}


def row_variables(design: Design, keep: Sequence[str]) -> dict[str, Any]:
    sample = design.rows
    columns = {name: sample.values(variable) for name, variable in sample.variables.items()}
    for name, statistic in design.transforms.group_statistics.items():
        columns[name] = take(statistic, sample.groupings[":".join(statistic.index.names)].codes)
    columns |= {name: _as_stored(design, name) for name in keep}
    return {name: column.array for name, column in columns.items()}


def group_variables(design: Design, factor: str, keep: Sequence[str]) -> dict[str, Any]:
    """The model's variables that are constant within the factor, then those to `keep`."""
    cells, columns = design.group_variables, {}
    if factor == design.layout.groups and len(cells.group) == len(design.groups.sizes):
        columns = dict(cells.variables)
    else:
        grouping = design.rows.groupings[factor]
        for name, values in row_variables(design, ()).items():
            if name in cells.variables and not len(varying_groups(pd.Series(values), grouping)):
                columns[name] = take(pd.Series(values), grouping.example_row)
    for name in keep:
        grouping, stored = design.rows.groupings[factor], _as_stored(design, name)
        if len(varying := varying_groups(stored, grouping)):
            raise DataError(
                f"'{name}' varies within {listing(varying)} of '{factor}', so it cannot be kept in "
                "the level-2 table. Keep it in the level-1 table."
            )
        columns[name] = take(stored, _observed_row(stored, grouping))
    return {name: column.array for name, column in columns.items()}


def group_level_names(design: Design, factor: str, names: Sequence[str]) -> list[str]:
    """Keep the names of the columns that are constant within the factor's groups."""
    grouping = design.rows.groupings[factor]
    return [name for name in names if not len(varying_groups(_as_stored(design, name), grouping))]


def varying_groups(column: pd.Series, grouping: Grouping) -> pd.Index:
    """The groups in which a column is not constant, ignoring missing values."""
    rows = _observed_row(column, grouping)[grouping.codes]
    # Finite floats may differ by rounding; anything else must be equal.
    finite = column.dtype == np.float64 and not np.isinf(column.to_numpy()).any()
    values = column.to_numpy() if finite else pd.factorize(column)[0]
    filled = np.where(column.isna().to_numpy(), np.nan_to_num(values[rows]), values)
    return grouping.varying(filled)


def _observed_row(column: pd.Series, grouping: Grouping) -> np.ndarray:
    rows, observed = grouping.example_row.copy(), np.flatnonzero(column.notna().to_numpy())
    rows[grouping.codes[observed]] = observed
    return rows


def _as_stored(design: Design, name: str) -> pd.Series:
    """A column of the user's tables on the analysed rows, in its own type."""
    sample, sources = design.rows, design.sources
    if sources is None:
        if name not in sample.variables:
            raise DataError(
                f"A saved result holds only the model's variables, and not '{name}'. Join it to "
                "level1_residuals() on the index, or to level2_residuals() on l2id."
            )
        return sample.values(sample.variables[name])
    sources.require(name, "`keep`")
    if name in sources.data:
        column = sources.data[name]
        return column if sample.positions is None else take(column, sample.positions)
    joined = next(each for each in sources.group_tables if name in each.table)
    grouping = sample.groupings[joined.factor]
    return take(joined.column(name, grouping.labels), grouping.codes)
