"""Which variables have latent group means, and how each mean follows from the earlier ones."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from mlpath.design.stored_columns import copy_of
from mlpath.effects.slopes import NotLinear, affine_slope
from mlpath.effects.structure import Structure
from mlpath.errors import FormulaError
from mlpath.formula.graph import Reading
from mlpath.specification.layout import Interaction, Regressor


@dataclass(frozen=True)
class Regression:
    """The regression of an equation's random intercept on the latent means of earlier ones.

    Attributes
    ----------
    moderators
        The group-level pieces that multiply this part of the intercept.
    first
        The number of its first slope, counting on from γ.
    """

    equation: int
    moderators: Interaction
    predictors: list[int]
    first: int


class MeanSystem:
    """The equations, by number, whose outcomes have latent means in the groups of one factor.

    Attributes
    ----------
    rows
        The factor's rows of τ.
    causes
        The equations of a level-1 cause's own columns.
    moved
        Those, and the equations that the cause moves.
    variables
        Initial values, covariates, the cause, the mediators and the outcome, in that order.
    predictors
        The equations on whose means some intercept is regressed.
    """

    def __init__(self, structure: Structure, factor: str) -> None:
        self.structure, self.factor, self.design = structure, factor, structure.design
        layout, graph = self.design.layout, self.design.graph
        self.names = [outcome.name for outcome in layout.outcomes]
        self.rows = list(range(len(layout.all_random))[layout.rows_of(factor)])
        self.random = [layout.all_random[row] for row in self.rows]
        block_of = {row: block for block in layout.blocks for row in block}
        blocks = {
            r.equation: block_of[row]
            for row, r in zip(self.rows, self.random, strict=True)
            if not r.pieces and r.equation in layout.individual
        }
        self.causes = set(filter(self._is_cause, blocks))
        self.moved = {k for k, name in enumerate(self.names) if name in structure.arrivals}
        self.moved |= self.causes
        involved = self.moved.union(*(graph.ancestors(k, over_time=True) for k in self.moved))
        level_1 = sorted((k for k in graph.order if k in blocks and k in involved), key=self._rank)
        self.initial = [
            k for k in graph.order if k not in layout.individual and not graph.outcomes[k].names
        ]
        self.variables = [*self.initial, *level_1]
        self.regressions: list[Regression] = []
        count = len(layout.params)
        for k in (k for k in level_1 if k in self.moved - self.causes):
            ancestors = graph.ancestors(k, over_time=True)
            earlier = [
                j
                for j in level_1[: level_1.index(k)]
                if blocks[j] == blocks[k] and (j in ancestors or j not in self.moved)
            ]
            parts = (r.between for r in self.random if r.equation == k and not r.within)
            for moderators in parts if earlier else ():
                self.regressions.append(Regression(k, moderators, earlier, count))
                count += len(earlier)
        self.predictors = {j for each in self.regressions for j in each.predictors}

    def level(self, r: Regressor) -> float:
        """The grand mean of a regressor's level-1 part, at which intercepts are taken."""
        if not r.within:
            return 1.0
        return 0.0 if r.centring else self.design.centres.overall[r.column]

    def source(self, r: Regressor) -> tuple[int, float] | None:
        """The earlier latent mean with which a column's mean rises in a line, and the slope."""
        found = {
            piece: each for piece in r.within if (each := self._piece_source(piece, r.equation))
        }
        if not found or r.centring == "group":
            return None
        piece, (j, slope) = next(iter(found.items()))
        for other, how in zip(r.within, r.inner or [None] * len(r.within), strict=True):
            if other != piece:
                slope *= 0.0 if how else self.design.centres.overall.get((other,), np.nan)
        on_own_scale = j in self.causes or self.design.layout.outcomes[j].family.identity_link
        if len(found) == 1 and not np.isnan(slope) and on_own_scale:
            return j, slope
        if any(j in self.causes for j, _ in found.values()):
            cause = self.structure.cause.name
            raise FormulaError(
                f"'{r.name}' is not linear in '{cause}', so the effect between groups is no "
                f"product of paths. Put group_mean({cause}) in the model, and observed means take "
                "the place of latent ones."
            )
        return None

    def _piece_source(self, piece: str, k: int) -> tuple[int, float] | None:
        """As `source` for one piece; the slope is missing if there is no line."""
        design, expression = self.design, self.design.expression_of(piece)
        earlier = self.variables[: self.variables.index(k)]
        earlier = [j for j in earlier if j in self.moved and j in self.predictors]
        if copy := copy_of(design, piece, (self.names[j] for j in earlier)):
            return self.names.index(copy.variable), copy.own + copy.mean
        sources = design.graph.sources(expression, over_time=True).intersection(earlier)
        if sources and len(expression.inputs) == 1 and piece not in self.names:
            with suppress(NotLinear):
                return min(sources), affine_slope(design, expression, piece, expression.inputs[0])
        return (min(sources), np.nan) if sources else None

    def _is_cause(self, k: int) -> bool:
        structure, cause = self.structure, self.structure.cause.name
        if self.names[k] in structure.nodes:
            return self.names[k] == cause
        return Reading(cause) in structure.readings(self.design.graph.outcomes[k])

    def _rank(self, k: int) -> tuple[bool, ...]:
        """Through lags a mediator may follow the outcome in a row, and yet it comes first here."""
        after = {self.names[j] for j in (k, *self.design.graph.ancestors(k))}
        return k in self.moved, k not in self.causes, self.structure.end in after
