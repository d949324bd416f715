"""SPSS and Stata data files, which those packages open directly."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from mlpath.residuals.writers.names import Naming
from mlpath.residuals.writers.values import is_date, is_text, is_time, require_storable

SPSS_NAMING = Naming(
    name_length=64,
    label_length=255,
    reserved="(?i)all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with",
    punctuation="_.$#@",
)
STATA_NAMING = Naming(
    name_length=32,
    label_length=80,
    reserved=(
        r"_(all|b|coef|cons|n|N|pi|pred|rc|se|skip)|byte|double|float|if|in|int|long"
        r"|str(\d+|L)|using|with"
    ),
    counts_bytes=False,
    leading_underscore=True,
    case_sensitive=True,
)


def write_spss(path: Path, table: pd.DataFrame, labels: Mapping[str, str]) -> None:
    """Write a plain table as an SPSS system file."""
    import pyreadstat

    # The largest doubles are SPSS's codes for missing, lowest and highest.
    require_storable(table, "SPSS", numbers_below=sys.float_info.max, text_bytes=32767)
    table, labels = SPSS_NAMING.apply(table, labels)
    stored, formats = _stored(table, integer="F{}.0", date="DATE11", time="DATETIME20")
    with _checked(path, len(stored), pyreadstat.read_sav):
        pyreadstat.write_sav(stored, path, column_labels=dict(labels), variable_format=formats)


def write_stata(path: Path, table: pd.DataFrame, labels: Mapping[str, str]) -> None:
    """Write a plain table in the format of Stata 14, the first with Unicode."""
    import pyreadstat

    # Stata's codes for missing values start at 2¹⁰²³.
    require_storable(table, "Stata", numbers_below=2.0**1023, text_bytes=2 * 10**9, pads_text=False)
    table, labels = STATA_NAMING.apply(table, labels)
    stored, formats = _stored(table, integer="%{}.0f", date="%td", time="%tc", dates_in_days=True)
    with _checked(path, len(stored), pyreadstat.read_dta, ending=b"</stata_dta>"):
        pyreadstat.write_dta(
            stored, path, version=14, column_labels=dict(labels), variable_format=formats
        )


@contextmanager
def _checked(
    path: Path, rows: int, read: Callable[..., Any], ending: bytes = b""
) -> Iterator[None]:
    """Read back the end of what the block wrote, since pyreadstat ignores some failed writes."""
    from pyreadstat import ReadstatError

    failure = f"'{path.name}' could not be written whole. Check that the disk has room."
    try:
        yield
        last = read(path, row_offset=max(rows - 1, 0), disable_datetime_conversion=True)[0]
    except ReadstatError as error:
        raise OSError(f"{failure} ({error})") from error
    with path.open("rb") as file:
        file.seek(-len(ending), os.SEEK_END)
        if file.read() != ending or len(last) != min(rows, 1):
            raise OSError(failure)


def _stored(
    table: pd.DataFrame, *, integer: str, date: str, time: str, dates_in_days: bool = False
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The columns in the types that pyreadstat writes exactly, and their display formats."""
    columns, formats = {}, {}
    for name, column in table.items():
        if is_text(column):
            column = column.fillna("")
        elif is_time(column):
            formats[name] = date if is_date(column) else time
            in_days = dates_in_days and is_date(column)
            column = (
                (column - pd.Timestamp("1960-01-01")).dt.days.astype(float)
                if in_days
                else column.dt.as_unit("ms")
            )
        elif column.dtype.kind == "i":
            column = column.astype(float)
            # The default width would show a long id in scientific notation.
            formats[name] = integer.format(max(8, len(f"-{column.abs().max():.0f}")))
        columns[name] = column
    return pd.DataFrame(columns, copy=False), formats
