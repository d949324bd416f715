"""Likelihood ratio tests between nested models."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from mlpath.arrays import Array
from mlpath.design.predictor import PredictionRows
from mlpath.design.record import Design
from mlpath.errors import DataError, FormulaError, listing
from mlpath.fitting import Fit, estimate
from mlpath.fitting.draws import Seed
from mlpath.inference.bootstrap import refit, replicates
from mlpath.inference.mixtures import boundary_pvalue
from mlpath.likelihood.scaling import column_sums
from mlpath.prediction.simulation import columns_with, simulate
from mlpath.specification.constraints import forms
from mlpath.specification.layout import Interaction, Layout, Regressor

# A likelihood ratio this far below zero is more than quadrature's error.
_ROUNDING = 0.05


class LikelihoodRatio(NamedTuple):
    """A likelihood ratio test, in the order that statsmodels gives one."""

    statistic: float
    pvalue: float
    df: int


def compare(full: Fit, restricted: Fit, replications: int, seed: Seed) -> LikelihoodRatio:
    _require_same_data(full.design, restricted.design)
    restricted = _without_added_links(restricted, full.design.layout)
    _require_same_conditioning(full.design, restricted.design)
    freedom = added_parameters(full.design.layout, restricted.design.layout)
    if freedom <= 0:
        typed = restricted.design.specification.system.error_pairs
        advice = (
            " To test a covariance of errors, build the restricted model with "
            "error_cov='diagonal': it has one by default."
            if set(restricted.design.layout.error_pairs) - set(typed)
            else ""
        )
        raise FormulaError(
            "The restricted model must have fewer parameters. Call compare_lr_test on the larger "
            "model, or compare models that are not nested by `aic` from ML fits." + advice
        )
    same_fixed = _require_nested_fixed(full.design, restricted.design)
    if _certain_cells(restricted.design) - _certain_cells(full.design):
        raise FormulaError(
            "The models are not nested: only the restricted one has the term for a level with no "
            "events, or only events. Compare them by `aic` from ML fits."
        )
    dropped = _require_nested_variances(
        full.design.layout, restricted.design.layout, _renamed(full.design, restricted.design)
    )
    reml = same_fixed and full.options.reml and restricted.options.reml
    nodes = full.nodes
    full, restricted = refit_as(full, reml, nodes), refit_as(restricted, reml, nodes)
    statistic = 2 * float(full.estimates.trace[-1] - restricted.estimates.trace[-1])
    if statistic < -_ROUNDING:
        raise FormulaError(
            "The larger model has the lower likelihood, so the models are not nested, or it "
            "stopped at a local optimum. Compare them by `aic` from ML fits."
        )
    statistic = max(statistic, 0.0)
    if dropped == 0:
        return LikelihoodRatio(statistic, float(special.chdtrc(freedom, statistic)), freedom)
    if dropped == 1:
        return LikelihoodRatio(statistic, boundary_pvalue(statistic, freedom), freedom)
    return LikelihoodRatio(
        statistic, _bootstrap(full, restricted, statistic, replications, seed), freedom
    )


def added_parameters(full: Layout, restricted: Layout) -> int:
    return full.parameters.free_count - restricted.parameters.free_count


def refit_as(fit: Fit, reml: bool, nodes: int | None) -> Fit:
    """The fit itself, or its estimates again under another criterion or quadrature."""
    options = fit.options.for_refit(reml=reml, quadrature=nodes)
    if (fit.options.reml, fit.nodes) == (reml, nodes) and fit.estimates.converged:
        return replace(fit, options=options)
    return fit.with_estimates(estimate(fit.design, options), options=options, nodes=nodes)


def _without_added_links(restricted: Fit, full: Layout) -> Fit:
    """The restricted fit without the pairs that `error_cov` gave it and the full model lacks.

    Dropping the path between two outcomes lets their errors covary by default. That covariance
    would stand in for the path, so the test of the path must leave it out.
    """
    design, layout = restricted.design, restricted.design.layout
    typed = design.specification.system.error_pairs
    shared = {_linked(full, pair) for pair in full.error_pairs}
    kept = tuple(p for p in layout.error_pairs if p in typed or _linked(layout, p) in shared)
    if kept == layout.error_pairs:
        return restricted
    design = design.with_layout(replace(layout, error_pairs=kept))
    options = restricted.options.for_refit()
    return restricted.with_estimates(estimate(design, options), design=design)


def _linked(layout: Layout, pair: tuple[int, int]) -> frozenset[object]:
    return frozenset(layout.outcomes[k].name for k in pair)


def _fingerprint(design: Design, column: Interaction) -> tuple[float, float]:
    """A column's mean and sum of squares, which no order of rows or choice of groups changes."""
    moments, place = design.statistics.moments, design.statistics.places[column]
    mean = np.average(moments.means[place], weights=moments.weight)
    return mean, moments.pooled[place, place] + moments.weight @ (moments.means[place] - mean) ** 2


