"""The compiled model's structure: which columns exist, what they are called and what is random."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mlpath.arrays import Array
from mlpath.families import GAUSSIAN, Family
from mlpath.formula.names import coefficient_name
from mlpath.optimise.variances import VarianceParameters
from mlpath.specification.constraints import Constraint
from mlpath.specification.parameters import (
    ParameterTable,
    coefficient_rows,
    error_rows,
    random_rows,
)

# The names of the pieces whose product is a column; the empty product is the constant.
Interaction = tuple[str, ...]
# A product in which a pair stands for a piece less its "group" or "grand" mean.
CentredInteraction = tuple[str | tuple[str, str], ...]
# The values of the dummies that mark a cell, and the sign of its infinite linear predictor.
CertainCell = tuple[Mapping[str, float], float]


@dataclass(frozen=True)
class Regressor:
    """A level-1 column of one equation, centred, times a group-level column.

    Attributes
    ----------
    centring
        The mean that is taken from the level-1 column: "group", "grand" or None.
    inner
        In a product, the mean that each piece of `within` loses before they are multiplied.
    """

    name: str
    equation: int
    within: Interaction
    between: Interaction = ()
    centring: str | None = None
    inner: tuple[str | None, ...] = ()

    @property
    def column(self) -> CentredInteraction:
        """The level-1 column before `centring`, by which its moments and centres are found."""
        if not self.inner:
            return self.within
        pairs = zip(self.within, self.inner, strict=True)
        return tuple((piece, how) if how else piece for piece, how in pairs)

    @property
    def group_centred(self) -> list[CentredInteraction]:
        """The columns whose group means it needs, in the order in which they can be found."""
        pairs = zip(self.within, self.inner, strict=False)
        pieces: list[CentredInteraction] = [(piece,) for piece, how in pairs if how == "group"]
        return [*pieces, self.column] if self.centring == "group" else pieces

    @property
    def pieces(self) -> Interaction:
        return (*self.within, *self.between)

    @property
    def key(self) -> tuple[int, Interaction, Interaction]:
        return self.equation, self.within, self.between


class Kind(Enum):
    """What an equation's observations are."""

    RAW_SCORES = auto()
    # Deviations from the group's mean, of which n rows give n − 1.
    DEVIATION_SCORES = auto()
    # Rows whose error variances are given, as in a meta-analysis.
    KNOWN_VARIANCE = auto()
    # One for each group.
    GROUP_LEVEL = auto()


@dataclass(frozen=True)
class Outcome:
    """A compiled equation's outcome, family and kind, and the terms that the data ruled out.

    Attributes
    ----------
    aliased
        For each dummy that was left out, the weights of raw columns that sum to zero in every
        analysed row.
    certain
        The cells with no events or only events, whose rows the equation leaves out.
    infinite
        The number of coefficients that those cells took away.
    """

    name: str
    family: Family = GAUSSIAN
    kind: Kind = Kind.RAW_SCORES
    aliased: Mapping[str, Mapping[Interaction, float]] = field(default_factory=dict, hash=False)
    certain: tuple[CertainCell, ...] = field(default=(), hash=False)
    infinite: int = 0

    @property
    def group_level(self) -> bool:
        return self.kind is Kind.GROUP_LEVEL

    @property
    def deviation(self) -> bool:
        return self.kind is Kind.DEVIATION_SCORES

    @property
    def known_variance(self) -> bool:
        return self.kind is Kind.KNOWN_VARIANCE

    @property
    def estimates_error_variance(self) -> bool:
        return self.family.normal_errors and not self.known_variance

    def observations(self, sizes: Array) -> Array:
        """The number of independent observations that it has in groups of these sizes."""
        return np.ones_like(sizes) if self.group_level else sizes - self.deviation

    def centring(self, asked: str | None) -> str | None:
        """How a level-1 predictor is centred: deviation scores leave no choice."""
        return "group" if self.deviation else asked

    def coefficient_name(self, within: Interaction, between: Interaction = ()) -> str:
        """A coefficient's label. Among groups, a group-level column is itself the path."""
        if self.group_level:
            return coefficient_name(between, self.name)
        return coefficient_name(within, self.name, between)

    def can_covary_with(self, other: "Outcome") -> bool:
        """Errors pair off row by row, which n − 1 contrasts and n raw scores do not."""
        return self.deviation == other.deviation

    def on_raw_scores(self) -> "Outcome":
        return replace(self, kind=Kind.RAW_SCORES) if self.deviation else self


class Stored(NamedTuple):
    """A column that moves by `own` with a variable's value, and by `mean` with its group's."""

    variable: str
    own: float
    mean: float


