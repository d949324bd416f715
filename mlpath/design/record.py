"""A compiled model: its structure, what it knows of the groups, and its rows while it has them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mlpath.arrays import Array
from mlpath.data.sample import MissingCounts, Sample, Sources
from mlpath.design.centres import Centres
from mlpath.design.collinearity import naming_dependence
from mlpath.design.problem import Problem, standardised
from mlpath.design.statistics import (
    SufficientStatistics,
    leading_columns,
    moment_columns,
    read_rows,
)
from mlpath.errors import DataError, FormulaError
from mlpath.formula.expressions import Expression
from mlpath.formula.graph import Graph
from mlpath.specification import needs
from mlpath.specification.arguments import Specification
from mlpath.specification.layout import CentredInteraction, Interaction, Layout, Regressor
from mlpath.specification.needs import Need
from mlpath.terms.columns import Columns, EncodedColumn
from mlpath.terms.context import Context
from mlpath.terms.evaluator import Evaluator, TransformState


@dataclass(frozen=True)
class Level:
    """A grouping factor's groups, and the group-level columns in each.

    Attributes
    ----------
    sizes
        Their numbers of rows.
    moderators
        Each group-level column's value in each level, or its mean there if it varies.
    parents
        For each factor that this one nests in, the level that holds each of its own.
    """

    labels: pd.Index
    sizes: Array
    moderators: Mapping[Interaction, Array] = field(default_factory=dict)
    parents: Mapping[str, Array] = field(default_factory=dict)

    def between(self, regressors: Sequence[Regressor]) -> Array:
        """The regressors' (n, J) group-level columns."""
        columns = np.ones((len(regressors), len(self.sizes)))
        for row, regressor in zip(columns, regressors, strict=True):
            if regressor.between:
                row[:] = self.moderators[regressor.between]
        return columns


@dataclass(frozen=True)
class GroupVariables:
    """The group-level variables, one row per cell.

    A cell is one of the model's `groups`, split further only if a variable belongs to a factor
    that cuts across them.

    Attributes
    ----------
    variables
        Columns and group statistics.
    values
        The pieces made from them.
    group
        Each cell's group.
    """

    variables: Mapping[str, pd.Series]
    values: Mapping[str, Array]
    group: Array