def _same_column(first: Design, second: Design, column: Interaction) -> bool:
    (mean, squares), (other_mean, other_squares) = (
        _fingerprint(d, column) for d in (first, second)
    )
    close = abs(mean - other_mean) <= 1e-9 * np.sqrt(squares / first.nobs) + 1e-13 * abs(mean)
    return bool(close and np.isclose(squares, other_squares, rtol=1e-9, atol=0))


def _require_same_data(first: Design, second: Design) -> None:
    if first.nobs != second.nobs:
        raise DataError(
            f"The models use different rows ({first.nobs:,} and {second.nobs:,}), so their "
            "likelihoods do not compare. Fit both to the rows that have every variable. If only "
            "one has lags, first store each lag as a column, or test them with f_test()."
        )
    outcomes, other_outcomes = (
        {(outcome.name, outcome.family, outcome.kind) for outcome in design.layout.outcomes}
        for design in (first, second)
    )
    if outcomes != other_outcomes:
        raise DataError(
            "The models have different outcomes, families or deviation scores, so their "
            "likelihoods do not compare."
        )
    for outcome in first.layout.outcomes:
        name = outcome.name
        if outcome.group_level:
            values, other = (
                np.sort(design.group_variables.values[name]) for design in (first, second)
            )
            same = values.shape == other.shape and np.allclose(values, other, 1e-9, 0)
        else:
            same = _same_column(first, second, (name,))
        if not same:
            raise DataError(
                f"'{name}' has other values in each model, so the likelihoods do not compare."
            )
    for name in first.levels.keys() & second.levels.keys():
        if not _same_groups(first, name, second, name):
            raise DataError(f"The models' groups of '{name}' differ, so they are not nested.")


def _same_groups(first: Design, own: str, second: Design, other: str) -> bool:
    """Whether two factors' groups have the same sizes and means of an outcome, in some order."""
    if not np.array_equal(np.sort(first.levels[own].sizes), np.sort(second.levels[other].sizes)):
        return False
    name, means = (first.layout.outcomes[0].name,), []
    for design, factor in ((first, own), (second, other)):
        if factor == design.layout.groups:
            means.append(design.statistics.centres.by_group[name])
        else:
            means.append(design.rows.groupings[factor].means(design.columns.product(name)))
    sd = np.sqrt(_fingerprint(first, name)[1] / first.nobs)
    return np.allclose(np.sort(means[0]), np.sort(means[1]), 1e-12, 1e-9 * sd)


def _require_same_conditioning(full: Design, restricted: Design) -> None:
    """Refuse models that differ in the terms added for a lagged outcome's initial conditions."""
    if lacking := _beyond(full, restricted)[0]:
        raise FormulaError(
            f"The larger model's intercepts are conditioned on {listing(lacking)}, so the test "
            "would be of those terms too. Add them to the smaller model, or use f_test()."
        )
    lacking, nested = _beyond(restricted, full)
    if lacking and nested:
        raise FormulaError(
            f"Only the smaller model's intercepts are conditioned on {listing(lacking)}, so the "
            "models are not nested. Add that to the larger model, or use f_test()."
        )


def _beyond(design: Design, other: Design) -> tuple[list[str], bool]:
    """A model's added terms that another lacks, and whether it lacks no typed one."""
    layout, typed = design.layout, {e.text for e in design.specification.system.expressions}
    known = {_identity(other.layout, r) for r in other.layout.params}
    added = [
        [text for piece in r.between if (text := layout.sources[piece][0]) not in typed]
        for r in layout.params
        if _identity(layout, r) not in known
    ]
    return list(dict.fromkeys(text for texts in added for text in texts)), all(added)


def _require_one_order(first: Design, second: Design, reason: str) -> None:
    name = (first.layout.outcomes[0].name,)
    if not np.array_equal(first.columns.product(name), second.columns.product(name)):
        raise DataError(f"{reason}, so both models need their rows in one order.")


def _certain_cells(design: Design) -> set[tuple[object, ...]]:
    """The levels whose coefficients are infinite, and so are not among the layout's."""
    return {
        (outcome.name, frozenset(values.items()), side)
        for outcome in design.layout.outcomes
        for values, side in outcome.certain
    }


def _identity(layout: Layout, r: Regressor) -> tuple[object, ...]:
    return layout.outcomes[r.equation].name, frozenset(r.column), frozenset(r.between), r.centring


def _require_nested_fixed(full: Design, restricted: Design) -> bool:
    """Refuse a term that the full model does not span; say whether the fixed parts are the same."""
    known = {_identity(full.layout, r): r for r in full.layout.params}

    def shared(r: Regressor) -> bool:
        own = known.get(_identity(restricted.layout, r))
        if own is None or (
            r.within == own.within and r.within and not _same_column(full, restricted, r.within)
        ):
            return False
        first, second = (
            np.sort(d.groups.between([each])[0]) for d, each in ((full, own), (restricted, r))
        )
        return full.layout.groups != restricted.layout.groups or np.allclose(first, second, 1e-9, 0)

    params = restricted.layout.params
    others = [r for r in params if not shared(r)]
    # It takes the restricted model's [γ, 1] to the full one's.
    embedding = np.zeros((len(full.layout.params) + 1, len(params) + 1))
    embedding[-1, -1] = 1
    if others:
        _require_one_order(full, restricted, "Terms that differ in name are compared row by row")
    for column, r in enumerate(params):
        if r in others:
            embedding[:-1, column] = _weights_in(full, restricted, r)
        else:
            embedding[full.layout.params.index(known[_identity(restricted.layout, r)]), column] = 1
    same_space = _require_nested_constraints(full.layout, restricted.layout, embedding)
    return same_space and not others


