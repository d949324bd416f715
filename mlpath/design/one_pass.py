"""The one pass over the rows, which leaves per-group moments."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from mlpath.arrays import Array
from mlpath.data.grouping import Grouping, runs
from mlpath.likelihood.moments.sums import Moments
from mlpath.terms.columns import Rows

_CACHE_FLOATS = 120_000
# Up to this many columns, one bincount per product beats a sparse matrix product.
_FEW_COLUMNS = 4


def summarise(
    readers: Sequence[Callable[[Rows], Array]],
    leading: int,
    grouping: Grouping,
    weights: Array | None = None,
) -> Moments:
    """Group means and centred cross-products, by the one-pass algorithm on shifted data.

    Products are kept by group for the `leading` columns, and pooled for the others.

    Deviations are taken from one of the group's own rows, so a far origin costs no digits and a
    column that is constant in a group has exactly no variation there.
    """
    width, groups, codes = len(readers), len(grouping), grouping.codes
    origin = np.array([read(grouping.example_row) for read in readers])
    sums, cross = np.zeros((width, groups)), np.zeros((leading, width, groups))
    pooled = np.zeros((width, width))
    length = max(_CACHE_FLOATS // width, 1024)
    if np.ptp(codes[:length]) > length:
        # Shuffled rows touch every group in each run, so runs must be longer than the sums.
        length = max(length, 2 * groups)
    for run in runs(len(codes), length):
        touched = slice(codes[run].min(), codes[run].max() + 1)
        local = codes[run] - touched.start
        deviations = origin[:, touched].take(local, axis=1)
        for row, read in zip(deviations, readers, strict=True):
            np.subtract(read(run), row, out=row)
        weighted = deviations if weights is None else deviations * weights[run]
        if leading < width:
            pooled += weighted @ deviations.T
        add = _add_by_counting if width <= _FEW_COLUMNS else _add_by_product
        add(deviations, weighted, local, sums[:, touched], cross[..., touched])

    weight = grouping.sizes.astype(float) if weights is None else np.bincount(codes, weights)
    shift = sums / weight
    for a in range(leading):
        cross[a, a:] -= sums[a] * shift[a:]
        cross[a + 1 :, a] = cross[a, a + 1 : leading]
    pooled -= sums @ shift.T
    pooled[:leading] = cross.sum(axis=-1)
    pooled[:, :leading] = pooled[:leading].T
    return Moments(weight, origin + shift, cross, pooled)


def _add_by_counting(
    deviations: Array, weighted: Array, codes: Array, sums: Array, cross: Array
) -> None:
    for b, column in enumerate(weighted):
        sums[b] += np.bincount(codes, column)
        for a in range(min(b + 1, len(cross))):
            cross[a, b] += np.bincount(codes, column * deviations[a])


def _add_by_product(
    deviations: Array, weighted: Array, codes: Array, sums: Array, cross: Array
) -> None:
    rows, count = np.ascontiguousarray(weighted.T), len(codes)
    members = sparse.csc_array(
        (np.ones(count), codes, np.arange(count + 1)), shape=(sums.shape[-1], count)
    )
    sums += (members @ rows).T
    for a in range(len(cross)):
        members.data = deviations[a]
        cross[a] += (members @ rows).T


def merge(parts: Sequence[tuple[Array, Moments]], groups: int) -> Moments:
    """Join moments of disjoint rows by the pairwise update of means and centred sums.

    Each part comes with its groups' places among all `groups`.
    """
    leading, width = parts[0][1].cross.shape[:2]
    weight, means = np.zeros(groups), np.zeros((width, groups))
    cross, pooled = np.zeros((leading, width, groups)), np.zeros((width, width))
    for places, part in parts:
        total = weight[places] + part.weight
        gap = part.means - means[:, places]
        weighted_gap = gap * (weight[places] * part.weight / total)
        cross[..., places] += part.cross + weighted_gap[:leading, None] * gap
        pooled += part.pooled + weighted_gap @ gap.T
        means[:, places] += gap * (part.weight / total)
        weight[places] = total
    return Moments(weight, means, cross, pooled)
