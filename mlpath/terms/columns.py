"""Evaluated columns. Dummies, group-level values and products are formed only as rows are read.

A "piece" is one encoded column of one expression, such as `x` or `f[T.b]`. A column of a design is
a product of pieces.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from mlpath.arrays import Array
from mlpath.data.grouping import Grouping

Rows = slice | Array
ALL = slice(None)


@dataclass(frozen=True)
class EncodedColumn:
    """One column of one factor: values by row, or a table that `codes` index."""

    values: Array
    codes: Array | None = None

    def at(self, rows: Rows = ALL) -> Array:
        return self.values[rows] if self.codes is None else self.values[self.codes[rows]]

    def restricted(self, rows: Rows) -> "EncodedColumn":
        return (
            EncodedColumn(self.values[rows])
            if self.codes is None
            else EncodedColumn(self.values, self.codes[rows])
        )


@dataclass(frozen=True)
class Columns:
    """A model's pieces on `count` rows, its grouping factors and any inverse known variances."""

    count: int
    pieces: Mapping[str, EncodedColumn]
    factors: Sequence[Grouping]
    precisions: Array | None = None

    def product(self, names: Sequence[str], rows: Rows = ALL) -> Array:
        """The product of some pieces; it may share memory with the user's data."""
        if not names:
            return np.ones(len(range(self.count)[rows]) if isinstance(rows, slice) else len(rows))
        return reduce(np.multiply, (self.pieces[name].at(rows) for name in names))
