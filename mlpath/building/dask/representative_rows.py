"""A few real rows that show everything about a partitioned table that shapes a model.

They hold a row of every group, a row of every level of every factor, and the rows in which each
column strays furthest from its group's first. The ordinary compiler reaches the same layout, and
the same refusals, on them as it would on all rows. Skeletons of partitions merge by thinning again.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlpath import limits
from mlpath.arrays import Array
from mlpath.data.grouping import Grouping, group_by

_STRAYS = 20


@dataclass(frozen=True)
class RepresentativeRows:
    """Rows of the user's columns, with what is known of the rows that they stand for.

    Attributes
    ----------
    probes
        The values, on those rows, of each variable and of each expression; a categorical one's
        label is a tuple that ends in True.
    complete
        Whether each row is analysed. Others are kept only for groups that have none.
    dropped, by_column
        How many rows are not analysed, and how many lack each column.
    """

    rows: pd.DataFrame
    probes: dict[tuple[str, bool], pd.Series]
    complete: Array
    dropped: int
    by_column: Counter[str]

    def thinned(self, groups: Grouping) -> "RepresentativeRows":
        known = np.flatnonzero(groups.codes >= 0)
        analysed = np.flatnonzero(self.complete)
        first = np.zeros(len(groups), dtype=np.intp)
        first[groups.codes[known]] = known
        first[groups.codes[analysed]] = analysed
        kept = [first]
        for (_, categorical), probe in self.probes.items():
            values = pd.factorize(probe)[0] if categorical else probe.to_numpy()
            strays = np.abs(values[analysed] - values[first][groups.codes[analysed]])
            furthest = np.argpartition(-strays, min(_STRAYS, len(strays)) - 1)[:_STRAYS]
            kept.append(analysed[furthest])
            if categorical:
                examples = analysed[~pd.Series(values[analysed]).duplicated().to_numpy()]
                kept.append(examples[: limits.DESIGN_COLUMNS + 1])
        rows = np.unique(np.concatenate(kept))
        return RepresentativeRows(
            self.rows.take(rows).reset_index(drop=True),
            {name: probe.take(rows).reset_index(drop=True) for name, probe in self.probes.items()},
            self.complete[rows],
            self.dropped,
            self.by_column,
        )


def merge_representatives(
    parts: Sequence[RepresentativeRows], key: Sequence[str]
) -> RepresentativeRows:
    filled = [part for part in parts if len(part.rows)] or parts[:1]

    def probe(name: tuple[str, bool]) -> pd.Series:
        each = (part.probes.get(name, pd.Series(np.nan, part.rows.index)) for part in filled)
        return pd.concat(each, ignore_index=True)

    rows = pd.concat([part.rows for part in filled], ignore_index=True)
    return RepresentativeRows(
        rows,
        {name: probe(name) for name in dict.fromkeys(n for part in filled for n in part.probes)},
        np.concatenate([part.complete for part in filled]),
        sum(part.dropped for part in parts),
        sum((part.by_column for part in parts), Counter()),
    ).thinned(group_by(":".join(key), [rows[name] for name in key]))
