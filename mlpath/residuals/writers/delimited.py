"""CSV and ASCII files, and the data lines that the command streams share with them."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import pandas as pd

from mlpath.residuals.writers.values import is_text, is_time, iso_text, refuse

ROWS_AT_ONCE = 20_000
FORMULA_START = r"[=+\-@]"
NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"

Spelling = Callable[[pd.Series], pd.Series]


def write_csv(path: Path, table: pd.DataFrame, labels: Mapping[str, str]) -> None:
    """Write a plain table as comma-separated values, which have no place for labels."""
    _write_with_header(path, table, _csv_text, ",".join(["%s"] * table.shape[1]), missing="")


def write_ascii(path: Path, table: pd.DataFrame, labels: Mapping[str, str]) -> None:
    """Write a plain table as blank-separated values, which have no place for labels."""
    # A spreadsheet takes each line for one cell, and the leading blank keeps that cell text.
    _write_with_header(path, table, _ascii_text, " %s" * table.shape[1], missing=".")


def spelled(table: pd.DataFrame, spell: Spelling) -> pd.DataFrame:
    """The table with dates in ISO form, and all text quoted or escaped by `spell`."""
    columns = {name: iso_text(col) if is_time(col) else col for name, col in table.items()}
    return pd.DataFrame(
        {name: spell(col) if is_text(col) else col for name, col in columns.items()}, copy=False
    )


def write_lines(
    path: Path,
    before: Iterable[str],
    table: pd.DataFrame,
    after: Iterable[str] = (),
    *,
    layout: str,
    missing: str,
) -> None:
    """Write the rows of a `spelled` table between a header and a footer, through `layout`."""
    # Python prints the shortest digits that restore a float. `to_csv` cannot do this job: it
    # quotes the code for missing along with the text, and never breaks a row into lines.
    format_row = f"{layout}\n".__mod__
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(f"{line}\n" for line in before)
        for start in range(0, len(table), ROWS_AT_ONCE):
            block = table.iloc[start : start + ROWS_AT_ONCE]
            cells = [column.to_numpy(dtype=object, na_value=missing) for _, column in block.items()]
            file.write("".join(map(format_row, zip(*cells, strict=True))))
        file.writelines(f"{line}\n" for line in after)


def _write_with_header(
    path: Path, table: pd.DataFrame, spell: Spelling, layout: str, missing: str
) -> None:
    names = spell(pd.Series(table.columns, name="names", dtype="str"))
    write_lines(
        path, [layout % tuple(names)], spelled(table, spell), layout=layout, missing=missing
    )


def _csv_text(text: pd.Series) -> pd.Series:
    is_formula = text.str.match(FORMULA_START) & ~text.str.fullmatch(NUMBER)
    guarded = "'" + text
    lookalikes = text[text.str.startswith("'")]
    refuse(
        lookalikes,
        lookalikes.isin(guarded[is_formula]),
        "also the same without its apostrophe, which CSV adds to keep a formula from running",
    )
    return _quoted(text.mask(is_formula, guarded))


def _ascii_text(text: pd.Series) -> pd.Series:
    starts_a_cell = text.str.contains(rf'[\t\r\n]"*{FORMULA_START}')
    refuse(text, starts_a_cell, "a spreadsheet would run what follows the tab or line break")
    return _quoted(text)


def _quoted(text: pd.Series) -> pd.Series:
    return '"' + text.str.replace('"', '""', regex=False) + '"'
