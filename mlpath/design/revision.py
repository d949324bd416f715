"""A model derived from a compiled one, with terms that its user could have typed."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from mlpath.arrays import Array
from mlpath.data.sample import Variable
from mlpath.design.record import Design
from mlpath.formula.expressions import Expression, GroupStatistic, Name
from mlpath.formula.names import coefficient_name
from mlpath.likelihood.scaling import new_columns
from mlpath.specification.layout import (
    CentredInteraction,
    Interaction,
    Kind,
    Outcome,
    Regressor,
    number_blocks,
)
from mlpath.terms.columns import EncodedColumn

# The share of a column's variation that may be left by others and still count as rounding.
_ROUNDING = 1e-2


class Revision:
    """Some of a design's equations, open to additions. They keep their numbers until `finish`.

    The equations that constraints tie to those stay too, and the constraints follow by label.

    Attributes
    ----------
    random
        For each factor, each random coefficient's block.
    means
        Each added group mean's factor and values.
    """

    def __init__(self, design: Design, kept: Collection[int]) -> None:
        self.design, layout, kept = design, design.layout, _with_tied(design, kept)
        self.constraints = layout.constraints
        self.outcomes = {k: layout.outcomes[k] for k in sorted(kept)}
        self.params = [r for r in layout.params if r.equation in kept]
        block_of = {row: block for block, rows in enumerate(layout.blocks) for row in rows}
        self.random: dict[str, dict[Regressor, object]] = {
            factor: {
                r: block_of[row]
                for row, r in enumerate(members, layout.rows_of(factor).start)
                if r.equation in kept
            }
            for factor, members in layout.random.items()
        }
        self.error_pairs = [pair for pair in layout.error_pairs if set(pair) <= set(kept)]
        self.means: dict[str, tuple[Expression, str, Array]] = {}
        self._original = self._state()

    @property
    def changed(self) -> bool:
        return self._state() != self._original

    @property
    def individual(self) -> list[int]:
        return [k for k, outcome in self.outcomes.items() if not outcome.group_level]

    def add_equation(self, piece: str, group_level: bool = False) -> int:
        """A Gaussian equation with only a constant, for one of the model's columns."""
        k = max(len(self.design.layout.outcomes), *(k + 1 for k in self.outcomes))
        self.outcomes[k] = Outcome(piece, kind=Kind.GROUP_LEVEL if group_level else Kind.RAW_SCORES)
        self.params.append(self._intercept(k, ()))
        return k

    def add_random(self, factor: str, k: int, between: Interaction = ()) -> None:
        if not any(r.key == (k, (), between) for r in self.random[factor]):
            self.random[factor][self._intercept(k, between)] = (k, between)

    def block(self, factor: str, k: int) -> object:
        """The block of an equation's random intercept; a new object if it has none."""
        found = (block for r, block in self.random[factor].items() if r.key == (k, (), ()))
        return next(found, object())

    def join_blocks(self, factor: str) -> None:
        """Let a factor's random coefficients covary, but for those of group-level equations."""
        blocks = self.random[factor]
        members = [r for r in blocks if r.equation in self.individual]
        blocks |= dict.fromkeys(members, next(map(blocks.get, members), None))

    def replace_column(
        self, k: int, column: CentredInteraction, within: Interaction, centring: str | None
    ) -> None:
        """Give an equation's fixed and random terms another level-1 column, or another centre."""

        def centred(r: Regressor) -> Regressor:
            if (r.equation, r.column) != (k, column):
                return r
            name = coefficient_name(within, self.outcomes[k].name, r.between)
            return replace(
                r, name=r.name if within == r.within else name, within=within, centring=centring
            )

        labels = {r.name: centred(r).name for r in self.params}
        if any(centred(r) != r for r in self.params):
            # The intercept's terms take on another meaning, of which the constraints say nothing.
            labels |= {r.name: f"former {r.name}" for r in self.params if r.key[:2] == (k, ())}
        self.constraints = tuple(each.relabelled(labels) for each in self.constraints)
        self.params = list(map(centred, self.params))
        self.random = {f: {centred(r): b for r, b in own.items()} for f, own in self.random.items()}

    def group_mean(self, column: CentredInteraction, factor: str) -> str | None:
        """The piece that holds a level-1 column's means; None if all groups have the same."""
        design, layout = self.design, self.design.layout
        pieces = [piece if isinstance(piece, str) else piece[0] for piece in column]
        argument = " * ".join(map(self._typed, pieces))
        if len(pieces) == 1 and argument != pieces[0]:
            argument = argument[1:-1]
        named = None if factor == layout.groups else factor
        text = f"group_mean({argument})" if named is None else f"group_mean({argument}, {named!r})"
        if named is None:
            values = design.centres.by_group[column]
        else:
            rows = design.centres.product(column, design.columns)
            values = design.rows.groupings[factor].means(rows)
        place = design.statistics.places[column]
        if np.var(values) < 1e-6 * design.statistics.moments.pooled[place, place] / design.nobs:
            return None
        expression = design.expression_of(pieces[0])
        source = GroupStatistic(text, "group_mean", expression, named)
        if text not in layout.sources:
            whole = [expression.text] == pieces
            self.means[text] = Expression.of(source if whole else Name(text)), factor, values
        return text

    def new_columns(
        self, k: int, wanted: Iterable[Interaction], spanned: Sequence[Interaction] = ()
    ) -> list[Interaction]:
        """The group-level columns that an equation's intercept, and `spanned`, do not yet span."""
        present = [r.between for r in self.params if r.key[:2] == (k, ())]
        present += [] if self.constant(k) else [()]
        wanted = [each for each in dict.fromkeys(wanted) if each not in (*present, *spanned)]
        if not wanted:
            return []
        columns = np.array([self.values(each) for each in (*present, *spanned, *wanted)])
        new = new_columns(columns, _ROUNDING, 1e-9)
        return [each for each, kept in zip(wanted, new[-len(wanted) :], strict=True) if kept]

    def constant(self, k: int) -> list[Interaction]:
        """The constant, unless an equation's level-1 columns sum to it, as a full basis does."""
        statistics = self.design.statistics
        own = {r.column for r in self.params if r.equation == k and r.within and not r.between}
        places = [statistics.places[column] for column in own]
        cross = statistics.moments.pooled[np.ix_(places, places)]
        scale = np.sqrt(np.diag(cross))
        return (
            [] if places and np.linalg.eigvalsh(cross / scale / scale[:, None])[0] < 1e-10 else [()]
        )

    def add_to_intercept(self, k: int, columns: Iterable[Interaction]) -> None:
        self.params += [self._intercept(k, between) for between in columns]

    def add_paths(self, k: int, others: Iterable[Regressor]) -> None:
        """Give an equation those of other equations' level-1 columns that it lacks, as fixed."""
        for r in others:
            if not any(own.key == (k, r.within, ()) for own in self.params):
                name = coefficient_name(r.within, self.outcomes[k].name)
                self.params.append(replace(r, name=name, equation=k))

    def spare_groups(self, k: int, factor: str) -> int:
        """A factor's levels, less the columns that an equation's intercept has at that level."""
        own = [r for r in self.params if r.key[:2] == (k, ())]
        used = sum(all(factor in self.levels_of(piece) for piece in r.between) for r in own)
        return len(self.design.levels[factor].sizes) - used

    def levels_of(self, piece: str) -> tuple[str, ...]:
        """The factors within which a piece is constant."""
        if piece not in self.means:
            return self.design.layout.constant_within[piece]
        factor, levels = self.means[piece][1], self.design.levels
        return tuple(sorted(f for f in levels if f == factor or factor in levels[f].parents))

    def finish(self) -> Design:
        """The revised design, with added level-1 equations first and group-level ones last."""
        design, count = self.design, len(self.design.layout.outcomes)
        order = sorted(self.outcomes, key=lambda k: (self.outcomes[k].group_level, k < count))
        number = {old: new for new, old in enumerate(order)}

        def renumbered(r: Regressor) -> Regressor:
            return replace(r, equation=number[r.equation])

        paths = list(
            dict.fromkeys(r.within for r in sorted(self.params, key=lambda r: bool(r.within)))
        )
        params = sorted(
            self.params, key=lambda r: (number[r.equation], paths.index(r.within), bool(r.between))
        )
        random = {
            factor: sorted(
                members.items(), key=lambda item: (number[item[0].equation], bool(item[0].within))
            )
            for factor, members in self.random.items()
        }
        means = {p: self.means[p] for r in params for p in r.between if p in self.means}
        layout = replace(
            design.layout,
            outcomes=tuple(self.outcomes[k] for k in order),
            params=tuple(map(renumbered, params)),
            random={f: tuple(renumbered(r) for r, _ in members) for f, members in random.items()},
            blocks=number_blocks([(f, b) for f, members in random.items() for _, b in members]),
            error_pairs=tuple(
                sorted(
                    (max(number[a], number[b]), min(number[a], number[b]))
                    for a, b in self.error_pairs
                )
            ),
            constraints=self.constraints,
            sources={**design.layout.sources, **{name: (name, False) for name in means}},
            constant_within={
                **design.layout.constant_within,
                **{name: self.levels_of(name) for name in means},
            },
        )
        return _with_means(design, means).with_layout(layout)

    def _state(self) -> tuple[object, ...]:
        random = {factor: dict(members) for factor, members in self.random.items()}
        return dict(self.outcomes), list(self.params), random, list(self.error_pairs)

    def _intercept(self, k: int, between: Interaction) -> Regressor:
        return Regressor(self.outcomes[k].coefficient_name((), between), k, (), between)

    def _typed(self, piece: str) -> str:
        """A column as code: a factor's dummy is a comparison."""
        expression, levels = self.design.expression_of(piece), self.design.transforms.categories
        for level in levels.get(expression.text, ()) if expression.keeps_levels else ():
            if piece in (f"{expression.text}[T.{level}]", f"{expression.text}[{level}]"):
                value = level.item() if isinstance(level, np.generic) else level
                return f"({expression.inputs[0].text} == {value!r})"
        return piece

    def values(self, product: Interaction) -> Array:
        """A group-level column by group if there is one factor, and otherwise by row."""
        design, single = self.design, len(self.design.levels) == 1
        values = np.ones(len(design.groups.sizes) if single else design.nobs)
        for piece in product:
            if piece in self.means:
                _, factor, means = self.means[piece]
                values *= means if single else means[design.rows.groupings[factor].codes]
            else:
                values *= (
                    design.group_variables.values[piece]
                    if single
                    else design.columns.pieces[piece].at()
                )
        return values