def _weights_in(full: Design, restricted: Design, r: Regressor) -> Array:
    """(p,): a column of the restricted model as a sum of the full one's."""
    names = [outcome.name for outcome in full.layout.outcomes]
    places = full.layout.params_of(names.index(restricted.layout.outcomes[r.equation].name))
    columns = [PredictionRows.fitted(full).values(full.layout.params[p]) for p in places]
    values = PredictionRows.fitted(restricted).values(r)
    found = column_sums(np.array([*columns, values])).get(len(places))
    if found is None:
        raise FormulaError(
            f"The models are not nested: the full one does not span '{r.name}'. Compare them "
            "by `aic` from ML fits."
        )
    weights = np.zeros(len(full.layout.params))
    weights[[places[i] for i in found]] = list(found.values())
    return weights


def _require_nested_constraints(full: Layout, restricted: Layout, embedding: Array) -> bool:
    """Refuse a restricted model that can break a constraint of the full one.

    Returns whether their free coefficients are the same, in units that give one REML criterion.
    """
    reach = embedding @ restricted.parameters.solution
    rows = forms(full.constraints, [r.name for r in full.params])
    for constraint, row in zip(full.constraints, rows, strict=True):
        if (np.abs(row @ reach) > 1e-7 * (np.abs(row) @ np.abs(reach))).any():
            raise FormulaError(
                f"The models are not nested: the restricted one lacks the constraint "
                f"'{constraint}'. Add it there, or compare them by `aic` from ML fits."
            )
    free = reach[np.ix_(full.parameters.free_coefficients, restricted.parameters.free_coefficients)]
    return len(free) == len(free.T) and bool(np.isclose(abs(np.linalg.det(free)), 1))


def _renamed(full: Design, restricted: Design) -> dict[str, str]:
    """The full model's names for factors that the other names differently: `a:b` for `b`."""
    return {
        other: own
        for own in full.levels.keys() - restricted.levels.keys()
        for other in restricted.levels.keys() - full.levels.keys()
        if _same_groups(full, own, restricted, other)
    }


def _require_nested_variances(full: Layout, restricted: Layout, renamed: dict[str, str]) -> int:
    """Refuse a variance that the full model lacks; count the random coefficients it adds."""

    def member(layout: Layout, row: int) -> tuple[object, ...]:
        factor = next(name for name in layout.random if row < layout.rows_of(name).stop)
        return renamed.get(factor, factor), *_identity(layout, layout.all_random[row])

    # A slope's origin changes nothing only where it covaries freely with its intercept.
    free = {
        member(full, row)[:-1]
        for block in full.blocks
        for row in block
        if (full.all_random[row].equation, (), ()) in [full.all_random[i].key for i in block]
    }

    def covariances(layout: Layout) -> dict[frozenset[object], str]:
        members = [
            (*each[:-1], None) if each[-1] == "grand" and each[:-1] in free else each
            for each in (member(layout, row) for row in range(len(layout.all_random)))
        ]
        names = [outcome.name for outcome in layout.outcomes]
        random = layout.all_random
        return {
            frozenset((members[a], members[b])): random[a].name
            for a, b in layout.space.tau_entries.T
        } | {_linked(layout, (a, b)): f"{names[b]} ~~ {names[a]}" for a, b in layout.error_pairs}

    own = covariances(full)
    for entry, name in covariances(restricted).items():
        if entry not in own:
            raise FormulaError(
                f"The models are not nested: the full one lacks a variance or covariance of "
                f"'{name}' that the restricted one has. Compare them by `aic` from ML fits."
            )
    return len(full.all_random) - len(restricted.all_random)


def _bootstrap(full: Fit, restricted: Fit, statistic: float, count: int, seed: Seed) -> float:
    """The parametric bootstrap's p-value, from data simulated under the restricted model."""
    if statistic < 1e-8:
        return 1.0
    if _certain_cells(full.design) != _certain_cells(restricted.design):
        raise FormulaError(
            "This test simulates data, in which the level with no events, or only events, would "
            "have both. Test its factor and the random coefficients in separate steps."
        )
    _require_one_order(full.design, restricted.design, "This test simulates data")
    ratios = []
    for rng in replicates(count, seed, "Likelihood ratios"):
        outcomes = simulate(restricted.design, restricted.estimates, rng)
        larger, smaller = (
            refit(fit, columns_with(fit.design, outcomes)) for fit in (full, restricted)
        )
        if larger and smaller:
            ratios.append(2 * (larger.trace[-1] - smaller.trace[-1]))
    return float(1 + np.sum(np.array(ratios) >= statistic)) / (1 + len(ratios))
