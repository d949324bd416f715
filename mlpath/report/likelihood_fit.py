"""The tables and notes that summarise a likelihood fit."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from mlpath.effects.contextual import between_paths
from mlpath.fitting import Fit
from mlpath.fitting.search import SANDWICHES
from mlpath.inference.criteria import Criteria
from mlpath.inference.variance_intervals import correlations
from mlpath.inference.variance_tests import variance_tests
from mlpath.report.description import counted, design_notes, model_facts, sample_facts
from mlpath.report.document import Document, Table, fixed, number, probability
from mlpath.report.equations import averages, equation_tables

_METHODS = {"newton": "Newton's method", "em": "EM", "igls": "IGLS"}
_STANDARD_ERRORS = {
    "nonrobust": "model-based standard errors",
    "gls": "standard errors that take the variances as known",
    "CR0": "cluster-robust standard errors (CR0)",
    "CR2": "cluster-robust standard errors (CR2)",
}
_FREEDOM = {
    "corrected": "small-sample correction and Satterthwaite df",
    "satterthwaite": "Satterthwaite df",
    "kenward-roger": "Kenward-Roger adjustment and df",
    "bell-mccaffrey": "Bell-McCaffrey df",
    "hlm": "HLM2's df",
    "normal": "Z tests",
}
_TRACE_ENDS = 4
_FEW_GROUPS = 10


def summarise(fit: Fit) -> Document:
    design, tables = fit.design, [*equation_tables(fit), *_between_tables(fit)]
    for factor, random in design.layout.random.items():
        tables += [_variance_table(fit, factor)] if random else []
        tables += _correlation_tables(fit, factor)
    return Document(
        title="Multilevel path model",
        warnings=[] if fit.estimates.converged else [_warning(fit)],
        facts=[*model_facts(design), *sample_facts(design), *_fit_facts(fit)],
        tables=[*tables, *_error_tables(fit), _trace_table(fit)],
        notes=[*design_notes(design), *_notes(fit)],
    )


def _without_empty_columns(
    title: str, header: Sequence[str], rows: Sequence[Sequence[str]]
) -> Table:
    kept = [column for column in range(len(header)) if any(row[column] for row in rows)]
    return Table(title, [header[c] for c in kept], [[row[c] for c in kept] for row in rows])


def _warning(fit: Fit) -> str:
    if fit.nodes_capped:
        return (
            "The likelihood could not be integrated accurately, so these estimates are not "
            "reliable. The usual cause is a huge variance, from an outcome that hardly changes "
            "within groups: analyse it with one row for each group."
        )
    return (
        f"The fit did not converge in {counted(len(fit.estimates.trace) - 1, 'iteration')}. These "
        "are not the optimum's estimates: raise maxiter, or simplify the model."
    )


def _fit_facts(fit: Fit) -> list[tuple[str, str]]:
    steps = counted(len(fit.estimates.trace) - 1, "iteration")
    method = f"{'REML' if fit.options.reml else 'ML'} by {_METHODS[fit.options.method]}, "
    method += f"converged in {steps}" if fit.estimates.converged else f"stopped after {steps}"
    outcomes = fit.design.layout.outcomes
    if any(not outcomes[r.equation].family.normal_errors for r in fit.design.layout.all_random):
        method += f"; {_integration(fit)}"
    criteria = Criteria.of(fit)
    likelihood = f"{'restricted ' * fit.options.reml}log-likelihood {criteria.llf:.3f}"
    count = counted(criteria.parameters, "parameter")
    errors = _STANDARD_ERRORS[fit.options.cov_type]
    if fit.options.cov_type in SANDWICHES and len(fit.design.levels) > 1:
        errors += f", by {fit.design.clusters}"
    return [
        ("Method", method),
        ("Tests", f"{errors}; {_FREEDOM[fit.freedom.rule]}"),
        ("Fit", f"{likelihood}, deviance {criteria.deviance:.3f}"),
        ("", f"AIC {criteria.aic:.1f} and BIC {criteria.bic:.1f}, with {count}"),
    ]


def _integration(fit: Fit) -> str:
    nodes = fit.nodes
    if nodes in (0, 1):
        return "Laplace approximation" if nodes else "expectation propagation"
    levels = fit.design.levels
    varying = [name for name, random in fit.design.layout.random.items() if random]
    nested = all(
        a in levels[b].parents or b in levels[a].parents for a, b in combinations(varying, 2)
    )
    if nested:
        return f"adaptive Gauss-Hermite quadrature, {nodes} nodes per dimension"
    return f"expectation propagation, corrected by quadrature with {nodes} nodes per dimension"


def _between_tables(fit: Fit) -> list[Table]:
    several = len(fit.design.layout.random) > 1
    rows = [
        (
            f"{path.source}->{path.target}" + f" ({path.factor})" * several,
            *map(number, (path.within, path.between, path.se)),
            probability(path.pvalue),
        )
        for path in between_paths(fit)
    ]
    header = ("", "within", "between", "se", "p")
    return [Table("Paths between groups", header, rows)] if rows else []


def _variance_table(fit: Fit, factor: str) -> Table:
    layout = fit.design.layout
    variances = np.diag(fit.estimates.tau)[layout.rows_of(factor)]
    by_group, tests = layout.fits_by_group, variance_tests(fit, factor)
    statistic = ("Q" if layout.known_variances else "F") if by_group else "LR chi2"
    rows = [
        (
            regressor.name,
            number(variance),
            number(np.sqrt(variance)),
            fixed(test.statistic if by_group else test.chi2, 2),
            fixed(test.df_num if by_group else test.df, 0),
            fixed(test.df_denom, 0),
            probability(test.pvalue),
            fixed(test.reliability, 3),
        )
        for regressor, variance, test in zip(layout.random[factor], variances, tests, strict=True)
    ]
    first = "df1" if statistic == "F" else "df"
    header = ["", "variance", "sd", statistic, first, "df2", "p", "reliability"]
    return _without_empty_columns(f"Parameter variances over {factor}", header, rows)


def _correlation_tables(fit: Fit, factor: str) -> list[Table]:
    layout = fit.design.layout
    own, random = layout.rows_of(factor), layout.random[factor]
    block_of = {row - own.start: block for block in layout.blocks for row in block}
    size, values = len(random), correlations(fit.estimates.tau[own, own])
    if all(len(block_of[row]) == 1 for row in range(size)):
        return []
    rows = [
        [f"{a + 1} {regressor.name}"]
        + [
            fixed(values[a, b], 2) if b < a and block_of[a] == block_of[b] else ""
            for b in range(size - 1)
        ]
        for a, regressor in enumerate(random)
    ]
    header = ["", *map(str, range(1, size))]
    return [Table(f"Correlations of the coefficients over {factor}", header, rows)]


def _error_tables(fit: Fit) -> list[Table]:
    layout, table, values = fit.design.layout, fit.estimates.table, fit.estimates.values
    errors, scaled, rows = fit.covariance.variance_errors, table.with_correlations(values), []
    for place, row in table.free_variances.items():
        cells = row.label, number(values[place]), number(errors[place])
        if row.role == "error_variance":
            rows.append((*cells, number(values[place] ** 0.5), ""))
        elif row.role == "error_covariance":
            rows.append((*cells, "", fixed(scaled[place], 3)))
    title = "Error variances" + " and covariances" * bool(layout.error_pairs)
    header = ("", "estimate", "se", "sd", "correlation")
    return [_without_empty_columns(title, header, rows)] if rows else []


def _trace_table(fit: Fit) -> Table:
    trace = fit.estimates.trace
    changes = ["", *(f"{change:.2e}" for change in np.diff(trace))]
    rows = [(str(step), f"{llf:.6f}", changes[step]) for step, llf in enumerate(trace)]
    if len(rows) > 2 * _TRACE_ENDS + 1:
        rows[_TRACE_ENDS:-_TRACE_ENDS] = [("...", "", "")]
    return Table("Log-likelihood trace", ("iteration", "log-likelihood", "change"), rows)


def _notes(fit: Fit) -> Iterator[str]:
    layout = fit.design.layout
    if averages(fit):
        yield (
            "An average is a coefficient's mean over groups. The indented row with its name "
            "is its value where the group-level predictors are zero."
        )
    if between_paths(fit):
        yield (
            "The effect of a group-level cause takes the path between groups, which se and p "
            "test. Multiply the cause's path to the mediator by that one, not by the one within."
        )
    if fit.nodes_capped and fit.estimates.converged:
        yield "No finer grid confirmed the quadrature. Fit the model again to check it."
    if fit.freedom.rule == "corrected":
        yield "The standard errors and tests allow for the variances being estimated."
    elif fit.design.specification.system.endogenous and fit.options.cov_type != "gls":
        yield (
            "An outcome is a predictor, so the standard errors include the variances' uncertainty."
        )
    if fit.options.reml:
        yield "To compare AIC or BIC between models with other predictors, fit with reml=False."
    for (factor, random), rank in zip(layout.random.items(), fit.estimates.ranks, strict=True):
        groups = len(fit.design.levels[factor].sizes)
        if rank < len(random):
            yield (
                f"The covariance over {factor} is singular (rank {rank} of {len(random)}): "
                "some combination of coefficients shows no variance. It is an ordinary optimum."
            )
        if random and groups < _FEW_GROUPS:
            yield f"With only {groups} groups of {factor}, its variances are very uncertain."
    linked = dict.fromkeys(o.family.name for o in layout.outcomes if not o.family.identity_link)
    if linked and layout.all_random:
        yield f"The {' and '.join(linked)} coefficients hold within a group, on the link's scale."
    if layout.all_random:
        yield from _variance_notes(fit)
    else:
        yield "No coefficient is random, so the likelihood takes all rows as independent."


def _variance_notes(fit: Fit) -> Iterator[str]:
    layout = fit.design.layout
    if not layout.fits_by_group:
        yield (
            "A variance cannot be negative, so its likelihood ratio's p is from an equal "
            "mixture of chi-squares on df and df - 1."
        )
        return
    form = "Cochran's Q" if layout.known_variances else "the F form of HLM2's test"
    yield f"A variance's p is from {form}; variance_tests() has HLM2's chi-square too."
    used = zip(layout.all_random, variance_tests(fit, layout.groups), strict=True)
    total = len(fit.design.groups.sizes)
    outcomes: dict[int, dict[str, None]] = {}
    for regressor, test in used:
        outcomes.setdefault(test.groups, {})[layout.outcomes[regressor.equation].name] = None
    for groups, names in outcomes.items():
        if groups < total:
            yield (
                f"The variance tests and reliabilities for {' and '.join(names)} use the "
                f"{groups:,} of {total:,} groups that have their own least squares fit. The "
                "estimates use all groups."
            )
