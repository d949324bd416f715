"""One set of tables, which text, HTML and LaTeX all render."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

_DECIMAL = re.compile(r"[-<]?\d+\.(\d+)")


@dataclass(frozen=True)
class Table:
    """Rows of finished text. The first column holds labels, and the others hold numbers."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Document:
    """A report, from top to bottom.

    Attributes
    ----------
    warnings
        What must be read before anything else.
    facts
        Labelled lines about the model and its sample; a label may be empty, to continue one.
    notes
        Plain sentences that close the report.
    """

    title: str
    warnings: Sequence[str] = ()
    facts: Sequence[tuple[str, str]] = ()
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()


def number(value: float) -> str:
    """An estimate, with at least three significant digits in at most ten characters."""
    size = abs(value)
    if math.isnan(value):
        return ""
    if size == 0:
        return "0"
    if size < 1e-4 or size >= 1e7:
        return f"{value:.2e}"
    return f"{value:.{6 if size < 0.01 else 4 if size < 1e3 else 1}f}"


def fixed(value: float, decimals: int) -> str:
    if math.isnan(value):
        return ""
    return f"{value:.2e}" if 1e9 <= abs(value) < math.inf else f"{value:.{decimals}f}"


def probability(value: float) -> str:
    return "<0.001" if value < 0.001 else fixed(value, 3)


def one_line(text: str) -> str:
    """Text with a space for each line break or control character."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def decimal_padding(table: Table) -> list[list[int]]:
    """For each number, the padding on its right that aligns a column's decimal points."""
    decimals = [
        [len(found[1]) if (found := _DECIMAL.fullmatch(cell)) else 0 for cell in row[1:]]
        for row in table.rows
    ]
    most = [max(column) for column in zip(*decimals, strict=True)]
    return [[own and top - own for own, top in zip(row, most, strict=True)] for row in decimals]


def panels(widths: Sequence[int], room: int) -> list[list[int]]:
    """Split a wide table's columns into consecutive groups that each fit in `room`."""
    runs: list[list[int]] = [[]]
    for column, width in enumerate(widths):
        if runs[-1] and sum(widths[each] for each in runs[-1]) + width > room:
            runs.append([])
        runs[-1].append(column)
    return runs
