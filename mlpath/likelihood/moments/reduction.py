"""From moments to a few standardised pseudo-observations per group, as by a QR decomposition.

An orthogonal rotation of a group's rows leaves, for each equation, its mean, one row for each
random predictor's variation in the group, and a remainder that the random effects do not reach.
Where a group lacks that variation the row is zero, and the remainder is counted one row shorter.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlpath.arrays import Array
from mlpath.likelihood import batched
from mlpath.likelihood.moments.sums import CONSTANT, MomentColumns, MomentEquation, Moments
from mlpath.likelihood.restriction import Restriction
from mlpath.likelihood.scaling import (
    Scaling,
    block_diagonal,
    combine,
    require_independent,
    standardiser,
    triangular_root,
    whitener,
)
from mlpath.optimise.variances import VarianceParameters

# The share of a sum of squares that rounding in cross-products can leave behind.
_ROUNDING = 1e-13
# The share of a column's spread that must be its own. A random one needs it group by group.
_OWN_SHARE, _OWN_SHARE_IF_RANDOM = 1e-6, 5e-5


@dataclass(frozen=True)
class Reduced:
    """A two-level system as m pseudo-observations per group, with covariance R τ R' + Σ.

    Attributes
    ----------
    random : (m, q, J)
        R.
    fixed : (m, p + 1, J)
        The fixed design, then the outcomes.
    row_equation, row_slot : (m,)
        Two rows' errors covary as their equations' do if their slots are equal, else not.
    remainder : (p + K, p + K)
        Pooled cross-products of the rest, over each equation's fixed design and outcome.
    column_equation : (p + K,)
        The equation of each of those columns.
    fold : (p + K, p + 1)
        Their weights in the columns of `fixed`, which under constraints are fewer.
    random_equation : (q,)
    observations : (K,)
    counts : (K, J) or None
        Each group's observations, if the reduction is complete.
    """

    space: VarianceParameters
    random: Array
    fixed: Array
    row_equation: Array
    row_slot: Array
    remainder: Array
    column_equation: Array
    fold: Array
    random_equation: Array
    observations: Array
    counts: Array | None

    @property
    def groups(self) -> int:
        return self.fixed.shape[-1]

    @property
    def remainder_rows(self) -> Array:
        """(K,) observations that the pseudo-observations leave; padding can make it negative."""
        rows = np.bincount(self.row_equation, minlength=self.space.equations)
        return self.observations - self.groups * rows

    def restricted(self, restriction: Restriction) -> "Reduced":
        columns = restriction.columns
        return replace(self, fixed=columns.T @ self.fixed, fold=self.fold @ columns)

    def error_cov(self, psi: Array) -> Array:
        """Σ; leading axes of `psi` are kept."""
        rows = self.row_equation
        return psi[..., rows[:, None], rows] * (self.row_slot == self.row_slot[:, None])

    def remainder_squares(self, gamma: Array) -> Array:
        """(K,) residual sums of squares in the remainder."""
        weights = self.fold @ np.append(-gamma, 1.0)
        by_equation = weights * (self.column_equation == np.arange(self.space.equations)[:, None])
        return np.sum(by_equation @ self.remainder * by_equation, axis=1)


def reduce(
    moments: Moments,
    equations: Sequence[MomentEquation],
    space: VarianceParameters,
    complete: bool = False,
) -> tuple[Reduced, Scaling]:
    """Standardise a system and reduce it.

    With `complete`, which needs complete moments, the pseudo-observations span every column and
    the remainder is empty. The basis is the same either way.
    """
    count = len(equations)
    equations, shifts = zip(*map(_centre_moderators, equations), strict=True)
    fixed_start = np.cumsum([0] + [len(e.columns.index) - 1 for e in equations])
    random_start = np.cumsum([0] + [len(e.random.index) for e in equations])
    standardisers, whiteners = [], []
    for k, equation in enumerate(equations):
        root, floor = _root(moments, equation, equation.columns, _OWN_SHARE)
        estimated = (k, k) in space.errors
        raw = root @ (2 * np.eye(len(root)) - shifts[k])  # That undoes the shift.
        require_independent(raw, floor if estimated else np.append(floor[:-1], -1), k, None)
        standardisers.append(standardiser(root, equation.observations, True, estimated))
        root, floor = _root(moments, equation, equation.random, _OWN_SHARE_IF_RANDOM)
        whiteners.append(
            whitener(root, floor, equation.observations, space, random_start[k], (k, 0))
        )

    linked = _linked_equations(space)
    spans = [_span([equations[k] for k in members], complete) for members in linked]
    heights = np.zeros(count, dtype=int)
    for members, span in zip(linked, spans, strict=True):
        heights[members] = len(span) + (equations[members[0]].mean_weight is not None)
    row_start, width, groups = np.cumsum([0, *heights]), fixed_start[-1], len(moments.weight)
    fixed = np.zeros((row_start[-1], width + 1, groups))
    random = np.zeros((row_start[-1], random_start[-1], groups))
    places = [np.append(np.arange(*fixed_start[k : k + 2]), width) for k in range(count)]
    column_equation = np.repeat(np.arange(count), list(map(len, places)))
    remainder = np.zeros((width + count,) * 2)
    for members, span in zip(linked, spans, strict=True):
        varying = _varying_rows(moments, span)
        for k in members:
            rows, equation = slice(*row_start[k : k + 2]), equations[k]
            for row, values in enumerate(_rows(equation, equation.columns, varying), rows.start):
                fixed[row, places[k]] = standardisers[k].T @ values
            for row, values in enumerate(_rows(equation, equation.random, varying), rows.start):
                random[row, random_start[k] : random_start[k + 1]] = whiteners[k].T @ values
        columns = sum((equations[k].columns for k in members[1:]), equations[members[0]].columns)
        total = columns.within_cross(moments)
        rest = total - sum(row @ row.T for row in map(columns.pick, varying))
        root = _clean_root(rest, np.diag(total)) @ block_diagonal(
            [standardisers[k] for k in members]
        )
        own = np.flatnonzero((column_equation[:, None] == members).any(axis=1))
        remainder[own[:, None], own] = root.T @ root

    observations = np.array([equation.observations for equation in equations])
    reduced = Reduced(
        space=space,
        random=random,
        fixed=fixed,
        row_equation=np.repeat(np.arange(count), heights),
        row_slot=np.concatenate([np.arange(height) for height in heights]),
        remainder=remainder,
        column_equation=column_equation,
        fold=np.eye(width + 1)[np.concatenate(places)],
        random_equation=np.repeat(np.arange(count), np.diff(random_start)),
        observations=observations,
        counts=np.array([equation.counts for equation in equations]) if complete else None,
    )
    unshifted = [shift @ matrix for shift, matrix in zip(shifts, standardisers, strict=True)]
    return reduced, combine(unshifted, [whiteners], observations.tolist())


def _centre_moderators(equation: MomentEquation) -> tuple[MomentEquation, Array]:
    """Centre each moderator whose coefficient has a constant, before products lose its digits."""
    columns = equation.columns
    moderators, shift = list(columns.moderator), np.eye(len(columns.index))
    constant_at: dict[int, int] = {}
    for place, (index, values) in enumerate(zip(columns.index[:-1], moderators, strict=False)):
        if values is None:
            constant_at[index] = place
        elif index in constant_at:
            centre = values.mean()
            # A constant moderator must stay visibly constant, not turn into rounding noise.
            if np.ptp(values) > 1e-14 * abs(centre):
                moderators[place], shift[constant_at[index], place] = values - centre, -centre
    return replace(equation, columns=replace(columns, moderator=tuple(moderators))), shift


def _root(
    moments: Moments, equation: MomentEquation, columns: MomentColumns, share: float
) -> tuple[Array, Array]:
    """The triangular root of the columns' cross-products, and the size of its rounding errors.

    Group means enter as rows, never squared, so that a far origin costs no digits.
    """
    within = columns.within_cross(moments)
    squares = np.diag(within).copy()
    rows = _clean_root(within, squares).T
    if equation.mean_weight is not None:
        means = columns.mean_rows(equation.mean_weight)
        for place in np.flatnonzero(squares == 0):
            squares[place] = np.var(means[place] / equation.mean_weight) * moments.weight.size
        rows = np.hstack([rows, means])
    root = triangular_root(rows)
    return root, share * np.sqrt(squares) + 1e-13 * np.linalg.norm(root, axis=0)


def _clean_root(cross: Array, squares: Array) -> Array:
    """A square root of cross-products, less what is only rounding in sums of size `squares`."""
    scale = np.sqrt(np.maximum(squares, 0))
    divisor = np.where(scale > 0, scale, np.inf)
    values, vectors = np.linalg.eigh(cross / divisor / divisor[:, None])
    return (vectors * np.sqrt(np.where(values > _ROUNDING, values, 0))).T * scale


def _linked_equations(space: VarianceParameters) -> list[list[int]]:
    """The connected components of the equations, joined by their error covariances."""
    label = list(range(space.equations))
    for first, second in space.errors:
        label = [label[first] if own == label[second] else own for own in label]
    return [[k for k, own in enumerate(label) if own == key] for key in dict.fromkeys(label)]


def _span(equations: Sequence[MomentEquation], complete: bool) -> list[int]:
    """The level-1 columns whose variation the pseudo-observations must hold."""
    designs = [e.random for e in equations] + ([e.columns for e in equations] if complete else [])
    return sorted({int(index) for design in designs for index in design.index} - {CONSTANT})


def _varying_rows(moments: Moments, span: list[int]) -> Array:
    """(u, c, J) coordinates of every column's deviations in an orthonormal basis of the span's."""
    order = np.array(span + [c for c in range(len(moments.means)) if c not in span], dtype=int)
    leading = order[: len(span)]
    root = batched.eliminate(
        moments.cross[leading[:, None], order], 100 * _ROUNDING * moments.cross[leading, leading]
    )
    return root if (order == np.arange(len(order))).all() else root[:, np.argsort(order)]


def _rows(equation: MomentEquation, columns: MomentColumns, varying: Array) -> Iterator[Array]:
    if equation.mean_weight is not None:
        yield columns.mean_rows(equation.mean_weight)
    yield from map(columns.pick, varying)
