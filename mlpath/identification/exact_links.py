"""Outcomes that determine each other, so that their errors' correlation would be ±1."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlpath.arrays import Array
from mlpath.design.centres import regressor_values
from mlpath.design.record import Design
from mlpath.errors import listing
from mlpath.likelihood.generalized import separated
from mlpath.specification.layout import Layout

# An outcome with less than this share of variance of its own is determined, up to rounding.
_UNEXPLAINED = 1e-9
# Predictors that explain this much of another outcome's error are taken to be made from it.
_MADE_FROM = 1 / 3


def without_exact_links(design: Design) -> Layout:
    """The layout less those pairs, of the ones that `error_cov` added, that have no estimate."""
    layout, typed = design.layout, design.specification.system.error_pairs
    added, notes = set(layout.error_pairs) - set(typed), []
    for k, j in sorted([*added, *(pair[::-1] for pair in added)]):
        if (pair := (max(k, j), min(k, j))) in added and _reads_in_disguise(design, k, j):
            added.remove(pair)
            notes.append(
                f"The errors of '{layout.outcomes[k].name}' do not covary with those of "
                f"'{layout.outcomes[j].name}', from which some of its predictors seem to be made."
            )
    for k in reversed(layout.individual):
        while partners := sorted(sum(pair) - k for pair in added if k in pair):
            culprits = _determining(design, k, partners) or _separating(design, k, partners)
            if not culprits:
                break
            added -= {(max(k, j), min(k, j)) for j in culprits}
            notes.append(
                f"The errors of '{layout.outcomes[k].name}' do not covary with those of "
                f"{listing(layout.outcomes[j].name for j in culprits)}, from which it follows "
                "exactly in some or all rows."
            )
    pairs = tuple(sorted({*typed, *added}))
    return replace(layout, error_pairs=pairs, notes=(*layout.notes, *notes))


def without_added_links(design: Design, *notes: str) -> Design:
    """The design in which only the errors that `~~` joins covary."""
    layout, typed = design.layout, design.specification.system.error_pairs
    if set(layout.error_pairs) == set(typed):
        return design
    return design.with_layout(replace(layout, error_pairs=typed, notes=(*layout.notes, *notes)))


def _reads_in_disguise(design: Design, k: int, j: int) -> bool:
    """Whether equation k's predictors hold outcome j under another name, as a stored log(m) does.

    That outcome is then an ancestor, and a covariance of the errors would compete with its path.
    """
    layout, statistics = design.layout, design.statistics
    own = [r.column for r in layout.coefficients if r.within and r.equation == j]
    further = [
        r.column
        for r in layout.coefficients
        if r.within and r.equation == k and r.column not in own
        if not any(design.expression_of(piece).lagged for piece in r.within)
    ]
    freedom = design.nobs - len(statistics.sizes) - len(own)
    if not further or freedom <= 2 * len(further):
        return False
    places = [statistics.places[column] for column in ((layout.outcomes[j].name,), *own, *further)]
    cross = _correlations(statistics.moments.pooled[np.ix_(places, places)])

    def unexplained(count: int) -> Array:
        others = slice(1, 1 + count)
        return 1 - cross[0, others] @ np.linalg.lstsq(cross[others, others], cross[others, 0])[0]

    before = unexplained(len(own)) / freedom
    after = unexplained(len(own) + len(further)) / (freedom - len(further))
    return bool(after < (1 - _MADE_FROM) * before)


def _correlations(cross: Array) -> Array:
    scale = np.sqrt(np.where(np.diag(cross) > 0, np.diag(cross), 1))
    return cross / scale / scale[:, None]


def _determining(design: Design, k: int, partners: Sequence[int]) -> list[int]:
    """The partners of which, with the predictors, an outcome is a linear function within groups.

    Shares that sum to one are such, and so is a total beside its parts.
    """
    layout, statistics = design.layout, design.statistics
    columns = [(layout.outcomes[j].name,) for j in (k, *partners)]
    own = [r.column for r in layout.coefficients if r.within and r.equation in (k, *partners)]
    places = [statistics.places[column] for column in dict.fromkeys([*columns, *own])]
    cross = _correlations(statistics.moments.pooled[np.ix_(places, places)])
    slopes = np.linalg.lstsq(cross[1:, 1:], cross[1:, 0], rcond=1e-12)[0]
    exact = slopes @ cross[1:, 0] > 1 - _UNEXPLAINED
    return [j for j, slope in zip(partners, slopes, strict=False) if exact and abs(slope) > 1e-6]


def _separating(design: Design, k: int, partners: Sequence[int]) -> list[int]:
    """The partners that predict a binary or count outcome perfectly, as exclusive states do."""
    if (family := design.layout.outcomes[k].family).normal_errors:
        return []
    layout, columns = design.layout, design.columns
    outcome, *others = (columns.product((layout.outcomes[j].name,)) for j in (k, *partners))
    own = [regressor_values(layout.params[p], columns, design.centres) for p in layout.params_of(k)]
    fixed = np.array([*others, *own])
    fixed -= fixed.mean(axis=1, keepdims=True)
    fixed /= np.where(np.ptp(fixed, axis=1) > 0, fixed.std(axis=1), np.inf)[:, None]
    direction = separated(outcome, np.vstack([fixed, np.ones(len(outcome))]), family)
    return [] if direction is None else [j for j, d in zip(partners, direction, strict=False) if d]
