"""Plain values as JSON, with their arrays set aside.

A JSON object is a `Record`, whose keys are the format's own, or else ``{"$kind": content}``. Users'
keys and text can therefore never pass for structure.
"""

import datetime
import decimal
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mlpath.arrays import Array

MARK = "$"
# Labels that their own text identifies, the more specific types first.
_AS_TEXT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "timedelta": (datetime.timedelta, str, pd.Timedelta),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
}


class Record(dict[str, Any]):
    """A part of the format, with keys that never come from a user."""


class NotPlain(Exception):
    """A value of a type that the format does not hold."""


class Writer:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self._names: dict[int, str] = {}

    def write(self, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | range):
            return [self.write(each) for each in value]
        if isinstance(value, Record):
            return {key: self.write(each) for key, each in value.items()}
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufmM":
            name = self._names.setdefault(id(value), str(len(self._names)))
            self.arrays[name] = value
            return {MARK + "array": name}
        kind, content = _describe(value)
        return {MARK + kind: self.write(content)}


def _describe(value: Any) -> tuple[str, Any]:
    match value:
        case tuple():
            return "tuple", list(value)
        case set() | frozenset():
            return "set", list(value)
        case Mapping():
            return "dict", [list(item) for item in value.items()]
        case np.ndarray():
            return "objects", value.tolist()
        case pd.RangeIndex():
            return "range", [value.start, value.stop, value.step, value.name]
        case pd.MultiIndex():
            return "multiindex", [value.get_level_values(i) for i in range(value.nlevels)]
        case pd.Index():
            return "index", [pd.array(value, value.dtype), value.name]
        case pd.Series():
            return "series", [value.array, value.index, value.name]
        case pd.Categorical():
            return "categorical", [value.codes, value.categories, value.ordered]
        case pd.api.extensions.ExtensionArray():
            return _describe_column(value)
        case datetime.datetime() if value is not pd.NaT:
            return "timestamp", [value.isoformat(), value.tzinfo and str(value.tzinfo)]
        case pd.Period():
            return "period", [value.ordinal, value.freqstr]
        case pd.Interval():
            return "interval", [value.left, value.right, value.closed]
    for kind, (own, text, _) in _AS_TEXT.items():
        if isinstance(value, own) and value is not pd.NaT:
            return kind, text(value)
    raise NotPlain(type(value).__name__)


def _describe_column(column: Any) -> tuple[str, Any]:
    dtype = column.dtype
    if isinstance(dtype, pd.DatetimeTZDtype):
        return "zoned", [np.asarray(column.tz_convert(None)), str(dtype.tz)]
    if isinstance(dtype, np.dtype) or type(column) is pd.arrays.NumpyExtensionArray:
        values = np.asarray(column)
        if values.dtype.kind != "O":
            return "column", values
    codes, labels = pd.factorize(column)
    return "labels", [codes, labels.tolist(), str(dtype)]


def read(value: Any, arrays: Mapping[str, Array], mark: str = MARK) -> Any:
    """The value that `Writer.write` was given. `mark` is what the names of kinds start with."""
    if isinstance(value, list):
        return [read(each, arrays, mark) for each in value]
    if not isinstance(value, dict):
        return value
    if not any(key.startswith(mark) for key in value):
        return Record({key: read(each, arrays, mark) for key, each in value.items()})
    ((key, content),) = value.items()
    kind = key.removeprefix(mark)
    if kind == "array":
        return arrays[content]
    if kind in _AS_TEXT:
        return _AS_TEXT[kind][2](content)
    return _READERS[kind](read(content, arrays, mark))


def _labels(content: list[Any]) -> Any:
    codes, labels, dtype = content
    # Arrow's types are not needed to open a file.
    values = pd.Series(labels, dtype=None if "pyarrow" in dtype else dtype).array
    return values.take(codes, allow_fill=True)


def _timestamp(content: list[Any]) -> pd.Timestamp:
    moment = pd.Timestamp(content[0])
    return moment.tz_convert(content[1]) if content[1] else moment


_READERS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "set": set,
    "dict": dict,
    "objects": lambda content: np.array(content, dtype=object),
    "range": lambda content: pd.RangeIndex(*content[:3], name=content[3]),
    "multiindex": pd.MultiIndex.from_arrays,
    "index": lambda content: pd.Index(content[0], name=content[1], tupleize_cols=False),
    "series": lambda content: pd.Series(content[0], content[1], name=content[2]),
    "categorical": lambda content: pd.Categorical.from_codes(*content),
    "zoned": lambda content: pd.DatetimeIndex(content[0], tz="UTC").tz_convert(content[1]).array,
    "column": lambda content: content,
    "labels": _labels,
    "timestamp": _timestamp,
    "period": lambda content: pd.Period(ordinal=content[0], freq=content[1]),
    "interval": lambda content: pd.Interval(*content),
}
