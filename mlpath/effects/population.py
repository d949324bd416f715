"""A quasi-random sample of the population that a fit describes: groups, rows and deviates."""

from dataclasses import dataclass, field

import numpy as np
from scipy import special

from mlpath.arrays import Array
from mlpath.design.record import Design
from mlpath.fitting.draws import even_uniforms


@dataclass(frozen=True)
class Population:
    """R rows in each of G groups, drawn from the analysed ones, with standard normal deviates.

    Attributes
    ----------
    groups : (G,)
    rows : (R, G)
    effects : (Q, R, G)
        For the random coefficients. A group's rows share those of the factors that hold it.
    errors
        (K, R, G) for the last step, and for as many before it as have been asked for.
    """

    groups: Array
    rows: Array
    effects: Array
    errors: list[Array]
    generator: np.random.Generator = field(repr=False)

    @classmethod
    def draw(
        cls, design: Design, factor: str, count: int, size: int, seed: int, groups: Array | None
    ) -> "Population":
        """`count` groups of a factor, each as likely as any other unless `groups` lists them."""
        layout, grouping = design.layout, design.rows.groupings[factor]
        shared = design.shared_within(factor)
        by_group, errors = 1 + int(shared.sum()), 1 + len(layout.outcomes)
        by_row = errors + int((~shared).sum())
        uniforms = even_uniforms(count, by_group + size * by_row, seed).T
        if groups is None:
            groups = (uniforms[0] * len(grouping)).astype(np.intp)
        own = uniforms[by_group:].reshape(by_row, size, count)
        effects = np.empty((len(shared), size, count))
        effects[shared] = special.ndtri(uniforms[1:by_group, None])
        effects[~shared] = special.ndtri(own[errors:])
        starts, sizes = (np.cumsum(grouping.sizes) - grouping.sizes)[groups], grouping.sizes[groups]
        rows = np.argsort(grouping.codes, kind="stable")[starts + (own[0] * sizes).astype(np.intp)]
        generator = np.random.default_rng(seed)
        return cls(groups, rows, effects, [special.ndtri(own[1:errors])], generator)

    def part(self, groups: slice) -> "Population":
        return Population(
            self.groups[groups],
            self.rows[:, groups],
            self.effects[..., groups],
            [self.errors[0][..., groups]],
            self.generator.spawn(1)[0],
        )

    def errors_at(self, steps_back: int) -> Array:
        while len(self.errors) <= steps_back:
            self.errors.append(self.generator.standard_normal(self.errors[0].shape))
        return self.errors[steps_back]
