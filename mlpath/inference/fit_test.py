"""The likelihood ratio test of a model against the saturated recursive system."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from mlpath.design.record import Design
from mlpath.design.scenario import inputs_of
from mlpath.errors import DataError, FormulaError
from mlpath.fitting import Fit, Options, estimate, fit
from mlpath.inference.contrasts import t_test, wald_test
from mlpath.inference.likelihood_ratio import added_parameters, refit_as
from mlpath.specification.constraints import Constraint, forms
from mlpath.specification.error_links import require_identified_errors
from mlpath.specification.layout import Interaction, Layout, Regressor


class FitTest(NamedTuple):
    """The ML likelihood ratio. `pvalue` allows for a small sample, and `pvalue_chi2` does not."""

    statistic: float
    pvalue: float
    df: int
    pvalue_chi2: float


def against_full_system(given: Fit) -> FitTest:
    design = given.design
    full = design.with_layout(_saturated(design))
    freedom = added_parameters(full.layout, design.layout)
    if not freedom:
        return FitTest(0.0, np.nan, 0, np.nan)
    own = refit_as(given, False, given.nodes)
    statistic = max(2 * float(estimate(full, own.options).trace[-1] - own.estimates.trace[-1]), 0.0)
    adjusted = _small_sample_statistic(design, full) if design.layout.gaussian else statistic
    pvalue, plain = special.chdtrc(freedom, [adjusted, statistic]).tolist()
    return FitTest(statistic, pvalue, freedom, plain)


def _small_sample_statistic(design: Design, full: Design) -> float:
    """A chi-square from REML fits, since ML's small variances inflate the likelihood ratio.

    The added error links give their REML likelihood ratio. The added paths and the constraints give
    their F test, as the chi-square that has its p-value.
    """
    ddf = "kenward-roger" if design.layout.moments_suffice else None
    options, statistic = Options(reml=True, ddf=ddf), 0.0
    paths_only = full
    if full.layout.error_pairs != design.layout.error_pairs:
        paths_only = design.with_layout(replace(full.layout, error_pairs=design.layout.error_pairs))
    unlinked = fit(paths_only, options, joint=True)
    if paths_only is not full:
        statistic += max(2 * (estimate(full, options).trace[-1] - unlinked.estimates.trace[-1]), 0)
    labels = [r.name for r in full.layout.params]
    omitted = [
        Constraint({r.name: 1.0}) for r in full.layout.params if r not in design.layout.params
    ]
    rows = forms([*omitted, *design.layout.constraints], labels)
    if len(rows):
        rows /= t_test(unlinked, rows[:, :-1]).se[:, None]
        test = wald_test(unlinked, rows[:, :-1], -rows[:, -1])
        statistic += special.chdtri(len(rows), test.pvalue) if test.pvalue > 1e-300 else test.chi2
    return float(statistic)


def _saturated(design: Design) -> Layout:
    """The layout with every omitted path, fixed, and with unordered outcomes' errors linked."""
    layout, system = replace(design.layout, constraints=()), design.specification.system
    ancestors = {k: design.graph.ancestors(k) for k in layout.individual}

    def variables(within: Interaction) -> frozenset[str]:
        return frozenset(s.text for piece in within for s in design.expression_of(piece).inputs)

    def path(k: int, within: Interaction, centring: str | None) -> Regressor:
        outcome = layout.outcomes[k]
        return Regressor(
            outcome.coefficient_name(within), k, within, (), outcome.centring(centring)
        )

    pairs, added = set(layout.error_pairs), []
    for k in layout.individual:
        present = {variables(layout.params[place].within) for place in layout.params_of(k)}
        later = {
            n for j in ancestors if j not in ancestors[k] for n in system.equations[j].explained
        }
        for r in layout.coefficients:
            if len(r.within) == 1 and variables(r.within) not in present:
                added += [] if variables(r.within) & later else [path(k, r.within, r.centring)]
        for j in sorted(j for j in set(range(k)) - ancestors[k] if (k, j) not in pairs):
            first, second = layout.outcomes[j], layout.outcomes[k]
            normal = first.family.normal_errors and second.family.normal_errors
            if normal and first.can_covary_with(second):
                pairs.add((k, j))
            else:
                added.append(path(k, (first.name,), first.centring(None)))

    added += _group_level_paths(design)

    def extended(paths: list[Regressor]) -> Layout | None:
        params = sorted([*layout.params, *paths], key=lambda regressor: regressor.equation)
        larger = replace(layout, params=tuple(params), error_pairs=tuple(sorted(pairs)))
        try:
            require_identified_errors(larger, system)
            return larger if design.with_layout(larger).problem else None
        except (FormulaError, DataError):
            return None

    added = list({regressor.key: regressor for regressor in added}.values())
    if (whole := extended(added)) is not None:
        return whole
    # Some paths are collinear with others, or are the exclusions that identify an error link.
    kept: list[Regressor] = []
    for regressor in added:
        kept += [regressor] if extended([*kept, regressor]) else []
    return extended(kept) or layout


def _group_level_paths(design: Design) -> Iterator[Regressor]:
    """The omitted paths from group-level variables, to intercepts and to group-level outcomes."""
    layout, graph = design.layout, design.graph
    typed = set(design.specification.system.expressions)
    pieces = dict.fromkeys(p for r in layout.params for p in r.between)
    pieces |= {layout.outcomes[k].name: None for k in layout.among_groups}
    position = {k: (k in layout.individual, graph.order.index(k)) for k in graph.order}
    for k, outcome in enumerate(layout.outcomes):
        own = [layout.params[place] for place in layout.params_of(k, ())]
        present = {name for r in own for piece in r.between for name in inputs_of(design, piece)}
        for piece in pieces if own else ():
            expression = design.expression_of(piece)
            sources = graph.sources(expression, over_time=True)
            # A level-1 outcome's mean already reaches later intercepts through their covariance.
            earlier = all(
                position[j] < position[k] and k not in graph.ancestors(j) for j in sources
            )
            if outcome.group_level:
                earlier &= set(layout.constant_within[outcome.name]) <= set(
                    layout.constant_within[piece]
                )
            elif not set(sources) <= set(layout.among_groups):
                continue
            if earlier and expression in typed and not inputs_of(design, piece) <= present:
                yield Regressor(outcome.coefficient_name((), (piece,)), k, (), (piece,))