def _with_tied(design: Design, equations: Collection[int]) -> set[int]:
    """Some equations, with those that constraints tie to them and with the ancestors of those."""
    layout, kept = design.layout, set(equations)
    ties = [{r.equation for r in layout.params if r.name in c.weights} for c in layout.constraints]
    while added := {k for tie in ties if tie & kept for k in tie} - kept:
        kept = kept.union(added, *(design.graph.ancestors(k, over_time=True) for k in added))
    return kept


def _with_means(design: Design, means: dict[str, tuple[Expression, str, Array]]) -> Design:
    """The design with further group-level variables, which none of its terms use yet."""
    if not means:
        return design
    series = {
        name: pd.Series(values, design.levels[factor].labels)
        for name, (_, factor, values) in means.items()
    }
    pieces, variables, by_group = {}, {}, {}
    for name, (_, factor, values) in means.items():
        if design.sample is not None:
            pieces[name] = EncodedColumn(values, design.rows.groupings[factor].codes)
            variables[name] = Variable(pd.Series(values), factor)
        own = factor == design.layout.groups
        by_group[name] = values if own else design.rows.groups.means(pieces[name].at())
    by_cell = {name: values[design.group_variables.group] for name, values in by_group.items()}
    sample, columns, statistics = design.sample, None, design.statistics
    if sample is not None:
        stored = {n: v for n, v in variables.items() if isinstance(means[n][0].inputs[0], Name)}
        sample = replace(sample, variables={**sample.variables, **stored})
        columns = replace(design.columns, pieces={**design.columns.pieces, **pieces})
    return replace(
        design,
        added=(*design.added, *(expression for expression, _, _ in means.values())),
        transforms=replace(
            design.transforms, group_statistics=design.transforms.group_statistics | series
        ),
        group_variables=replace(
            design.group_variables,
            variables={
                **design.group_variables.variables,
                **{n: pd.Series(v) for n, v in by_cell.items()},
            },
            values={**design.group_variables.values, **by_cell},
        ),
        sample=sample,
        stored_columns=columns,
        stored_statistics=replace(statistics, group_values={**statistics.group_values, **by_group}),
    )
