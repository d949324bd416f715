"""Random coefficients that a group-level variable multiplies, as in `(0 + treated | g)`.

Each group then shows only one sum of entries of τ for each pair of level-1 columns. The entries
are identified if their multipliers, taken over the groups, are linearly independent.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
from scipy.sparse.csgraph import connected_components

from mlpath.arrays import Array
from mlpath.errors import DataError, listing
from mlpath.likelihood.scaling import dependent_columns, triangular_root
from mlpath.specification.layout import Layout, Regressor, number_blocks
from mlpath.terms.columns import Columns


def identify_variances(layout: Layout, columns: Columns) -> Layout:
    """Split blocks of τ whose coefficients share no group; refuse other unidentified entries."""
    keys: list[object] = []
    block_of = {row: block for block in layout.blocks for row in block}
    for factor in columns.factors:
        members = layout.random[factor.name]
        blocks = [block_of[len(keys) + row] for row in range(len(members))]
        own = [[p for p in r.between if factor.name in layout.constant_within[p]] for r in members]
        if not any(own):
            keys += blocks
            continue
        weights = np.array([columns.product(pieces, factor.example_row) for pieces in own])
        together = np.array([[first == second for first in blocks] for second in blocks])
        kinds = connected_components(together & (np.abs(weights) @ np.abs(weights).T > 0))[1]
        level_1 = [
            (r.equation, r.within, frozenset(r.between) - set(pieces))
            for r, pieces in zip(members, own, strict=True)
        ]
        sums = defaultdict(list)
        for a, b in combinations_with_replacement(range(len(members)), 2):
            if kinds[a] == kinds[b]:
                sums[frozenset((level_1[a], level_1[b]))].append((a, b))
        _require_identified(layout, factor.name, weights, sums.values())
        keys += [(factor.name, kind) for kind in kinds]
    return replace(layout, blocks=number_blocks(keys))


def _require_identified(
    layout: Layout,
    factor: str,
    weights: Array,
    sums: Iterable[Sequence[tuple[int, int]]],
) -> None:
    members = layout.random[factor]
    for regressor, count in zip(members, np.count_nonzero(weights, axis=1), strict=True):
        if count < 2:
            raise DataError(
                f"'{regressor.name}' is zero in all but {count} of the groups of '{factor}', so "
                "its variance is not identified. Leave it out of the bar."
            )
    for pairs in sums:
        root = triangular_root(np.array([weights[a] * weights[b] for a, b in pairs]))
        for place, _ in dependent_columns(root, 1e-10 * np.linalg.norm(root, axis=0)):
            involved = [members[row] for row in dict.fromkeys(pairs[place])]
            raise _not_identified(layout, factor, involved)


def _not_identified(layout: Layout, factor: str, involved: Sequence[Regressor]) -> DataError:
    pieces = [p for r in involved for p in r.between if factor in layout.constant_within[p]]
    source = layout.sources[pieces[-1]][0]
    kind = source if pieces[-1] != source else f"C({source})"
    advice = (
        " Give every equation such a bar, or pass path_cov='by_equation'."
        if len({regressor.equation for regressor in layout.random[factor]}) > 1
        else ""
    )
    return DataError(
        f"'{source}' never varies within a group of '{factor}', so the "
        f"{'covariance' if len(involved) > 1 else 'variance'} of "
        f"{listing(r.name for r in involved)} is not identified. Leave '{source}' and its "
        "products out of the bar. If it names a few kinds of group and each should have its own "
        f"variance, write (0 + {kind} | {factor}), or with a slope "
        f"(0 + {kind} + {kind}:x | {factor}).{advice}"
    )
