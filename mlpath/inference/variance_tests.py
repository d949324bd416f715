"""How the groups of a two-level fit differ in their coefficients and in their errors."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from mlpath.arrays import Array
from mlpath.design.predictor import within_squares
from mlpath.design.record import Design
from mlpath.errors import DataError
from mlpath.fitting.group_fits import (
    GroupFits,
    VarianceTest,
    fit_groups,
    homogeneity,
    variance_test,
)
from mlpath.fitting.record import Fit
from mlpath.fitting.search import estimate
from mlpath.inference.mixtures import boundary_pvalue
from mlpath.specification import needs
from mlpath.specification.needs import Need
from mlpath.specification.submodels import as_two_levels, keep_random, unpooled


def variance_tests(fit: Fit, factor: str) -> list[VarianceTest]:
    """The test of each of a factor's variances. The fit keeps them, for use without the rows."""
    if factor not in fit.memo.variance_tests:
        by_group = fit.design.layout.fits_by_group
        tests = chi_square_tests(fit) if by_group else likelihood_ratio_tests(fit, factor)
        fit.memo.variance_tests[factor] = tests
    return fit.memo.variance_tests[factor]


def chi_square_tests(fit: Fit) -> list[VarianceTest]:
    """Jenkins' (1988) and HLM2's test of each random coefficient's variance."""
    design, fits, tests = fit.design, fit.group_fits, []
    layout, reduced = design.layout, design.problem.reduced
    coefficients, owners, columns = fit.between_design(layout.groups)
    rows = {regressor.key: row for row, regressor in enumerate(coefficients)}
    absorbed = np.isin(owners, [rows[regressor.key] for regressor in layout.all_random])
    for row, regressor in enumerate(layout.all_random):
        k = regressor.equation
        estimated_within = layout.parameters.count_free(
            [p for p in layout.params_of(k) if not absorbed[p]]
        )
        spare = reduced.observations[k] - fits.rank[k].sum() - estimated_within
        tests.append(
            variance_test(
                fits.residuals[row],
                fits.unit_variance[row],
                columns[owners == rows[regressor.key]],
                (fit.estimates.tau[row, row], fit.estimates.psi[k, k]),
                None if layout.known_variances else (fits.squares[k], spare),
            )
        )
    return tests


def likelihood_ratio_tests(fit: Fit, factor: str) -> list[VarianceTest]:
    """Each of a factor's variances, with its covariances, against the model without it."""
    design, layout, tests = fit.design, fit.design.layout, []
    for row in range(len(layout.all_random))[layout.rows_of(factor)]:
        dropped, statistic = (factor, layout.all_random[row]), 0.0
        if (variance := fit.estimates.tau[row, row]) > 0:
            fewer = keep_random(layout, lambda *member, dropped=dropped: member != dropped)
            start = fit.estimates.as_start(fewer.parameters)
            options = fit.options.for_refit(quadrature=fit.nodes)
            llf = estimate(design.with_layout(fewer), options, start).trace[-1]
            statistic = max(2 * (fit.estimates.trace[-1] - llf), 0.0)
        freedom = len(next(block for block in layout.blocks if row in block))
        own = row - layout.rows_of(factor).start
        posterior, pieces = fit.random_effects[factor].cov[own, own], layout.all_random[row].between
        if pieces and all(factor in layout.constant_within[piece] for piece in pieces):
            # One arm's intercept, say, does not reach the other arm's groups.
            posterior = posterior[design.levels[factor].moderators[pieces] != 0]
        tests.append(
            VarianceTest(
                chi2=statistic,
                df=freedom,
                pvalue_chi2=np.nan,
                pvalue=boundary_pvalue(statistic, freedom),
                reliability=1 - posterior.mean() / variance if variance > 0 else 0.0,
                groups=len(posterior),
            )
        )
    return tests


@dataclass(frozen=True)
class Squares:
    """One equation's (J,) sums of squares in each group, each with its degrees of freedom."""

    outcome: tuple[Array, Array]
    own_fit: tuple[Array, Array]
    fixed_fit: tuple[Array, Array]


def group_squares(fit: Fit, k: int) -> Squares:
    """Of y about its mean, of the group's own residuals, and of y − Fγ about its mean."""
    return _squares(fit, k, fit.group_fits, k)


def _squares(fit: Fit, k: int, fits: GroupFits, row: int) -> Squares:
    """`row` is equation k's place in `fits`."""
    design, gamma, sizes = fit.design, fit.estimates.gamma, fit.design.groups.sizes
    outcome, fixed = within_squares(design, k, 0 * gamma), within_squares(design, k, gamma)
    equation = design.layout.outcomes[k]
    total = fixed if equation.deviation else fixed + fits.mean_squares[row]
    own = total - fits.explained[row]
    own[own < 1e-12 * total] = 0
    spare = equation.observations(sizes) - fits.rank[row]
    return Squares((outcome, sizes - 1), (own, spare), (fixed, sizes - 1))


def homogeneity_tests(fit: Fit) -> dict[str, tuple[float, ...]]:
    """By outcome: chi-square, df, its p-value, the corrected p-value and the groups used."""
    design, layout, rows = fit.design, fit.design.layout, dict[str, tuple[float, ...]]()
    innermost = set(design.groups.parents) == set(layout.random) - {layout.groups}
    needs.HOMOGENEITY.require({**needs.traits(layout), Need.INNERMOST: innermost})
    for k in (k for k in layout.individual if layout.outcomes[k].family.normal_errors):
        squares = group_squares(fit, k) if layout.moments_suffice else _squares_alone(fit, k)
        chi2, df, pvalue, groups = homogeneity(*squares.own_fit)
        rows[layout.outcomes[k].name] = (chi2, df, special.chdtrc(df, chi2), pvalue, groups)
    return rows


def _squares_alone(fit: Fit, k: int) -> Squares:
    """For a fit that has no moments by group: those of equation k as a two-level model."""
    layout = fit.design.layout
    problem = fit.design.with_layout(as_two_levels(layout, k)).problem
    change = fit.estimates.gamma[layout.params_of(k)] - problem.scaling.origin
    return _squares(fit, k, fit_groups(problem, problem.scaling.standardised(change)), 0)


def own_regressions(design: Design) -> tuple[Array, GroupFits]:
    """Each group's (n, J) least squares estimates of all level-1 coefficients, and their fits."""
    needs.OWN_REGRESSIONS.require(needs.traits(design.layout))
    layout = unpooled(design.layout)
    try:
        problem = design.with_layout(layout).problem
    except DataError as error:
        raise DataError(
            "A group's own regression has every fixed and every random term, so write the fixed "
            f"part with the same terms as the bars, as in f + x for 0 + f + x. {error}"
        ) from None
    fits = fit_groups(problem, np.zeros(len(problem.scaling.origin)))
    return problem.scaling.origin[:, None] + fits.residuals, fits
