"""Finding code, such as `x - x.mean()`, whose value on a row depends on the other rows."""

import re

import numpy as np
import pandas as pd

from mlpath.arrays import Array
from mlpath.data.group_tables import take
from mlpath.data.sample import Sample, Variable
from mlpath.design.record import Design
from mlpath.errors import DataError, FormulaError
from mlpath.formula.expressions import Expression


def find_not_rowwise(design: Design) -> list[str]:
    """The expressions that give other values on a few of the fitted rows than they did on all."""
    suspects = {
        text: piece
        for piece, (text, _) in design.layout.sources.items()
        if not _plainly_row_wise(design, design.expressions[text])
    }
    if not suspects:
        return []
    sample = design.rows
    count = min(len(sample) // 2, 37)

    def repeats(piece: str, rows: Array) -> bool:
        few = Sample(
            {n: Variable(take(sample.values(v), rows)) for n, v in sample.variables.items()},
            {name: grouping.restricted(rows) for name, grouping in sample.groupings.items()},
            pd.RangeIndex(len(rows)),
        )
        fitted = design.columns.pieces[piece].at(rows)
        try:
            again = design.evaluate(few, [piece]).pieces[piece].at()
        except (DataError, FormulaError):
            return False
        return np.allclose(again, fitted, atol=1e-5 * np.abs(fitted).max())

    def probes(piece: str) -> list[Array]:
        """Evenly spread rows can share the median or least value of all; extreme ones cannot."""
        order = np.argpartition(design.columns.pieces[piece].at(), [count, -count])
        return [np.linspace(0, len(sample) // 2, count, dtype=int), order[:count], order[-count:]]

    return [
        text
        for text, piece in suspects.items()
        if not all(repeats(piece, rows) for rows in probes(piece))
    ]


def _plainly_row_wise(design: Design, expression: Expression) -> bool:
    """Whether it holds only arithmetic, NumPy's elementwise functions and formulaic's own."""
    code = re.sub(
        r"\bnp\.(\w+)",
        lambda call: "" if isinstance(getattr(np, call[1], None), np.ufunc) else call[0],
        expression.code,
    )
    own = all(map(design.context.is_built_in, expression.functions))
    return own and not re.search(r"\.[^\W\d]|\[|@", code)
