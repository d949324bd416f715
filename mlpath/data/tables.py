"""The user's columns as plain types: float64, text, categories or dates."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from mlpath.arrays import Array
from mlpath.data.polars_columns import from_polars
from mlpath.errors import DataError, listing

_NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_NUMBER = re.compile(r"[-+−$€£<>(]?\s*[.,]?\d[\d.,' \u00a0]*(?:[eE][-+]?\d+)?\s*[-%€)]?")
# Soft hyphens, zero-width spaces, direction marks and byte order marks.
_INVISIBLE = "[\xad\u200b\u200e\u200f\u2060\ufeff]"
_NO_VALUE = {"", ".", "-", "?", "na", "n/a", "nan", "none", "null", "#n/a", "#null!"}


class InputTable:
    """A frame whose columns and index levels are read by name and by position.

    A polars frame's columns are converted as they are asked for.
    """

    def __init__(self, data: Any, argument: str) -> None:
        self.argument = argument
        if type(data).__module__.startswith("polars") and hasattr(data, "lazy"):
            self._data = data.lazy().collect()
            self.index = pd.RangeIndex(len(self._data))
        else:
            frame = _as_pandas(data, argument)
            self._data, self.index = frame.reset_index(drop=True), frame.index
        self.columns = [str(name) for name in self._data.columns]
        self._levels = [name if name is None else str(name) for name in self.index.names]

    @property
    def frame(self) -> pd.DataFrame:
        """All the columns, on the user's index."""
        if isinstance(self._data, pd.DataFrame):
            return self._data.set_axis(self.index)
        return pd.DataFrame({name: self[name] for name in self.columns}, self.index, copy=False)

    @property
    def names(self) -> list[str]:
        return self.columns + [name for name in self._levels if name is not None]

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: str) -> bool:
        return name in self.columns or name in self._levels

    def __getitem__(self, name: str) -> pd.Series:
        if self.columns.count(name) > 1:
            raise DataError(f"{self.argument} has several columns named '{name}'. Keep one.")
        if name not in self.columns:
            return pd.Series(self.index.get_level_values(self._levels.index(name)), name=name)
        column = self._data[self._data.columns[self.columns.index(name)]]
        return column if isinstance(column, pd.Series) else from_polars(column)


def _as_pandas(data: Any, argument: str) -> pd.DataFrame:
    if hasattr(data, "npartitions"):
        raise DataError(f"Here {argument} must be in memory. Call .compute() on it first.")
    if hasattr(data, "to_pandas"):
        data = data.to_pandas()
    if not isinstance(data, pd.DataFrame | pd.Series | Mapping):
        raise DataError(f"{argument} must be a data frame, not {type(data).__name__}.")
    try:
        return pd.DataFrame(data)
    except ValueError as error:
        raise DataError(f"{argument} must hold columns of one length: {error}.") from None


def read_group_data(group_data: Any) -> list[InputTable]:
    """The tables of a `group_data` argument: none, one or several."""
    given = group_data if isinstance(group_data, list | tuple) else [group_data]
    return [InputTable(each, "group_data") for each in given if each is not None]


def plain(column: pd.Series) -> pd.Series:
    """Numbers and booleans as float64, and blank text, as SPSS and Stata store it, as missing."""
    dtype = column.dtype
    if dtype == np.float64:
        return column
    if types.is_complex_dtype(dtype):
        raise DataError(f"Column '{column.name}' holds complex numbers.")
    if isinstance(dtype, pd.ArrowDtype) and str(dtype).startswith("dictionary"):
        return plain(column.astype(object).astype("category"))
    if isinstance(dtype, pd.CategoricalDtype):
        return column.cat.remove_categories([""]) if "" in dtype.categories else column
    if types.is_object_dtype(dtype):
        kind = types.infer_dtype(column.dropna())
        if kind in _NUMBER_KINDS:
            return column.where(column.notna(), np.nan).astype(float)
        if kind in ("date", "datetime"):
            return pd.to_datetime(column, utc=kind == "datetime")
    if types.is_numeric_dtype(dtype) or types.is_bool_dtype(dtype):
        values = column.to_numpy(float, na_value=np.nan)
        if getattr(dtype, "numpy_dtype", dtype) == np.float32:
            values = _as_typed(values)
        return pd.Series(values, name=column.name, copy=False)
    if types.is_string_dtype(dtype):
        text = column.astype("str")
        blank = text == ""
        return text.mask(blank) if blank.any() else text
    return column