@dataclass(frozen=True)
class Layout:
    """The compiled model: its equations, their regressors and the patterns of τ and Ψ.

    Attributes
    ----------
    params
        One regressor for each γ: by equation, then coefficient, then group-level column.
    random
        Each grouping factor's random coefficients, the model's `groups` first. A group-level
        equation's intercept may be among them, in a block of its own.
    blocks
        Which random coefficients covary, numbered through all factors.
    error_pairs
        The equations whose errors covary.
    sources
        For each piece, its expression's text and whether that is encoded at reduced rank.
    constant_within
        For each piece, the grouping factors within which it is constant.
    notes
        What the compiler decided that the reader must know.
    dummies
        The pieces that encode a categorical factor.
    constraints
        Linear equalities among `params`. They go by label, and so follow a revised layout.
    stored
        The columns that hold a copy or a group mean of an outcome.
    """

    outcomes: tuple[Outcome, ...]
    params: tuple[Regressor, ...]
    random: Mapping[str, tuple[Regressor, ...]]
    blocks: tuple[tuple[int, ...], ...]
    error_pairs: tuple[tuple[int, int], ...]
    sources: Mapping[str, tuple[str, bool]]
    constant_within: Mapping[str, tuple[str, ...]]
    notes: tuple[str, ...] = ()
    dummies: tuple[str, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    stored: Mapping[str, Stored] = field(default_factory=dict)

    @property
    def groups(self) -> str:
        return next(iter(self.random))

    @cached_property
    def all_random(self) -> tuple[Regressor, ...]:
        """The rows of τ."""
        return tuple(regressor for factor in self.random.values() for regressor in factor)

    @property
    def gaussian(self) -> bool:
        return all(outcome.family.normal_errors for outcome in self.outcomes)

    @property
    def moments_suffice(self) -> bool:
        """Whether each group's count, means and cross-products are sufficient statistics."""
        return self.gaussian and len(self.random) == 1

    @property
    def fits_by_group(self) -> bool:
        """Whether a group can have its own least squares fit of the random coefficients."""
        return self.moments_suffice and not any(r.between and not r.within for r in self.all_random)

    @property
    def individual(self) -> list[int]:
        """The equations among individuals."""
        return [k for k, outcome in enumerate(self.outcomes) if not outcome.group_level]

    @property
    def among_groups(self) -> list[int]:
        """The group-level equations, which come last."""
        return [k for k, outcome in enumerate(self.outcomes) if outcome.group_level]

    @property
    def known_variances(self) -> bool:
        """Whether the rows' error variances are given, as in a meta-analysis."""
        return any(outcome.known_variance for outcome in self.outcomes)

    @cached_property
    def coefficients(self) -> tuple[Regressor, ...]:
        """The rows of B: each individual-level equation's level-1 columns."""
        found = {
            (r.equation, r.within): Regressor(
                coefficient_name(r.within, self.outcomes[r.equation].name),
                r.equation,
                r.within,
                (),
                r.centring,
                r.inner,
            )
            for r in (*self.params, *self.all_random)
            if not self.outcomes[r.equation].group_level
        }
        return tuple(sorted(found.values(), key=lambda regressor: regressor.equation))

    @property
    def group_centred(self) -> list[CentredInteraction]:
        """The columns whose group means a prediction needs."""
        return list(dict.fromkeys(c for r in self.coefficients for c in r.group_centred))

    def rows_of(self, factor: str) -> slice:
        """A factor's rows of τ."""
        return self.space.factors[list(self.random).index(factor)]

    def regressors_of(self, equation: int) -> list[Regressor]:
        return [r for r in (*self.params, *self.all_random) if r.equation == equation]

    def pieces_of(self, equation: int) -> set[str]:
        """The pieces that an equation's prediction reads."""
        outcome = self.outcomes[equation]
        products = [product for weights in outcome.aliased.values() for product in weights]
        products += [regressor.pieces for regressor in self.regressors_of(equation)]
        return set().union(*products, *(values for values, _ in outcome.certain))

    def variables_of(self, equation: int) -> set[str]:
        """An equation's outcome, and its regressors' pieces."""
        pieces = (regressor.pieces for regressor in self.regressors_of(equation))
        return {self.outcomes[equation].name}.union(*pieces)

    def constant_in(self, equation: int) -> set[str]:
        """The factors within which all of an equation's variables are constant."""
        return set(self.random).intersection(
            *map(self.constant_within.__getitem__, self.variables_of(equation))
        )

    def params_of(self, equation: int, within: Interaction | None = None) -> list[int]:
        """The places in γ of an equation's parameters, or of one of its coefficients'."""
        return [
            place
            for place, regressor in enumerate(self.params)
            if regressor.equation == equation and within in (None, regressor.within)
        ]

    def params_at(self, factor: str, equation: int, within: Interaction) -> list[Regressor]:
        """A coefficient's parameters whose group-level columns are constant within a factor."""
        params = (self.params[place] for place in self.params_of(equation, within))
        return [
            p for p in params if all(factor in self.constant_within[piece] for piece in p.between)
        ]

    def count_free(self, params: Sequence[Regressor]) -> int:
        """The number of some parameters, less those that the constraints determine."""
        return self.parameters.count_free([self.params.index(each) for each in params])

    @cached_property
    def space(self) -> VarianceParameters:
        variances = [(k, k) for k, o in enumerate(self.outcomes) if o.estimates_error_variance]
        sizes = tuple(map(len, self.random.values()))
        return VarianceParameters(
            sizes, self.blocks, len(self.outcomes), (*variances, *self.error_pairs)
        )

    @cached_property
    def parameters(self) -> ParameterTable:
        random = {factor: [r.name for r in members] for factor, members in self.random.items()}
        estimated = [(k, k) in self.space.errors for k in range(len(self.outcomes))]
        rows = (
            *coefficient_rows([regressor.name for regressor in self.params], self.constraints),
            *random_rows(random, self.blocks),
            *error_rows([outcome.name for outcome in self.outcomes], estimated, self.error_pairs),
        )
        return ParameterTable(rows, sum(outcome.infinite for outcome in self.outcomes))


def number_blocks(keys: Sequence[object]) -> tuple[tuple[int, ...], ...]:
    """The places of equal keys."""
    return tuple(
        tuple(place for place, key in enumerate(keys) if key == wanted)
        for wanted in dict.fromkeys(keys)
    )
