"""A standardised system row by row, for the estimators that moments cannot serve."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from mlpath.arrays import Array
from mlpath.families import Family
from mlpath.likelihood.batched import blocks
from mlpath.likelihood.restriction import Restriction
from mlpath.likelihood.scaling import (
    Scaling,
    combine,
    require_independent,
    standardiser,
    triangular_root,
    whitener,
)
from mlpath.optimise.variances import VarianceParameters


@dataclass(frozen=True)
class RowEquation:
    """One equation on N individuals.

    Attributes
    ----------
    outcome : (N,)
        If Gaussian, the least squares residual scaled to a variance of order one.
    fixed : (p, N)
        Orthogonal columns of unit mean square.
    random
        For each factor, (q, N) columns of unit mean square; q may be zero.
    """

    family: Family
    outcome: Array
    fixed: Array
    random: tuple[Array, ...]


@dataclass(frozen=True)
class RowSystem:
    """K equations on the same individuals, in any order of rows.

    γ runs equation by equation, and τ factor by factor and then equation by equation.

    Attributes
    ----------
    codes
        For each factor, every row's level as (N,) integers.
    counts
        For each factor, its number of levels; each of them occurs.
    space
        The variance parameters, with no unconstrained ones.
    restriction
        Any constraints on γ.
    """

    equations: tuple[RowEquation, ...]
    codes: tuple[Array, ...]
    counts: tuple[int, ...]
    space: VarianceParameters
    restriction: Restriction | None = None

    def restricted(self, restriction: Restriction | None) -> "RowSystem":
        return replace(self, restriction=restriction)

    def coefficients(self, free: Array) -> Array:
        """The γ of every column, from a likelihood's."""
        return free if self.restriction is None else self.restriction(free)


@dataclass(frozen=True)
class RawEquation:
    """An equation on the data's scale: (p + 1, N) `columns` end in the outcome."""

    family: Family
    columns: Array
    random: tuple[Array, ...]


def standardise(
    equations: Iterable[RawEquation],
    codes: tuple[Array, ...],
    counts: tuple[int, ...],
    space: VarianceParameters,
) -> tuple[RowSystem, Scaling]:
    """Standardise a system row by row, in the basis that `reduce` gives a two-level one."""
    rows, firsts = len(codes[0]), [factor.start for factor in space.factors]
    done, standardisers = [], []
    whiteners: list[list[Array]] = [[] for _ in codes]
    for k, equation in enumerate(equations):
        root, floor = _root(equation.columns)
        estimated = (k, k) in space.errors
        require_independent(root, floor if estimated else np.append(floor[:-1], -1), k, None)
        standardisers.append(standardiser(root, rows, equation.family.normal_errors, estimated))
        columns, random = standardisers[-1].T @ equation.columns, []
        for f, design in enumerate(equation.random):
            whiteners[f].append(whitener(*_root(design), rows, space, firsts[f], (k, f)))
            random.append(whiteners[f][-1].T @ design)
            firsts[f] += len(design)
        done.append(RowEquation(equation.family, columns[-1], columns[:-1], tuple(random)))
    scaling = combine(standardisers, whiteners, [rows] * len(done))
    return RowSystem(tuple(done), codes, counts, space), scaling


def _root(columns: Array) -> tuple[Array, Array]:
    """The triangular root, from runs of rows that stay in cache, and its rounding errors."""
    parts = [triangular_root(columns[:, run].copy()).T for run in blocks(*columns.shape[::-1])]
    root = triangular_root(np.hstack(parts)) if len(parts) > 1 else parts[0].T
    return root, 1e-11 * np.linalg.norm(root, axis=0)