@dataclass(frozen=True)
class Design:
    """Everything that a fit reads.

    Three fields say what it has of the data, and each can give the next: `sample`,
    `stored_columns` and `stored_statistics`. A Dask frame leaves only the last. With none of them
    a result can be read and can predict, but cannot be fitted again.

    Attributes
    ----------
    events
        The two labels of each binary outcome, the event last.
    time_step
        The length of one lag, and its unit.
    sample, sources
        The analysed rows' variables, and the user's tables that they came from.
    stored_columns, stored_statistics
        The columns on those rows and their moments, if an earlier stage has found them. Read them
        through `columns` and `statistics`, which otherwise compute them.
    distributed
        Whether the rows came from a Dask DataFrame.
    added
        The group means that a revision of the model has put in it.
    """

    specification: Specification
    layout: Layout
    context: Context
    transforms: TransformState
    levels: Mapping[str, Level]
    centres: Centres
    group_variables: GroupVariables
    losses: MissingCounts
    events: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    time_step: tuple[float, str] | None = None
    sample: Sample | None = None
    sources: Sources | None = None
    stored_columns: Columns | None = None
    stored_statistics: SufficientStatistics | None = None
    distributed: bool = False
    added: tuple[Expression, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model's columns once: not the user's tables, nor what rows give."""
        state = vars(self) | {"sources": None}
        # The caller's own functions may not come along to evaluate the columns again.
        if self.sample is not None and not self.context.objects:
            state["stored_columns"] = None
            state.pop("columns", None)
        if self.sample is not None:
            state.pop("standardised", None)
        return state

    @property
    def groups(self) -> Level:
        return self.levels[self.layout.groups]

    @property
    def clusters(self) -> str | None:
        """The factor in which all others nest, whose groups are independent, if there is one."""
        outermost = [name for name, level in self.levels.items() if not level.parents]
        return outermost[0] if len(outermost) == 1 else None

    def coarsest(self, factors: Iterable[str]) -> str:
        """The first of these factors that has the fewest groups."""
        return min(factors, key=lambda name: len(self.levels[name].sizes))

    def shared_within(self, factor: str) -> Array:
        """Which random effects are the same for all rows in one of a factor's groups."""
        holding = {factor, *self.levels[factor].parents}
        return np.repeat([name in holding for name in self.layout.random], self.layout.space.sizes)

    @cached_property
    def nobs(self) -> int:
        return int(self.groups.sizes.sum())

    @cached_property
    def expressions(self) -> dict[str, Expression]:
        """Each factor of a term by its text, those that the compiler added included."""
        typed = self.specification.system.expressions
        return {e.text: e for e in (*self.added, *self.transforms.expressions.values(), *typed)}

    def expression_of(self, piece: str) -> Expression:
        return self.expressions[self.layout.sources[piece][0]]

    def is_constant_within(self, column: CentredInteraction, factor: str) -> bool:
        """Whether a level-1 column varies only between a factor's groups.

        A day's variable does, although centring it within people counts it as level-1.
        """
        if not self.has_rows or self.layout.groups not in self.levels[factor].parents:
            return False
        (grouping,) = (each for each in self.columns.factors if each.name == factor)
        return grouping.level_values(self.centres.product(column, self.columns)) is not None

    @cached_property
    def graph(self) -> Graph:
        """The graph of the compiled equations, with every term that was added to the typed ones."""
        layout = self.layout
        return Graph(
            [self.expression_of(outcome.name) for outcome in layout.outcomes],
            [
                list(dict.fromkeys(map(self.expression_of, layout.pieces_of(k))))
                for k in range(len(layout.outcomes))
            ],
            {name: stored.variable for name, stored in layout.stored.items()},
        )

    @property
    def has_rows(self) -> bool:
        return self.sample is not None or self.stored_columns is not None

    @property
    def has_moments(self) -> bool:
        """Whether it can still be fitted: from its rows, or from the groups' moments."""
        return self.has_rows or self.stored_statistics is not None

    @property
    def without_rows(self) -> str:
        """Why there are no rows, as the start of a sentence."""
        if self.distributed:
            return "The rows of a Dask DataFrame are never gathered"
        return "This result's data were removed"

    @property
    def rows(self) -> Sample:
        if self.sample is None:
            raise needs.READING_ROWS.refusal(Need.ROWS, f"{self.without_rows}, and this call")
        return self.sample

    @cached_property
    def columns(self) -> Columns:
        """The pieces on the analysed rows, which a loaded result evaluates again."""
        if self.stored_columns is not None:
            return self.stored_columns
        sample = self.rows
        factors = [sample.groupings[name] for name in self.levels]
        evaluator = Evaluator(sample, self.context, factors, self.transforms)
        weights = row_precisions(sample, self.specification.known_variance)
        return Columns(len(sample), self._pieces(evaluator, self.layout.sources), factors, weights)

    @cached_property
    def statistics(self) -> SufficientStatistics:
        if not self.has_moments:
            raise needs.REFITTING.refusal(Need.MOMENTS, f"{self.without_rows}, and this call")
        return self.stored_statistics or read_rows(self.layout, self.columns, self.centres.overall)

    @cached_property
    def complete_statistics(self) -> SufficientStatistics:
        """The statistics with every column's products kept by group."""
        if self.statistics.moments.complete:
            return self.statistics
        return read_rows(self.layout, self.columns, self.centres.overall, complete=True)

    @cached_property
    def standardised(self) -> Problem:
        """The arrays that a likelihood takes; `DependentColumn` if a design lacks full rank."""
        columns = None if self.layout.moments_suffice else self.columns
        return standardised(self.layout, self.statistics, columns)

    @property
    def problem(self) -> Problem:
        """The same, but a lack of rank is refused in the user's terms."""
        with naming_dependence(self.layout):
            return self.standardised

    def evaluate(
        self, sample: Sample, pieces: Collection[str], fresh_statistics: bool = False
    ) -> Columns:
        """Some pieces on another sample, encoded as they were for the fit."""
        for text in {self.layout.sources[name][0] for name in pieces} & set(
            self.transforms.not_rowwise
        ):
            raise FormulaError(
                f"'{text}' depends on other rows, so other data would change its meaning. Use "
                "center(), scale() or group_mean(), which remember the fit, or a column."
            )
        transforms = (
            replace(self.transforms, group_statistics={}) if fresh_statistics else self.transforms
        )
        values = self._pieces(Evaluator(sample, self.context, transforms=transforms), pieces)
        factors = [sample.groupings[name] for name in self.levels if name in sample.groupings]
        return Columns(len(sample), values, factors)

    def _pieces(self, evaluator: Evaluator, names: Iterable[str]) -> dict[str, EncodedColumn]:
        sources = {name: self.layout.sources[name] for name in names}
        return {
            name: evaluator.encode(self.expressions[text]).columns(reduced)[name]
            for name, (text, reduced) in sources.items()
        }

    def with_columns(self, columns: Columns) -> "Design":
        """The same model on other rows, to be refitted; it holds no tables."""
        levels = {factor.name: Level(factor.labels, factor.sizes) for factor in columns.factors}
        return replace(self.without_sample(), levels=levels, stored_columns=columns)

    def with_layout(self, layout: Layout) -> "Design":
        """Another model on the same rows and pieces. The rows are read again only if need be."""
        statistics, centres = self.statistics, self.centres
        by_group = {
            p for p, place in statistics.places.items() if place < len(statistics.moments.cross)
        }
        if not (
            set(moment_columns(layout)[0]) <= set(statistics.places)
            and set(leading_columns(layout)) <= by_group
        ):
            statistics = read_rows(layout, self.columns)
            centres = statistics.centres
        columns = self.columns if self.has_rows else None
        return replace(
            self,
            layout=layout,
            centres=centres,
            stored_columns=columns,
            stored_statistics=statistics,
        )

    def without_sample(self) -> "Design":
        """The design with neither rows nor moments."""
        return replace(self, sample=None, sources=None, stored_columns=None, stored_statistics=None)

    def without_data(self, complete: bool = False) -> "Design":
        """The design without its rows. Moments stay, unless a group is too small to hide a row.

        `complete` keeps every column's products by group, which a sandwich needs.
        """
        if not self.has_rows:
            return self
        if self.layout.moments_suffice and self.groups.sizes.min() > 2:
            statistics = self.complete_statistics if complete else self.statistics
            return replace(self.without_sample(), stored_statistics=statistics)
        outcomes = [self.layout.outcomes[k] for k in self.layout.individual]
        needed = set(self.layout.group_centred)
        needed |= {(outcome.name,) for outcome in outcomes if outcome.deviation}
        means = {column: self.centres.by_group[column] for column in needed}
        hidden = {outcome.name for outcome in outcomes}
        variables = {
            name: each
            for name, each in self.group_variables.variables.items()
            if name not in hidden
        }
        # An added mean would give away a group of one. Effects hold it, and need no values.
        added = {expression.text for expression in self.added}
        values = {
            name: each * (name not in added) for name, each in self.group_variables.values.items()
        }
        variables = {name: each * 0 if name in added else each for name, each in variables.items()}
        hidden_means = {
            n: each * (n not in added) for n, each in self.transforms.group_statistics.items()
        }
        return replace(
            self.without_sample(),
            centres=replace(self.centres, by_group=means),
            group_variables=replace(self.group_variables, variables=variables, values=values),
            transforms=replace(self.transforms, group_statistics=hidden_means),
        )


def row_precisions(sample: Sample, known_variance: str | None) -> Array | None:
    if known_variance is None:
        return None
    variances = sample.values(sample.variables[known_variance])
    if variances.dtype != np.float64 or (variances <= 0).any():
        raise DataError(
            f"known_variance '{known_variance}' must hold positive numbers. Correct the others, or "
            "set them to missing."
        )
    return 1 / variances.to_numpy()
