"""A polars column as a pandas one, through NumPy, since polars' own conversion needs pyarrow."""

from typing import Any

import pandas as pd


def from_polars(column: Any) -> pd.Series:
    return pd.Series(_values(column), name=column.name, copy=False)


def _values(column: Any) -> Any:
    import polars as pl

    dtype = column.dtype
    if dtype == pl.Enum:
        codes = column.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
        return pd.Categorical.from_codes(codes, dtype.categories.to_list(), ordered=True)
    if dtype in (pl.String, pl.Categorical):
        # A Categorical's order is that in which polars first met its values, so it is just text.
        return pd.array(column.cast(pl.String).to_numpy(), dtype="str")
    if dtype.is_integer():
        narrow = column.cast(pl.Int64, strict=False)
        if narrow.null_count() > column.null_count():
            return pd.Series(column.to_list(), dtype=object)
        values = narrow.fill_null(0).to_numpy()
        gaps = narrow.is_null().to_numpy()
        return pd.arrays.IntegerArray(values, gaps) if gaps.any() else values
    if dtype == pl.Datetime and dtype.time_zone:
        return pd.DatetimeIndex(column.to_numpy(), tz="UTC").tz_convert(dtype.time_zone)
    if dtype.is_float() or dtype in (pl.Boolean, pl.Date, pl.Datetime, pl.Duration):
        return column.to_numpy()
    return pd.Series(column.to_list(), dtype=object)