def _as_typed(values: Array) -> Array:
    """Single-precision values rounded back to the short decimals entered, if all are such.

    Stata stores 0.2 as 0.20000000298, which would count as more than 0.2 in a comparison.
    """
    for part in (values[:64], values):
        with np.errstate(all="ignore"):
            scale = 10.0 ** (6 - np.floor(np.log10(np.abs(part)))).clip(0, 22)
            typed = np.rint(part * scale) / scale
        if not np.array_equal(typed.astype(np.float32), part, equal_nan=True):
            return values
    return typed


def absent(column: pd.Series) -> Array | None:
    """Where a plain column is missing, if anywhere."""
    if column.dtype == np.float64:
        values = column.to_numpy()
        return np.isnan(values) if np.isnan(values.min(initial=0)) else None
    mask = column.isna().to_numpy()
    return mask if mask.any() else None


def squarable(values: Array) -> bool:
    """Whether the sum of squares is finite, which rules out infinite and missing values."""
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(np.isfinite(values @ values))


def factorize(column: pd.Series) -> tuple[Array, pd.Index]:
    """Codes, -1 where missing, and the values that occur, sorted or in their categories' order."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu":
        # pandas would size its hash table for the rows, far past the processor's cache.
        codes, values = pd.factorize(column.to_numpy(), sort=True, size_hint=len(column) // 8 + 1)
        return codes, pd.Index(values)
    try:
        codes, labels = pd.factorize(column, sort=True)
    except TypeError as error:
        raise DataError(f"Column '{column.name}' holds values that cannot be labels.") from error
    if isinstance(labels, pd.CategoricalIndex):
        labels = labels.astype(labels.categories.dtype)
    if labels.dtype.kind in "fO" or isinstance(labels.dtype, pd.api.extensions.ExtensionDtype):
        labels = _plain_labels(labels)
    return codes, labels


def _plain_labels(labels: pd.Index) -> pd.Index:
    """Whole numbers as integers, since a missing value is all that made them floats."""
    kind = types.infer_dtype(labels)
    if kind == "string":
        return labels.astype("str")
    if kind in ("integer", "boolean"):
        return pd.Index(labels.tolist())
    if kind in ("floating", "mixed-integer-float"):
        values = labels.to_numpy(float)
        whole = (np.abs(values) < 2**53).all() and (values == np.round(values)).all()
        return pd.Index(values.astype(np.int64) if whole else values)
    return labels


def folded(labels: pd.Index) -> pd.Index:
    """Labels without case, spacing, Unicode form, final stop or type: 7 and "7.0" fold alike."""
    text = labels.astype("str")
    if not text.str.isascii().all():
        text = text.str.normalize("NFKC").str.replace(_INVISIBLE, "", regex=True)
    if text.str.contains(r"  |[\t\n\r]").any():
        text = text.str.replace(r"\s+", " ", regex=True)
    return text.str.strip().str.casefold().str.removesuffix(".0").str.removesuffix(".")


def lookalikes(labels: pd.Index) -> list[Any]:
    """Labels that differ from another only in what `folded` removes."""
    if not types.is_string_dtype(labels.dtype):
        return []
    forms = folded(labels)
    if forms.is_unique:
        return []
    return labels[forms == forms[forms.duplicated()][0]].tolist()


def spelled_out(twins: Iterable[Any]) -> str:
    """Lookalikes with escapes, so that their difference shows."""
    return ", ".join(map(ascii, twins))


def refuse_numbers_as_text(name: str, labels: Iterable[Any]) -> None:
    """Refuse text that is mostly numbers, which would become one dummy per value."""
    texts = [str(label).strip() for label in labels]
    filled = [text for text in texts if text.casefold() not in _NO_VALUE]
    numbers = [text for text in filled if _NUMBER.fullmatch(text)]
    if not numbers or 2 * len(numbers) <= len(filled):
        return
    unreadable = pd.to_numeric(pd.Series(texts), errors="coerce").isna()
    at_fault = [text for text, bad in zip(texts, unreadable, strict=True) if bad]
    elsewhere = "" if at_fault else " The cause may be in an incomplete row, such as one of units."
    raise DataError(
        f"Column '{name}' holds numbers as text, such as {listing(at_fault or numbers, 3)}."
        f"{elsewhere} Convert it to numbers (read_csv takes decimal=, thousands= and na_values=), "
        "or wrap it in C() if it is a factor."
    )
