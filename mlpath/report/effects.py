"""The table of effects, which says what it answers and where its numbers come from."""

import keyword
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from html import escape
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

from mlpath.design.record import Design
from mlpath.effects.carry_over import LONG_RUN
from mlpath.effects.questions import EffectSet, Question, as_fitted
from mlpath.errors import listing
from mlpath.fitting import Fit
from mlpath.formula.text import STRING
from mlpath.report.document import number
from mlpath.specification.constraints import Constraint, solve
from mlpath.specification.layout import Layout, Regressor

_WIDTH = 100


class EffectsTable(pd.DataFrame):
    """A DataFrame of effects that prints with its explanation.

    Anything made from it, such as a selection of rows, is a plain DataFrame.

    Attributes
    ----------
    question : str
        What was changed, for whom, and when the outcome was read.
    paths : Series
        The paths behind the effects, averaged over groups, and the covariances that count.
    added : list of str
        What the effects needed and the fitted model lacked.
    formulas : list of str
        The model that the effects were read from, if anything was added.

    See Also
    --------
    PathResults.effects

    Examples
    --------
    >>> table = result.effects("minority", "mathach")
    >>> table.paths.round(2)
    minority->ses                      -0.34
    minority->mathach                  -2.92
    ses->mathach                        1.90
    cov(minority->ses, ses->mathach)    0.05
    dtype: float64
    >>> type(table[["estimate"]]).__name__
    'DataFrame'
    """

    @property
    def _constructor(self) -> type[pd.DataFrame]:
        return pd.DataFrame

    @property
    def question(self) -> str:
        return self.attrs["question"]

    @property
    def paths(self) -> pd.Series:
        return pd.Series(self.attrs["paths"], dtype=float)

    @property
    def added(self) -> list[str]:
        return self.attrs["added"]

    @property
    def formulas(self) -> list[str]:
        return self.attrs["formulas"]

    def __repr__(self) -> str:
        above = fill(self.question, _WIDTH)
        below = (fill(note, _WIDTH, break_on_hyphens=False) for note in self._notes())
        return "\n".join(
            [
                above,
                self.to_string(max_rows=pd.get_option("display.max_rows")),
                *below,
                *(f"    {f}" for f in self.formulas),
            ]
        )

    def _repr_html_(self) -> str | None:
        if (table := super()._repr_html_()) is None:
            return None
        notes = "".join(f"<p>{_plain_html(note)}</p>" for note in self._notes())
        formulas = f"<pre>{_plain_html(chr(10).join(self.formulas))}</pre>" if self.formulas else ""
        return f"<p>{_plain_html(self.question)}</p>{table}{notes}{formulas}"

    def _notes(self) -> Iterator[str]:
        paths = ", ".join(
            f"{name}\N{NO-BREAK SPACE}{number(value)}"
            for name, value in self.attrs["paths"].items()
        )
        yield f"Paths: {paths}."
        yield from self.attrs["notes"]
        if self.added:
            yield f"Read from a refit that adds {'; '.join(self.added)}:"


def _plain_html(text: str) -> str:
    """A notebook would take dollar signs for mathematics."""
    return escape(text).replace("$", "<span>$</span>")


def effects_table(
    fit: Fit, effects: EffectSet, values: pd.DataFrame, subject: str = "Effect"
) -> EffectsTable:
    first, table = next(iter(effects.estimands.values())), EffectsTable(values)
    added = (
        list(_additions(fit.design.layout, first.fit.design.layout)) if first.fit is not fit else []
    )
    paths = {
        f"{name} ({effects.describe(key)})" if varies else name: value
        for key, estimand in effects.estimands.items()
        for name, value in estimand.paths.items()
        for varies in [any(e.paths.get(name) != value for e in effects.estimands.values())]
    }
    table.attrs = {
        "question": _question(fit.design, effects, subject),
        "paths": paths,
        "notes": list(_notes(fit, effects, paths)),
        "added": added,
        "formulas": list(_formulas(first.fit.design)) if added else [],
    }
    return table


