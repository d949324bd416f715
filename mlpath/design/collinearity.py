"""Refusing a design that lacks full rank, in the names of the user's terms."""

from collections.abc import Iterator
from contextlib import contextmanager

from mlpath.errors import DataError, listing
from mlpath.likelihood.scaling import DependentColumn
from mlpath.specification.layout import Layout, Regressor


@contextmanager
def naming_dependence(layout: Layout) -> Iterator[None]:
    """Turn a lack of rank into an error that names the terms."""
    try:
        yield
    except DependentColumn as found:
        raise _name_dependence(layout, found) from None


def dependent_design(layout: Layout, found: DependentColumn) -> tuple[str | None, list[Regressor]]:
    """The factor, if any, and the columns of the design that lacks rank."""
    factor = None if found.factor is None else list(layout.random)[found.factor]
    regressors = layout.params if factor is None else layout.random[factor]
    return factor, [regressor for regressor in regressors if regressor.equation == found.equation]


def _name_dependence(layout: Layout, found: DependentColumn) -> DataError:
    (factor, own), (place, weights) = (
        dependent_design(layout, found),
        next(iter(found.sums.items())),
    )
    outcome, others = layout.outcomes[found.equation].name, listing(own[i].name for i in weights)
    if place == len(own):
        reason = f"is fitted exactly by {others}" if others else "does not vary"
        return DataError(f"The outcome '{outcome}' {reason}, which leaves no error variance.")
    what = (
        f"In the equation for '{outcome}', the {'random ' * bool(factor)}term '{own[place].name}'"
    )
    if not others:
        return DataError(f"{what} is zero in every analysed row. Remove it.")
    numbers = [set(own[i].pieces) - set(layout.dummies) for i in (place, *weights)]
    if numbers[0] != set(own[place].pieces):
        if outside := set().union(*numbers) - numbers[0]:
            return DataError(
                f"{what} is collinear with {others}: the factor's levels determine "
                f"{listing(sorted(outside))}. Remove that, or the factor."
            )
        return DataError(
            f"{what} is collinear with {others}: {listing(sorted(numbers[0]))} hardly varies in "
            f"that level. Write center({min(numbers[0], default='x')}) if it lies far from zero, "
            "or else merge the level with another."
        )
    return DataError(
        f"{what} is collinear with {others}. Remove one or, in a product or power, centre any "
        "variable that lies far from zero, as in center(x)."
    )
