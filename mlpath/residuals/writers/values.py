"""Reducing any pandas column to a kind that the formats hold, and refusing what they cannot.

A *plain* column is float64, Int64 within ±2⁵³, datetime64[s] without a zone, or text.
Whatever would lose something as one of the first three becomes text.
"""

from decimal import Decimal

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from mlpath.errors import DataError

# Statistical packages keep every number as a double, which skips integers beyond this.
LARGEST_EXACT_INTEGER = 2**53
# The whole years in the calendars of SPSS, Stata and SAS alike.
FIRST_YEAR, LAST_YEAR = 1583, 9999


def plain_table(table: pd.DataFrame) -> pd.DataFrame:
    """The table with plain columns, text for names and no index."""
    columns = {}
    for name, column in table.reset_index(drop=True).items():
        plain = _plain_column(column)
        if is_text(plain):
            refuse(plain, plain.str.contains("\0", regex=False), "a NUL character ends a text")
        columns[str(name)] = plain
    if len(columns) < table.shape[1]:
        raise DataError("two columns have names that read the same as text.")
    return pd.DataFrame(columns, copy=False)


def is_text(column: pd.Series) -> bool:
    """Whether a plain column holds text."""
    return isinstance(column.dtype, pd.StringDtype)


def is_time(column: pd.Series) -> bool:
    """Whether a plain column holds dates, with or without a time of day."""
    return column.dtype.kind == "M"


def is_date(column: pd.Series) -> bool:
    """Whether a plain column holds dates that have no time of day."""
    return is_time(column) and column.dt.normalize().equals(column)


def iso_text(times: pd.Series) -> pd.Series:
    """A plain column of dates as ISO 8601 text."""
    text = np.datetime_as_string(times.to_numpy(), unit="D" if is_date(times) else "s")
    return pd.Series(text, index=times.index, name=times.name, dtype="str").where(times.notna())


def refuse(column: pd.Series, at_fault: pd.Series, reason: str) -> None:
    """Raise, naming the column and the first value at fault, if there is one."""
    if at_fault.any():
        value = repr(column[at_fault].head(1).tolist()[0])
        shown = value if len(value) <= 60 else f"{value[:60]}..."
        raise DataError(f"column '{column.name}' holds {shown}, and {reason}. Recode it.")


def require_storable(
    table: pd.DataFrame,
    package: str,
    *,
    numbers_below: float = np.inf,
    text_bytes: int,
    pads_text: bool = True,
) -> None:
    """Refuse the values of a plain table that a statistical package would change."""
    for _, column in table.items():
        if column.dtype.kind == "f":
            refuse(column, column.abs() >= numbers_below, f"{package} has no number that large")
        elif is_text(column):
            # A character takes at most four bytes, so most values need no encoding.
            long = column[column.str.len() > text_bytes // 4]
            too_long = long.str.encode("utf-8").map(len) > text_bytes
            refuse(long, too_long, f"{package} takes at most {text_bytes} bytes of text")
            if pads_text:
                refuse(column, column.str.endswith(" "), f"{package} drops trailing blanks")


def _plain_column(column: pd.Series) -> pd.Series:
    content = infer_dtype(column) if column.dtype == object else None
    if column.dtype.kind == "f" or content in ("floating", "empty"):
        return pd.Series(column.to_numpy(dtype=float, na_value=np.nan), name=column.name)
    if column.dtype.kind == "b" or content == "boolean":
        return column.astype("boolean").astype("Int64")
    if column.dtype.kind in "iu" or content == "integer":
        return _integers(column)
    if is_text(column) or column.dtype.kind == "U" or content == "string":
        return column.astype("str")
    return _by_distinct_value(column)


def _integers(column: pd.Series) -> pd.Series:
    present = column.dropna()
    small = present.empty or max(-int(present.min()), int(present.max())) <= LARGEST_EXACT_INTEGER
    # The gaps return last, since pandas may take integers that have gaps through floats.
    return present.astype("Int64" if small else "str").reindex(column.index)


def _by_distinct_value(column: pd.Series) -> pd.Series:
    """Convert the types that are slow to convert, once for each value that occurs."""
    try:
        codes, found = column.factorize()
    except (TypeError, NotImplementedError):
        raise DataError(f"column '{column.name}' holds collections, not single values.") from None
    if isinstance(found, pd.CategoricalIndex):
        plain = _plain_column(pd.Series(found.categories[found.codes], name=column.name))
    elif isinstance(found, pd.DatetimeIndex):
        plain = _times(pd.Series(found, name=column.name))
    else:
        plain = _objects(pd.Series(found.tolist(), name=column.name, dtype=object))
    return pd.Series(plain.array.take(codes, allow_fill=True), name=column.name)


def _objects(distinct: pd.Series) -> pd.Series:
    content = infer_dtype(distinct)
    if content in ("floating", "empty", "boolean", "integer", "string"):
        return _plain_column(distinct)
    if content in ("decimal", "mixed-integer-float") and distinct.map(_survives_as_float).all():
        return distinct.astype(float)
    if content in ("date", "datetime", "datetime64"):
        return _times(distinct.map(pd.Timestamp))
    text = distinct.map(str).astype("str")
    refuse(distinct, text.duplicated(), "another of its values reads the same as text")
    return text


def _survives_as_float(number: Decimal | float) -> bool:
    return Decimal(str(number)) == Decimal(repr(float(number)))


def _times(distinct: pd.Series) -> pd.Series:
    if isinstance(distinct.dtype, np.dtype) and is_time(distinct):
        seconds = distinct.dt.as_unit("s")
        if ((seconds == distinct) & seconds.dt.year.between(FIRST_YEAR, LAST_YEAR)).all():
            return seconds
    return distinct.astype(object).map(pd.Timestamp.isoformat).astype("str")