def _question(design: Design, effects: EffectSet, subject: str) -> str:
    question = effects.questions[0]
    cause, names = question.cause, effects.names
    change = f"raising {cause.name} by one"
    if cause.change:
        first, second = (_value(design, cause.name, value) for value in cause.change)
        several = len({each.cause for each in effects.questions}) > 1
        change = f"changing {cause.name} from {first} to {'each level' if several else second}"
    whom = "for one individual, with the groups' means held"
    if question.factor:
        whom = f"for everybody in a group of '{question.factor}'"
    when = ""
    if len({each.lag for each in effects.questions}) > 1:
        when = ", by the number of steps that follow"
    elif question.lag == LONG_RUN and any(
        each.lagged for each in design.specification.system.expressions
    ):
        when = ", in the long run" if question.factor else ", summed over all later steps"
    elif isinstance(question.lag, int) and question.lag:
        when = f", {question.lag} step{'s' * (question.lag > 1)} later"
    fixed = [
        f"{name} = {_value(design, name, value)}"
        for name, value in question.at.items()
        if all(e.at[name] == value for e in effects.questions) and name not in names
    ]
    where = f", at {' and '.join(fixed)}" if fixed else ""
    paths = " The paths are taken as fitted." if question.fitted else ""
    return f"{subject} on the mean of {question.outcome} of {change} {whom}{where}{when}.{paths}"


def _value(design: Design, name: str, value: Any) -> str:
    value = dict(enumerate(design.events.get(name, ()))).get(value, value)
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _notes(fit: Fit, effects: EffectSet, paths: Mapping[str, float]) -> Iterator[str]:
    question, first = effects.questions[0], next(iter(effects.estimands.values()))
    if first.simulated:
        yield (
            "A route is not linear, so the effects are no products of these paths. They are mean "
            "differences between simulated worlds, on the outcome's own scale."
        )
    if any("latent_mean(" in name for name in paths):
        yield (
            "A latent mean's path is the regression of a later intercept on it. The fitted paths "
            "of group-level variables include what passes that way, and `direct` gives it up."
        )
    if first.unidentified:
        yield (
            f"The groups hardly differ in {listing(first.unidentified)}, so a mean's path is not "
            "identified. The rows that need it take it as zero, and have no limits."
        )
    if freed := _freed_constraints(fit.design.layout, first.fit.design.layout):
        yield (
            "The refit centres a predictor in another way, which changes what the intercept's "
            f"terms mean, so it does not impose {' or '.join(freed)}."
        )
    yield from _routes_left_out(fit, question)


def _freed_constraints(typed: Layout, used: Layout) -> list[str]:
    """Those in which a refit has given some coefficient a label that none of its own has."""
    labels = {r.name for r in used.params}
    pairs = zip(typed.constraints, used.constraints, strict=True)
    return [f"'{old}'" for old, new in pairs if new.weights.keys() - old.weights.keys() - labels]


def _routes_left_out(fit: Fit, question: Question) -> Iterator[str]:
    if question.factor is None:
        given = as_fitted(fit, question)
        later = replace(given, over_time=True)
        if not given.over_time and any(
            e.lag and later.moves(e) for links in later.links.values() for e in links
        ):
            yield f"The effect goes on in later rows: pass lag=1, or lag='{LONG_RUN}'."
        outcomes = fit.design.layout.outcomes
        among = replace(later, whole_group=True).arrivals
        if passed := [o.name for o in outcomes if o.group_level and o.name in among]:
            yield f"The routes through {listing(passed)} run between groups: pass level='between'."


