"""Wooldridge's solution to the initial conditions problem of a lagged outcome.

A group's starting values depend on its random intercept and on its covariates' history. Unless the
intercept's model holds both, the lag's path takes up what they share. The same holds for every
other factor whose levels start from values of their own, such as days within people.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlpath.arrays import Array
from mlpath.data.grouping import Grouping, runs
from mlpath.data.panel import Panel, is_first
from mlpath.data.sample import Sample, Sources, initial_variable
from mlpath.formula.expressions import Expression, GroupStatistic, Input, Lag, Name, Quoting
from mlpath.formula.system import Equation
from mlpath.specification.arguments import Specification
from mlpath.terms.columns import EncodedColumn
from mlpath.terms.evaluator import Evaluator

# The groups that a term needs. Panels with fewer tend to be long, and then need no conditioning.
_GROUPS_PER_TERM = 5
# The share of steps, net, in which a covariate such as age moves one way.
_RUNS_WITH_TIME = 0.75
# A column with no more than this share of its variance to itself adds nothing.
_ALIASED = 1e-10


def with_starting_values(
    specification: Specification,
    sample: Sample,
    sources: Sources,
    panel: Panel,
    factors: Sequence[str],
) -> Sample:
    """The sample with the initial values that `conditions` reads, and its `trends` named."""
    system, variables = specification.system, {}
    if not system.lagged_outcomes or not len(sample):
        return sample
    lags = system.outcome_lags
    shortest = min(lags, key=lambda lag: lag.periods)
    others = [f for f in factors[1:] if _starts_afresh(f, shortest, sample, sources, panel)]
    starts = {lag.at_start(factor): lag.text for factor in (None, *others) for lag in lags}
    inputs = dict.fromkeys(source for e in _covariates(specification) for source in e.inputs)
    times = panel.times.restricted(sample.taken(np.arange(len(sample.index))))
    trends = [s for s in inputs if _follows_time(s, sample, times, sample.earlier[shortest.text])]
    starts |= {_start(s): s.text for s in trends if _is_numeric(s, sample)}
    for start, source in starts.items():
        variable = initial_variable(sample, panel, start, source)
        level = sample.groupings[start.factor or factors[0]]
        if _differs(variable.values.to_numpy()[level.example_row]):
            variables[start.text] = variable
    names = tuple(source.text for source in trends)
    return replace(sample, variables={**sample.variables, **variables}, trends=names)


def conditions(
    specification: Specification, evaluator: Evaluator, equation: Equation
) -> list[Expression]:
    """The initial values and covariate means that join the model of a random intercept.

    The choice rests on the design alone: which terms vary, and how many groups there are.
    """
    system, sample, found = specification.system, evaluator.sample, []
    if not system.lagged_outcomes:
        return []
    parts = [part for e in _covariates(specification) for part in _history(e, evaluator)]
    for factor in (None, *(f.name for f in evaluator.factors if f.name != sample.groups.name)):
        level = sample.groupings[factor] if factor else sample.groups
        room = len(level) // _GROUPS_PER_TERM
        starts = [e for e in system.initial_values(factor) if e.inputs[0].text in sample.variables]
        if factor is None:
            found += [*starts, *(e for e, kind in parts if kind == "start")]
        elif 0 < len(starts) <= room:
            found, room = found + starts, room - len(starts)
        else:
            continue
        # Factors bring many means, so they are the first to go where groups are few.
        for kinds in (("number", "dummy"), ("number",)):
            arguments = dict.fromkeys(e for e, kind in parts if kind in kinds)
            means = [_mean(e, factor) for e in arguments if _has_means(e, level, evaluator)]
            if len(means) <= room:
                found += means
                break
    typed = [term[0] for term in equation.terms if len(term) == 1]
    return _unspanned(list(dict.fromkeys(found)), typed, evaluator)


def notes(expressions: Sequence[Expression]) -> list[str]:
    if not expressions:
        return []
    names = " + ".join(dict.fromkeys(each.text for each in expressions))
    return [
        "To keep lagged outcomes from biasing a short panel, the random intercepts are conditioned "
        f"on {names}. An initial value is the one that a group's rows start from. This assumes "
        "that no covariate responds to earlier outcomes; give one that does an equation of its own."
    ]


def _covariates(specification: Specification) -> list[Expression]:
    system = specification.system
    outcomes = {name for e in system.equations for name in e.explained}
    return [
        e
        for e in (system.expressions if system.lagged_outcomes else ())
        if not (e.names | e.lagged) & outcomes
        and not any(isinstance(s, GroupStatistic) or getattr(s, "initial", 0) for s in e.inputs)
    ]


def _starts_afresh(name: str, lag: Lag, sample: Sample, sources: Sources, panel: Panel) -> bool:
    """Whether a group's rows in a level mostly start from a value that arose in that level.

    Days do if no lag spans the night, and so do schools. Waves never do.
    """
    first = is_first(sample.taken(panel.waves), sample.cells(name))
    codes, origins = sources.grouping(name).codes, sample.taken(panel.earlier(lag.periods))
    own = (sample.earlier[lag.text] < 0) & (codes[origins] == sample.taken(codes))
    return len(sample.groupings[name]) < len(sample) and own[first].mean() > 0.5


def _follows_time(source: Input, sample: Sample, times: Grouping, earlier: Array) -> bool:
    """Whether a variable is a function of time, or moves one way with it as age does."""
    if source.text not in sample.variables:
        return False
    column, numeric = sample.values(sample.variables[source.text]), _is_numeric(source, sample)
    values = column.to_numpy() if numeric else pd.factorize(column)[0]
    if sample.groups.level_values(values) is not None:
        return False
    if 2 * len(times) <= len(sample) and times.level_values(values) is not None:
        return True
    changes = np.sign(values - values[earlier])[earlier >= 0]
    return numeric and abs(changes.sum()) > _RUNS_WITH_TIME * len(changes)


def _is_numeric(source: Input, sample: Sample) -> bool:
    variable = sample.variables.get(source.text)
    return variable is not None and variable.values.dtype == np.float64


def _differs(by_group: Array) -> bool:
    """Whether enough groups depart from the median for a coefficient to be estimated."""
    departures = np.abs(by_group - np.median(by_group))
    return int(np.sum(departures > 1e-12 * np.abs(by_group).max())) >= _GROUPS_PER_TERM


def _history(e: Expression, evaluator: Evaluator) -> list[tuple[Expression, str]]:
    """A covariate's summaries: its "start", or a "number" or "dummy" that is to be averaged.

    The mean of a trend would tell who dropped out, and its start tells all of its history.
    """
    sample, encoded = evaluator.sample, evaluator.encode(e)
    if sample.groups.name in encoded.constant_in:
        return []
    single = encoded.codes is None and len(encoded.full) == 1
    numbers = [Expression.of(source) for source in e.inputs if _is_numeric(source, sample)]
    if not any(source.text in sample.trends for source in e.inputs):
        dummies = [(each, "dummy") for each in _dummies(e, evaluator.transforms.categories)]
        return dummies or [(each, "number") for each in ([e] if single else numbers)]
    parts = []
    for each in [e] if single and len(e.inputs) == 1 else numbers:
        if each.inputs[0].text not in sample.trends:
            constant = sample.groups.name in evaluator.encode(each).constant_in
            parts.append((each, "start" if constant else "number"))
        elif _start(each.inputs[0]).text in sample.variables:
            parts.append((_at_start(each), "start"))
    return parts


def _start(source: Input) -> Lag:
    if isinstance(source, Lag):
        return source.at_start()
    return Lag(f"initial({_typed(source)}, 0)", source.text, 0, initial=True)


def _typed(source: Input) -> str:
    """As it is written inside a call, where an unusual name needs its back-quotes."""
    quoting = Quoting()
    return quoting.typed(quoting.stand_in(source.text)) if isinstance(source, Name) else source.text


def _at_start(e: Expression) -> Expression:
    """A function of one variable, at that variable's initial value."""
    start = _start(e.inputs[0])
    if e.bare:
        return Expression.of(start)
    return replace(e, text=f"initial({e.text}{'' if start.periods else ', 0'})", inputs=(start,))


