"""What each operation needs of a model. Every refusal by kind of model comes from this table.

So does docs/limits.md: after a change here, run `python -m tests.limits_page`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from mlpath.errors import DataError, FormulaError
from mlpath.specification.layout import Layout


class Need(Enum):
    """A property that a model has or lacks, in the words that follow "needs"."""

    GAUSSIAN = "Gaussian equations"
    SOME_GAUSSIAN = "a Gaussian level-1 equation"
    LOGIT = "a logit equation"
    ONE_EQUATION = "a single level-1 equation"
    LEVEL_1 = "level-1 equations only"
    ONE_FACTOR = "one grouping factor"
    CLUSTERS = "independent clusters"
    INNERMOST = "`groups` to be nested in every other factor"
    ESTIMATED_ERRORS = "estimated error variances"
    INDEPENDENT_ERRORS = "equations with independent errors"
    UNCONSTRAINED = "a model without `constraints`"
    NO_LAG = "a model without lags"
    ROWS = "the individual rows"
    MOMENTS = "the individual rows or the groups' moments"
    # The rest are properties of the part of a model that a request names.
    RANDOM = "a random coefficient"
    INFORMED_GROUPS = "a group whose rows bear on all its random coefficients, and some variance"
    SAME_SCORES = "both equations on deviation scores, or neither"
    NO_DISCRETE_PATH = "a Gaussian outcome, or no path between the two"
    COPULA = "families whose errors can covary"
    LAGGED_STATE = "a binary outcome whose equation holds its own lag"
    ROWWISE_TERMS = "terms that each row or group determines"
    NAMED_GROUPS = "the name of the grouping column"


Traits = Mapping[Need, bool]
# To lack one of these is the data's doing, not the model's.
_OF_THE_DATA = (Need.ROWS, Need.MOMENTS, Need.INFORMED_GROUPS)


def traits(layout: Layout) -> Traits:
    """The needs that a compiled model meets or fails, whatever its data."""
    outcomes = layout.outcomes
    return {
        Need.GAUSSIAN: layout.gaussian,
        Need.SOME_GAUSSIAN: any(outcomes[k].family.normal_errors for k in layout.individual),
        Need.LOGIT: any(outcome.family.log_odds for outcome in outcomes),
        Need.ONE_EQUATION: len(layout.individual) <= 1,
        Need.LEVEL_1: len(layout.individual) == len(outcomes),
        Need.ONE_FACTOR: len(layout.random) == 1,
        Need.ESTIMATED_ERRORS: not layout.known_variances,
        Need.INDEPENDENT_ERRORS: not layout.error_pairs,
        Need.UNCONSTRAINED: not layout.constraints,
    }


class Limit(NamedTuple):
    """One need of an operation, why it has it, and what to do without it."""

    need: Need
    reason: str
    remedy: str

    def __str__(self) -> str:
        return f"needs {self.need.value}. {self.reason} {self.remedy}"


@dataclass(frozen=True)
class Operation:
    """A call, an option or a kind of term that serves only some models."""

    name: str
    limits: tuple[Limit, ...]

    def serves(self, model: Traits) -> bool:
        return all(model[limit.need] for limit in self.limits)

    def require(self, model: Traits, subject: str | None = None) -> None:
        """Refuse a model that fails a need. `subject` names the request more exactly."""
        for limit in self.limits:
            if not model[limit.need]:
                raise self.refusal(limit.need, subject)

    def refusal(self, need: Need, subject: str | None = None) -> ValueError:
        (limit,) = (limit for limit in self.limits if limit.need is need)
        error = DataError if need in _OF_THE_DATA else FormulaError
        return error(f"{subject or self.name} {limit}")


# The operations, under the headings of the manual's page.
TABLE: dict[str, list[Operation]] = {}


def _operation(heading: str, name: str, *limits: tuple[Need, str, str]) -> Operation:
    operation = Operation(name, tuple(map(Limit._make, limits)))
    TABLE.setdefault(heading, []).append(operation)
    return operation


_BUILDING, _FITTING = "Building a model", "Fitting"
_RESULTS, _WITHOUT_ROWS = "Results", "Without the rows"
_RAW_SCORES = "Use raw scores and an intercept; `center='group'` still centres the predictors."
_COMPUTE = "Call `.compute()` on the data."
_FIT = "Use `fit()`."
_ADD_A_BAR = "Put one in the factor's bar, as in `(1 | school)`."
_RESIDUAL_PLOT = "Look for a changing spread in `plot_residuals()`."

KNOWN_VARIANCE = _operation(
    _BUILDING,
    "`known_variance`",
    (Need.GAUSSIAN, "Another family's variance follows from its mean.", "Leave it out."),
    (Need.ONE_EQUATION, "It gives no sampling covariances.", "Fit each equation alone."),
)
DEVIATION_SCORES = _operation(
    _BUILDING,
    "An equation on deviations from group means",
    (Need.GAUSSIAN, "Its contrasts are formed from the moments of all equations.", _RAW_SCORES),
    (Need.ONE_FACTOR, "Removing one factor's means changes the others' design.", _RAW_SCORES),
)
ERROR_LINK = _operation(
    _BUILDING,
    "`a ~~ b`",
    (
        Need.SAME_SCORES,
        "Contrasts within groups cannot be paired with rows.",
        "Remove the line, or write `0 +` in each equation and pass `center='group'`.",
    ),
    (
        Need.NO_DISCRETE_PATH,
        "Between two outcomes that are not Gaussian, mlpath cannot tell the link from the path.",
        "Remove the line, or the path.",
    ),
    (
        Need.COPULA,
        "Each must say how a normal error decides its outcome, as the built-in ones do.",
        "Remove any such line, and pass `error_cov='diagonal'`.",
    ),
)
_APART = "Otherwise a group-level equation is fitted apart."
_TEST_IT = "Leave that constraint out, and test it with `t_test()`."
GROUP_LEVEL_CONSTRAINT = _operation(
    _BUILDING,
    "A constraint that joins a group-level equation to another",
    (Need.GAUSSIAN, _APART, _TEST_IT),
    (Need.ONE_FACTOR, _APART, _TEST_IT),
)
DASK = _operation(
    _BUILDING,
    "A Dask DataFrame",
    (Need.NAMED_GROUPS, "Separate ids cannot be matched to partitions.", "Name it in `groups`."),
    (Need.ONE_FACTOR, "Several factors tie all rows together.", _COMPUTE),
    (Need.GAUSSIAN, "Other families read the rows at every step of the fit.", _COMPUTE),
    (Need.NO_LAG, "A group's rows may lie in several partitions.", _COMPUTE),
    (Need.ESTIMATED_ERRORS, "Partitions are not weighted by `known_variance`.", _COMPUTE),
    (
        Need.ROWWISE_TERMS,
        "Of the transforms that learn from other rows, only `center`, `scale`, `group_mean` and "
        "`group_sd` are merged over partitions, and not one inside another.",
        "Store the term's columns, or call `.compute()` on the data.",
    ),
)

REML = _operation(
    _FITTING,
    "`reml=True`",
    (Need.GAUSSIAN, "Other families have no restricted likelihood.", "Leave `reml` out."),
)
IGLS = _operation(
    _FITTING,
    "`method='igls'`",
    (Need.GAUSSIAN, "Its steps are generalized least squares.", "Leave `method` out."),
)
EM = _operation(
    _FITTING,
    "`method='em'`",
    (Need.GAUSSIAN, "Its steps have no closed form for other families.", "Leave `method` out."),
    (Need.ONE_FACTOR, "It works group by group.", "Leave `method` out."),
)
KENWARD_ROGER = _operation(
    _FITTING,
    "`ddf='kenward-roger'`",
    (
        Need.GAUSSIAN,
        "It adjusts the standard errors of a REML fit.",
        "Leave `ddf` out: the default allows for few groups too.",
    ),
)
SANDWICH = _operation(
    _FITTING,
    "`cov_type='CR0'` or `'CR2'`",
    (
        Need.CLUSTERS,
        "It sums over the groups of a factor that holds all others, and crossed factors have none.",
        "Leave `cov_type` out, and give random slopes to the paths that may vary.",
    ),
)
MAXIMUM_ENTROPY = _operation(
    _FITTING,
    "`fit_gme()`",
    (Need.GAUSSIAN, "It writes each outcome as a linear sum with an error.", _FIT),
    (Need.ONE_FACTOR, "It is defined for two levels.", _FIT),
    (Need.INDEPENDENT_ERRORS, "It estimates no error covariances (`~~`).", _FIT),
    (Need.ESTIMATED_ERRORS, "Its errors have supports, and no use for `known_variance`.", _FIT),
    (Need.LEVEL_1, "It has no supports for the errors of a group-level equation.", _FIT),
    (Need.UNCONSTRAINED, "Each coefficient has a support of its own.", _FIT),
)

OWN_REGRESSIONS = _operation(
    _RESULTS,
    "`ols_params`",
    (
        Need.GAUSSIAN,
        "It fits each group by least squares.",
        "`compare_pooling(by_group=True)` fits each group in the equation's own family.",
    ),
)
POOLING = _operation(
    _RESULTS,
    "`compare_pooling()`, or its plot,",
    (
        Need.UNCONSTRAINED,
        "Its regressions leave every coefficient free.",
        "Fit the model without them.",
    ),
)
HOMOGENEITY = _operation(
    _RESULTS,
    "`homogeneity_test()`",
    (Need.SOME_GAUSSIAN, "It compares the groups' least squares residuals.", _RESIDUAL_PLOT),
    (Need.INNERMOST, "Else those residuals hold another factor's effects.", _RESIDUAL_PLOT),
    (Need.ESTIMATED_ERRORS, "With `known_variance` they differ by assumption.", _RESIDUAL_PLOT),
)
ODDS_RATIOS = _operation(
    _RESULTS,
    "`odds_ratios()`",
    (Need.LOGIT, "Only its coefficients are log odds ratios.", "Use `coefficients()`."),
)
TRANSITIONS = _operation(
    _RESULTS,
    "`transition_matrix()`",
    (
        Need.LAGGED_STATE,
        "It gives the chance of each state after each state.",
        "Add `lag(y)` to the equation of a logit or probit outcome `y`, and pass `time`.",
    ),
)
GROUP_BOOTSTRAP = _operation(
    _RESULTS,
    "`bootstrap(kind='groups')`",
    (Need.CLUSTERS, "Crossed factors leave no groups to resample.", "Use `kind='parametric'`."),
)
SIMULATED_GROUP_EFFECTS = _operation(
    _RESULTS,
    "`group_effects()` along routes that are not linear, or that vary over another factor,",
    (
        Need.ONE_FACTOR,
        "It would take the posterior covariances between factors.",
        "See `effects()` for the average, and `levels` for each factor's paths.",
    ),
)
CATERPILLARS = _operation(
    _RESULTS,
    "`plot_groups()`",
    (Need.RANDOM, "It ranks the groups' random effects.", _ADD_A_BAR),
)
DISTANCES = _operation(
    _RESULTS,
    "`plot_mahalanobis()`",
    (Need.RANDOM, "It plots the size of each group's random effects.", _ADD_A_BAR),
    (
        Need.INFORMED_GROUPS,
        "A distance joins them all, so a group that lacks one, as with variances by arm, has none.",
        "See `plot_groups()`.",
    ),
)

# `Design.rows` and `Design.statistics` raise these two for whichever call reads them.
_WITH_ROWS = "Build the model from a pandas frame, and keep its data."
READING_ROWS = _operation(
    _WITHOUT_ROWS,
    "`fittedvalues`, `resid`, `predict()` without new data, `simulate()`, `bootstrap()`, "
    "`level1_residuals()` and their file from `write_residuals()`, `plot_residuals()`, "
    "`transition_matrix()`, `matrices()`, `fit_gme()` and the `probabilities()` of its errors, and "
    "effects along routes that are not linear. After `remove_data`, unless every slope is random, "
    "also `ols_params`, `homogeneity_test()`, `compare_pooling()`, `level2_residuals()`, "
    "`plot_shrinkage()`, `plot_mahalanobis()` and robust standard errors",
    (Need.ROWS, "The groups' moments do not hold what it reads.", _WITH_ROWS),
)
_MOMENTS_KEPT = (
    "`remove_data` keeps the moments only of a Gaussian model with one grouping factor, whose "
    "groups all have three rows or more."
)
REFITTING = _operation(
    _WITHOUT_ROWS,
    "`fit()`, `icc()`, `variance_explained()`, `standardized()`, `fit_test()` and "
    "`compare_lr_test()`",
    (Need.MOMENTS, _MOMENTS_KEPT, _WITH_ROWS),
)
LARGER_MODEL = _operation(
    _WITHOUT_ROWS,
    "`effects()`, `compare_effects()`, `contextual_effects()`, `group_effects()` and "
    "`plot_effects()`, if the effect is read from a larger model",
    (
        Need.MOMENTS,
        "The larger model has yet to be fitted.",
        "Keep the data. For linear routes, `effects(level='fitted')` multiplies the fitted paths.",
    ),
)
