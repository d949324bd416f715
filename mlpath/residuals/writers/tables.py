"""Choosing each file's format, and replacing either all the files or none."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import pandas as pd

from mlpath.errors import DataError
from mlpath.files import flush, replacing
from mlpath.residuals.writers.binary import write_spss, write_stata
from mlpath.residuals.writers.commands import write_sas, write_systat
from mlpath.residuals.writers.delimited import write_ascii, write_csv
from mlpath.residuals.writers.values import plain_table

Writer = Callable[[Path, pd.DataFrame, Mapping[str, str]], None]

WRITERS: dict[str, Writer] = {
    ".sav": write_spss,
    ".dta": write_stata,
    ".sas": write_sas,
    ".syc": write_systat,
    ".txt": write_ascii,
    ".csv": write_csv,
}


def write_tables(
    tables: Sequence[tuple[str | os.PathLike[str], pd.DataFrame, Mapping[str, str]]],
) -> None:
    """Write each table in the format that its path's extension names.

    No file is replaced until all of them have been written.

    Parameters
    ----------
    tables : sequence of (path, DataFrame, mapping)
        The path, the table and its variable labels by column name. The extension is .sav,
        .dta, .sas, .syc, .txt or .csv, in any case. Columns need no label, and the index
        is not written.

    Raises
    ------
    DataError
        If an extension is unknown, two tables share a path, or a format cannot hold a value.
    """
    paths = [Path(path) for path, _, _ in tables]
    writers = [_writer_for(path) for path in paths]
    _require_distinct(paths)
    with ExitStack() as stack:
        scratches = [stack.enter_context(replacing(path)) for path in paths]
        for (path, table, labels), write, scratch in zip(tables, writers, scratches, strict=True):
            try:
                write(scratch, plain_table(table), {str(name): labels[name] for name in labels})
                flush(scratch)
            except (DataError, UnicodeEncodeError) as error:
                raise DataError(f"Cannot write '{os.fspath(path)}': {error}") from None


def _writer_for(path: Path) -> Writer:
    if path.suffix.lower() not in WRITERS:
        fault = (
            f"the extension '{path.suffix}' is unknown" if path.suffix else "it has no extension"
        )
        raise DataError(f"Cannot write '{path}': {fault}. Use one of {', '.join(WRITERS)}.")
    return WRITERS[path.suffix.lower()]


def _require_distinct(paths: Sequence[Path]) -> None:
    targets = [path.expanduser().resolve() for path in paths]
    for path, target in zip(paths, targets, strict=True):
        if targets.count(target) > 1:
            raise DataError(f"Cannot write two tables to '{path}': give each its own file.")