def _mean(argument: Expression, factor: str | None) -> Expression:
    inside = _typed(argument.inputs[0]) if argument.bare else argument.text
    text = f"group_mean({inside}{f', {factor!r}' if factor else ''})"
    return Expression.of(GroupStatistic(text, "group_mean", argument, factor))


def _has_means(argument: Expression, level: Grouping, evaluator: Evaluator) -> bool:
    """Whether it varies within a factor's levels, and its means vary between them."""
    (piece,) = evaluator.encode(argument).full.values()
    values = piece.at()
    return level.level_values(values) is None and _differs(level.means(values) + values.std())


def _dummies(e: Expression, levels: Mapping[str, Sequence[Any]]) -> list[Expression]:
    """An indicator's expression for each level of a factor but the first."""
    if not e.keeps_levels:
        return []
    return [
        Expression(f"{_typed(e.inputs[0])} == {value!r}", e.inputs[:1], f"{column} == {value!r}")
        for level in levels.get(e.text, ())[1:]
        for column, value in [
            ("_0", level) if type(level) in (int, float) else ("_0.astype('str')", str(level))
        ]
    ]


def _unspanned(
    added: list[Expression], typed: list[Expression], evaluator: Evaluator
) -> list[Expression]:
    """The `added` terms that earlier ones do not span, by Cholesky elimination.

    For example, age and time together span the age at the start.
    """
    if not added:
        return []
    columns = [list(evaluator.encode(e).columns(True).values()) for e in (*typed, *added)]
    products = _cross_products([piece for own in columns for piece in own], len(evaluator.sample))
    floors, new = _ALIASED * np.diag(products), np.zeros(len(products), dtype=bool)
    for place, floor in enumerate(floors):
        if products[place, place] > floor:
            new[place] = True
            products -= np.outer(products[place], products[place] / products[place, place])
    by_term = np.split(new, np.cumsum([len(own) for own in columns]))[len(typed) : -1]
    return [e for e, own in zip(added, by_term, strict=True) if own.any()]


def _cross_products(pieces: Sequence[EncodedColumn], count: int) -> Array:
    """The centred columns' cross-products, summed over blocks of rows."""
    means = np.array([[piece.at().mean()] for piece in pieces])
    products = np.zeros((len(pieces), len(pieces)))
    for run in runs(count, 1 << 14):
        block = np.array([piece.at(run) for piece in pieces]) - means
        products += block @ block.T
    return products
