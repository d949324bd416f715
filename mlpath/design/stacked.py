"""The stacked system Y = Z (W γ + U) + R, for inspection. A fit never builds it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from mlpath.arrays import Array
from mlpath.design.centres import regressor_values
from mlpath.design.record import Design
from mlpath.specification.group_level import units_of
from mlpath.specification.layout import Regressor


@dataclass(frozen=True)
class Matrices:
    """The stacked system ``Y = Z (W γ + U) + R``.

    Attributes
    ----------
    Y : ndarray
        The outcomes, by group, then individual, then equation. An equation on deviation scores
        has n − 1 Helmert contrasts in a group of n.
    Z : scipy.sparse.csr_array
        The level-1 design, with a column for each group and coefficient.
    W : scipy.sparse.csr_array
        The between-group design, with a row for each column of `Z` and a column for each γ.
    rows : MultiIndex
        The group, the row's position in the data and the outcome, for each entry of `Y`.
    coefficients : MultiIndex
        The group and the coefficient, for each column of `Z`.
    params : Index
        The columns of `W`.
    random : ndarray of bool
        The columns of `Z` that have a U.
    factors : dict
        With several grouping factors, each further one's sparse design, by level and then
        coefficient in the order of its `cov_re`.
    """

    Y: Array
    Z: sparse.csr_array
    W: sparse.csr_array
    rows: pd.MultiIndex
    coefficients: pd.MultiIndex
    params: pd.Index
    random: Array
    factors: dict[str, sparse.csr_array]


def stack(design: Design) -> Matrices:
    layout, columns, sample = design.layout, design.columns, design.rows
    groups, count = columns.factors[0], len(layout.outcomes)
    order = np.argsort(groups.codes, kind="stable")
    codes = groups.codes[order]
    starts = np.cumsum(groups.sizes) - groups.sizes
    rank = np.arange(len(order)) - starts[codes]
    present = np.column_stack(
        [
            np.isin(order, units_of(layout, k, columns).example_row)
            if outcome.group_level
            else rank >= outcome.deviation
            for k, outcome in enumerate(layout.outcomes)
        ]
    )
    row_number = np.cumsum(present).reshape(present.shape) - 1

    def column(regressor: Regressor) -> Array:
        values = regressor_values(regressor, columns, design.centres, order)
        if layout.outcomes[regressor.equation].deviation:
            values = values - groups.means(values[np.argsort(order)])[codes]
            before = np.cumsum(values) - values
            values = (rank * values - before + before[starts][codes]) / np.sqrt(
                np.maximum(rank * (rank + 1), 1)
            )
        return values[present[:, regressor.equation]]

    def block_design(regressors: list[Regressor], levels: Array, size: int) -> sparse.csr_array:
        shape = (int(present.sum()), size * len(regressors))
        if not regressors:
            return sparse.csr_array(shape)
        kept = [present[:, regressor.equation] for regressor in regressors]
        rows = [row_number[own, r.equation] for r, own in zip(regressors, kept, strict=True)]
        places = [levels[own] * len(regressors) + c for c, own in enumerate(kept)]
        values = np.concatenate([column(regressor) for regressor in regressors])
        return sparse.csr_array((values, (np.concatenate(rows), np.concatenate(places))), shape)

    outcomes = np.zeros(present.sum())
    for k, outcome in enumerate(layout.outcomes):
        outcomes[row_number[present[:, k], k]] = column(Regressor("", k, (outcome.name,)))
    coefficients, owners, moderators = _coefficients(design)
    size, places = len(coefficients), np.arange(len(groups))
    between = sparse.csr_array(
        (
            design.groups.between(moderators).ravel(),
            (
                np.add.outer(owners, places * size).ravel(),
                np.repeat(range(len(owners)), len(groups)),
            ),
        ),
        shape=(len(groups) * size, len(owners)),
    )
    individual, equation = np.divmod(np.flatnonzero(present), count)
    positions = order if sample.positions is None else sample.positions[order]
    labels, random = groups.labels.to_flat_index(), {r.key for r in layout.random[layout.groups]}
    names = pd.Index([outcome.name for outcome in layout.outcomes])
    return Matrices(
        Y=outcomes,
        Z=block_design(coefficients, codes, len(groups)),
        W=between,
        rows=pd.MultiIndex.from_arrays(
            [labels[codes[individual]], positions[individual], names[equation]],
            names=["group", "row", "outcome"],
        ),
        coefficients=pd.MultiIndex.from_product(
            [labels, [regressor.name for regressor in coefficients]], names=["group", "coefficient"]
        ),
        params=pd.Index([regressor.name for regressor in layout.params]),
        random=np.tile([regressor.key in random for regressor in coefficients], len(groups)),
        factors={
            f.name: block_design(list(layout.random[f.name]), f.codes[order], len(f))
            for f in columns.factors[1:]
        },
    )


def _coefficients(design: Design) -> tuple[list[Regressor], list[int], list[Regressor]]:
    """A group's columns of Z, the one that each γ multiplies, and each γ's column of W.

    A variable of another factor that varies within groups has to stand in Z, not in W.
    """
    layout = design.layout
    found = {regressor.key: regressor for regressor in layout.coefficients}
    found |= {r.key: r for r in layout.random[layout.groups] if r.key not in found}
    keys, moderators = [], []
    for regressor in layout.params:
        in_w = all(layout.groups in layout.constant_within[piece] for piece in regressor.between)
        keys.append((regressor.equation, regressor.within, () if in_w else regressor.between))
        moderators.append(regressor if in_w else Regressor("", regressor.equation, ()))
        constant = Regressor(f"Intercept->{layout.outcomes[regressor.equation].name}", *keys[-1])
        found.setdefault(keys[-1], constant if in_w else regressor)
    return list(found.values()), [list(found).index(key) for key in keys], moderators
