"""From the pickle that a maximum entropy result was saved as, to a record of version 1.

The classes that the pickle names are not imported. Only the types of data listed here are built;
any other object becomes a placeholder that holds its fields and runs no code.
"""

import gzip
import io
import pickle
import zoneinfo
from collections.abc import Mapping
from typing import IO, Any

import pandas as pd

from mlpath.storage.values import NotPlain, Record, Writer

_RESULT = "mlpath.results.entropy.GMEResults"
_GZIP = b"\x1f\x8b"
# By module. Data frames are absent, since only the user's whole table is one.
_DATA_TYPES = {
    "builtins": "bytearray range slice",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "uuid": "UUID",
    "zoneinfo": "ZoneInfo",
    "numpy": "dtype ndarray",
    "numpy._core.multiarray": "_reconstruct scalar",
    "numpy._core.numeric": "_frombuffer",
    "pandas": """
        Series Index CategoricalIndex DatetimeIndex IntervalIndex MultiIndex PeriodIndex RangeIndex
        TimedeltaIndex Categorical Interval NA ArrowDtype BooleanDtype CategoricalDtype
        DatetimeTZDtype IntervalDtype PeriodDtype SparseDtype StringDtype Float32Dtype Float64Dtype
        Int8Dtype Int16Dtype Int32Dtype Int64Dtype UInt8Dtype UInt16Dtype UInt32Dtype UInt64Dtype
    """,
    "pandas.arrays": """
        ArrowExtensionArray ArrowStringArray BooleanArray DatetimeArray FloatingArray IntegerArray
        IntervalArray PeriodArray SparseArray StringArray TimedeltaArray
    """,
    "pandas._libs.arrays": "__pyx_unpickle_NDArrayBacked",
    "pandas._libs.interval": "__pyx_unpickle_IntervalMixin",
    "pandas._libs.sparse": "IntIndex",
    "pandas._libs.tslibs.nattype": "_nat_unpickle",
    "pandas._libs.tslibs.offsets": " ".join(pd.offsets.__all__),
    "pandas._libs.tslibs.period": "Period",
    "pandas._libs.tslibs.timedeltas": "_timedelta_unpickle",
    "pandas._libs.tslibs.timestamps": "_unpickle_timestamp",
    "pandas.core.indexes.base": "_new_Index",
    "pandas.core.indexes.datetimes": "_new_DatetimeIndex",
    "pandas.core.indexes.interval": "_new_IntervalIndex",
    "pandas.core.indexes.timedeltas": "_new_TimedeltaIndex",
    "pandas.core.internals.managers": "SingleBlockManager",
    # pandas keeps text in Arrow's arrays wherever pyarrow is installed.
    "pyarrow.lib": """
        _restore_array chunked_array py_buffer type_for_alias binary decimal128 dictionary duration
        field large_list list_ struct time32 time64 timestamp
    """,
}
# What the release cached on a design, and the user's table.
_NOT_SAVED = ("sources", "columns", "expressions", "problem", "summary", "context", "specification")


class _Placeholder:
    """Stands for an object of the class `name`, whose pickled fields are in `state`."""

    name = ""
    state: Any = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state

    # A subclass of dict or list is filled through these.
    __setitem__ = append = __init__


def _zone_constructor(owner: Any, name: str) -> Any:
    """Takes the place of `getattr`, through which a time zone is pickled."""
    is_zone = owner is zoneinfo.ZoneInfo and name == "_unpickle"
    return (lambda key, _: zoneinfo.ZoneInfo(key)) if is_zone else _Placeholder


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name in _DATA_TYPES.get(module, "").split():
            return super().find_class(module, name)
        if (module, name) == ("builtins", "getattr"):
            return _zone_constructor
        return type(name, (_Placeholder,), {"name": f"{module}.{name}"})


def read_pickle(file: IO[bytes]) -> Record:
    content = file.read()
    # statsmodels compressed a file whose name ended in .gz.
    result = _load(gzip.decompress(content) if content.startswith(_GZIP) else content)
    own = {_RESULT: result.state}[result.name]
    fit = own["_fit"].state
    design = fit["design"].state
    record = Record(
        _plain(fit, skip=("design", "latent")),
        design=Record(
            _plain(design, skip=_NOT_SAVED),
            specification=_plain(design["specification"].state, skip=("system",)),
        ),
        context=_context(*design["context"].state),
        summary=_plain(design.get("summary")) if design["sample"] is None else None,
        entropy=_plain({key: own[key] for key in ("points", "_parts", "_violations")}),
    )
    # No placeholder may be left, as a label or as a transform's state.
    Writer().write(record)
    return record


def _load(content: bytes) -> Any:
    return _Unpickler(io.BytesIO(content)).load()


def _plain(value: Any, skip: tuple[str, ...] = ()) -> Any:
    """A value with a dict of fields in place of each of mlpath's objects."""
    if isinstance(value, _Placeholder) and value.name.startswith("mlpath."):
        return _plain(value.state)
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items() if key not in skip}
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else value


def _context(modules: Mapping[str, str], pickles: Mapping[str, bytes]) -> Record:
    """Constants by value, and only the names of anything else, as in a version 1 file."""
    constants, functions = {}, []
    for name, content in pickles.items():
        try:
            Writer().write(value := _load(content))
            constants[name] = value
        except NotPlain:
            functions.append(name)
    return Record(constants=constants, modules=modules, functions=functions)
