"""What one pass over the rows leaves: each group's count, means and centred cross-products."""

from dataclasses import dataclass

import numpy as np

from mlpath.arrays import Array

CONSTANT = -1


@dataclass(frozen=True)
class Moments:
    """Moments of c level-1 columns in J groups.

    Only the r leading columns, those that are random or moderated, need their products kept
    by group. For the others the sum over groups is enough.

    Attributes
    ----------
    weight : (J,)
        The number of rows, or the sum of their weights.
    means : (c, J)
    cross : (r, c, J)
        Products of deviations from the group's means.
    pooled : (c, c)
        The same for all columns, summed over groups.
    """

    weight: Array
    means: Array
    cross: Array
    pooled: Array

    @property
    def complete(self) -> bool:
        return len(self.cross) == len(self.means)


@dataclass(frozen=True)
class MomentColumns:
    """n design columns, each a level-1 column times a group-level one.

    Attributes
    ----------
    index : (n,)
        The level-1 column's place in the moments, or `CONSTANT`.
    mean
        For each, its (J,) group means after any centring.
    moderator
        For each, the (J,) group-level column, or None.
    """

    index: Array
    mean: tuple[Array, ...]
    moderator: tuple[Array | None, ...]

    def __add__(self, other: "MomentColumns") -> "MomentColumns":
        return MomentColumns(
            np.concatenate([self.index, other.index]),
            self.mean + other.mean,
            self.moderator + other.moderator,
        )

    def moderate(self, values: Array) -> Array:
        """Multiply (..., n, J) values of the level-1 columns by the moderators, in place."""
        for place, moderator in enumerate(self.moderator):
            if moderator is not None:
                values[..., place, :] *= moderator
        return values

    def pick(self, values: Array) -> Array:
        """These columns' deviations, from (..., c, J) values linear in the level-1 ones'."""
        picked = np.zeros((*values.shape[:-2], len(self.index), values.shape[-1]))
        for place, index in enumerate(self.index):
            if index != CONSTANT:
                picked[..., place, :] = values[..., index, :]
        return self.moderate(picked)

    def mean_rows(self, weight: Array) -> Array:
        """(n, J) group means, times `weight`."""
        rows = np.array(self.mean).reshape(len(self.index), len(weight))
        rows *= weight
        return self.moderate(rows)

    def within_cross(self, moments: Moments) -> Array:
        """(n, n) products of deviations from group means, summed over groups."""
        varying = np.flatnonzero(self.index != CONSTANT)
        cross = np.zeros((len(self.index),) * 2)
        cross[varying[:, None], varying] = moments.pooled[self.index[varying]][
            :, self.index[varying]
        ]
        for place in varying:
            if (moderator := self.moderator[place]) is not None:
                cross[place] = cross[:, place] = (
                    self.pick(moments.cross[self.index[place]]) @ moderator
                )
        return cross


@dataclass(frozen=True)
class MomentEquation:
    """One Gaussian equation of a two-level model.

    Attributes
    ----------
    columns
        The fixed design, then the outcome.
    random
        The random design.
    mean_weight : (J,) or None
        What makes a group's mean an observation of unit weight: √n, or 1 in an equation among
        group-level variables. None for deviation scores, where the mean is no observation.
    counts : (J,)
        Each group's observations: its rows, its contrasts, or itself.
    """

    columns: MomentColumns
    random: MomentColumns
    mean_weight: Array | None
    counts: Array

    @property
    def observations(self) -> int:
        return int(self.counts.sum())
