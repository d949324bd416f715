"""The checks that a model must pass, and those of them that need only counts and structure."""

from collections.abc import Sequence
from dataclasses import replace

from mlpath import limits
from mlpath.data.grouping import Grouping
from mlpath.data.sample import Sample
from mlpath.design.record import Design
from mlpath.errors import DataError, FormulaError
from mlpath.identification.aliasing import drop_aliased
from mlpath.identification.certain_cells import drop_infinite
from mlpath.identification.outcomes import (
    refuse_outcome_means,
    refuse_separating_groups,
    refuse_separation,
    require_error_variance,
    require_support,
)
from mlpath.likelihood.sparse import check_size
from mlpath.specification import needs
from mlpath.specification.error_links import require_identified_errors, require_linkable
from mlpath.specification.layout import Layout


def require_rows(sample: Sample) -> None:
    if not len(sample):
        counts = sorted(sample.losses.by_column.items(), key=lambda item: -item[1])
        causes = ", ".join(f"'{name}' is missing in {count:,}" for name, count in counts[:5])
        raise DataError(f"No row can be analysed: {causes or 'the data have none'}.")


def require_groups(factors: Sequence[Grouping], singletons_allowed: bool) -> None:
    for place, factor in enumerate(factors):
        if len(factor) == 1:
            raise DataError(
                f"'{factor.name}' has one group, so variation between groups is not identified."
            )
        if len(factor) == len(factor.codes) and not singletons_allowed:
            raise DataError(
                f"Every group of '{factor.name}' has one row, so variation between and within "
                "groups is not identified. "
                + (
                    "Leave that factor out."
                    if len(factors) > 1
                    else "Name a column whose groups have several rows or, for one Gaussian "
                    "equation with known sampling variances, pass known_variance."
                )
            )
        for other in factors[:place]:
            if len(other) == len(factor) and factor.nested_in(other):
                raise DataError(
                    f"'{other.name}' and '{factor.name}' form the same groups, so their variances "
                    "are not identified. Keep one."
                )


def identified(design: Design) -> Design:
    """The design less the dummies that have no estimate. Whatever else has none is refused."""
    layout = design.layout
    require_supported(layout)
    require_linkable(layout)
    require_identified_errors(layout, design.specification.system)
    if not layout.moments_suffice:
        factors = design.columns.factors
        check_size([f.codes for f in factors], list(map(len, factors)), layout.space.sizes)
        require_support(design)
    design = drop_aliased(design)
    _ = design.problem  # What is collinear in all rows is refused, not left out.
    design = drop_infinite(design)
    layout, _ = design.layout, design.problem  # Fewer rows can lack rank too.
    if layout.moments_suffice:
        require_error_variance(design)
    else:
        refuse_separation(design)
        refuse_separating_groups(design)
    refuse_outcome_means(layout, design.statistics)
    return design


def require_supported(layout: Layout) -> None:
    """Refuse the combinations that the likelihoods do not cover."""
    if not layout.params:
        raise FormulaError("The model has no coefficient to estimate.")
    if layout.known_variances:
        needs.KNOWN_VARIANCE.require(needs.traits(layout))


def require_spare_groups(layout: Layout, counts: Sequence[int]) -> None:
    """Refuse a random coefficient with no more groups than its between-group model has γ."""
    for (factor, members), count in zip(layout.random.items(), counts, strict=True):
        for regressor in members:
            own = layout.params_at(factor, regressor.equation, regressor.within)
            if len(own) >= count:
                unlinked = replace(layout, error_pairs=())
                raise DataError(
                    f"'{regressor.name}' has {len(own)} between-group coefficients for {count} "
                    f"groups of '{factor}', so its variance is not identified. Remove predictors, "
                    + (
                        "leave it out of the bars, or use fit_gme()."
                        if needs.MAXIMUM_ENTROPY.serves(needs.traits(unlinked))
                        else "or leave it out of the bars."
                    )
                )


def require_room_for_sandwich(groups: int, width: int) -> None:
    if groups * width**2 > limits.SANDWICH_CELLS:
        raise DataError(
            f"A sandwich holds a matrix of order {width:,} for each of {groups:,} groups; the "
            f"limit is {limits.SANDWICH_CELLS:,} cells. Use the default errors, or bootstrap()."
        )