def _additions(typed: Layout, used: Layout) -> Iterator[str]:
    def named(
        layout: Layout, regressors: tuple[Regressor, ...]
    ) -> dict[tuple[object, ...], Regressor]:
        return {(layout.outcomes[r.equation].name, r.within, r.between): r for r in regressors}

    known, params = {outcome.name for outcome in typed.outcomes}, named(typed, typed.params)
    for k, outcome in enumerate(used.outcomes):
        own = named(used, tuple(r for r in used.params if r.equation == k))
        if outcome.name not in known:
            yield f"an equation for {outcome.name}"
        elif terms := [
            ":".join(r.pieces) or "an intercept" for key, r in own.items() if key not in params
        ]:
            yield f"{', '.join(terms)} to {outcome.name}"
    changed: dict[str, dict[str, None]] = {}
    for key, r in named(used, used.params).items():
        if key in params and params[key].centring != r.centring:
            how = "group centring of" if r.centring else "the raw values of"
            changed.setdefault(how, {})[":".join(r.within)] = None
    yield from (f"{how} {', '.join(terms)}" for how, terms in changed.items())

    def covariances(layout: Layout) -> set[frozenset[object]]:
        members = [(f, r) for f, own in layout.random.items() for r in own]
        rows = [(f, layout.outcomes[r.equation].name, r.pieces) for f, r in members]
        return {
            frozenset((rows[a], rows[b]))
            for a, b in layout.space.tau_entries.T
            if {rows[a][1], rows[b][1]} <= known
        }

    if covariances(used) - covariances(typed):
        yield "random terms and their covariances"


def _formulas(design: Design) -> Iterator[str]:
    """A model as a user would type it: its equations, and then any arguments that it needs."""
    layout = design.layout
    keys = [column for factor in design.specification.system.factors for column in factor]
    typed = partial(_quoted, columns=[*design.transforms.columns, *keys, layout.groups])

    def terms(regressors: list[Regressor]) -> str:
        ordered = sorted(regressors, key=lambda r: not r.within)
        texts = dict.fromkeys(
            ":".join(typed(layout.sources[p][0]) for p in r.pieces) for r in ordered
        )
        return " + ".join(filter(None, texts if "" in texts else ["0", *texts])) or "1"

    for k, outcome in enumerate(layout.outcomes):
        parts = [terms([r for r in layout.params if r.equation == k])]
        for factor, members in layout.random.items():
            if own := [r for r in members if r.equation == k]:
                parts.append(f"({terms(own)} | {typed(factor)})")
        yield f"{typed(outcome.name)} ~ {' + '.join(parts)}"
    for k, j in layout.error_pairs:
        yield f"{typed(layout.outcomes[j].name)} ~~ {typed(layout.outcomes[k].name)}"
    if centred := {r.name: r.centring for r in layout.coefficients if r.centring}:
        yield f"center={centred!r}"
    if design.specification.path_cov != "full" and len(layout.blocks) > len(layout.random):
        yield f"path_cov={design.specification.path_cov!r}"
    if kept := _implied(layout.constraints, [r.name for r in layout.params]):
        yield f"constraints={', '.join(map(str, kept))!r}"


def _quoted(label: str, columns: Iterable[str]) -> str:
    """A label as it must be typed, with back-quotes around the columns that need them."""
    unusual = [name for name in columns if not name.isidentifier() or keyword.iskeyword(name)]
    if not unusual:
        return label
    names = "|".join(map(re.escape, sorted(unusual, key=len, reverse=True)))
    pattern = rf"(?<![\w.])(?P<column>{names})(?![\w.])|{STRING}"
    return re.sub(pattern, lambda found: f"`{found[0]}`" if found["column"] else found[0], label)


def _implied(constraints: Sequence[Constraint], labels: Sequence[str]) -> list[Constraint]:
    """What some constraints require of the coefficients with these labels."""
    rows = np.eye(len(labels) + 1) - solve(constraints, labels)
    return [
        Constraint({label: w for label, w in zip(labels, weights, strict=True) if w}, -constant)
        for *weights, constant in rows.tolist()
        if any(weights)
    ]
