"""A quasi-random sample of the population that a fit describes: groups, rows and deviates."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from mlpath.arrays import Array
from mlpath.design.model_design import Design
from mlpath.inference.draws import Seed, even_uniforms


@dataclass(frozen=True)
class Population:
    """G groups of R rows each, drawn from the analysed ones, with standard normal deviates.

    Attributes
    ----------
    rows : (G, R)
    effects : (Q, G, R)
        For the random coefficients. A group's rows share those of the factors that hold it.
    errors : (K, G, R)
    seed
        For the errors of earlier steps.
    """

    rows: Array
    effects: Array
    errors: Array
    seed: int

    @classmethod
    def draw(
        cls,
        design: Design,
        factor: str,
        count: int,
        size: int,
        seed: Seed,
        groups: Array | None = None,
    ) -> "Population":
        """`count` groups of a factor, each as likely as any other unless `groups` lists them."""
        layout, grouping = design.layout, design.rows.groupings[factor]
        holding = {factor, *design.levels[factor].parents}
        shared = np.repeat([name in holding for name in layout.random], layout.space.sizes)
        first, each = int(shared.sum()), 1 + len(layout.outcomes) + int((~shared).sum())
        uniforms = even_uniforms(count, 1 + first + size * each, seed)
        if groups is None:
            groups = (uniforms[:, 0] * len(grouping)).astype(np.intp)
        own = uniforms[:, 1 + first :].reshape(count, size, each).transpose(2, 0, 1)
        order, sizes = np.argsort(grouping.codes, kind="stable"), grouping.sizes[groups, None]
        starts = (np.cumsum(grouping.sizes) - grouping.sizes)[groups, None]
        effects = np.empty((len(shared), count, size))
        effects[shared] = special.ndtri(uniforms[:, 1 : 1 + first].T)[..., None]
        effects[~shared] = special.ndtri(own[1 + len(layout.outcomes) :])
        return cls(
            rows=order[starts + (own[0] * sizes).astype(np.intp)],
            effects=effects,
            errors=special.ndtri(own[1 : 1 + len(layout.outcomes)]),
            seed=int(np.random.default_rng(seed).integers(2**32)),
        )

    def part(self, groups: slice) -> "Population":
        start = groups.start or 0
        return Population(
            self.rows[groups], self.effects[:, groups], self.errors[:, groups], self.seed + start
        )

    def errors_at(self, steps_back: int) -> Array:
        if not steps_back:
            return self.errors
        return np.random.default_rng([self.seed, steps_back]).standard_normal(self.errors.shape)
