"""The sufficient statistics of a two-level Gaussian model, and which columns they need."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlpath.arrays import Array
from mlpath.design.centres import Centres
from mlpath.design.one_pass import summarise
from mlpath.likelihood.moments.sums import Moments
from mlpath.specification.layout import CentredInteraction, Interaction, Layout
from mlpath.terms.columns import Columns


@dataclass(frozen=True)
class SufficientStatistics:
    """What is known of the model's `groups` once the rows have been read.

    Attributes
    ----------
    places
        Each level-1 column's place in `moments`.
    group_values
        The (J,) values of the pieces that are constant within groups.
    log_precisions
        The sum of the logarithms of the rows' weights.
    """

    moments: Moments
    places: Mapping[CentredInteraction, int]
    sizes: Array
    centres: Centres
    group_values: Mapping[str, Array]
    log_precisions: float = 0.0


def leading_columns(layout: Layout) -> list[CentredInteraction]:
    """The level-1 columns whose products a two-level likelihood needs by group."""
    regressors = (*layout.all_random, *(r for r in layout.params if r.between))
    return list(dict.fromkeys(r.column for r in regressors if r.within and layout.moments_suffice))


def moment_columns(layout: Layout, complete: bool = False) -> tuple[list[CentredInteraction], int]:
    """The level-1 columns, and how many of the first get their products kept by group."""
    leading = leading_columns(layout)
    others = (r.column for r in (*layout.all_random, *layout.params) if r.within)
    predictors = dict.fromkeys((*leading, *others))
    if complete and layout.dummies:
        # Empty cells show in raw products, and partitioned rows are not read again.
        predictors |= {r.within: None for r in (*layout.all_random, *layout.params) if r.inner}
    products = list(predictors | {(layout.outcomes[k].name,): None for k in layout.individual})
    # With only the outcomes left, their products cost less by group than pooled.
    complete = complete or (layout.moments_suffice and len(leading) == len(predictors))
    return products, len(products if complete else leading)


def centred_first(products: Iterable[CentredInteraction]) -> list[Interaction]:
    """The pieces whose means must be known before some products can be formed."""
    pieces = (piece for product in products for piece in product)
    return list(dict.fromkeys(piece[:1] for piece in pieces if not isinstance(piece, str)))


def pieces_in(products: Iterable[CentredInteraction]) -> set[str]:
    return {p if isinstance(p, str) else p[0] for product in products for p in product}


def group_pieces(layout: Layout) -> list[str]:
    names = [piece for r in (*layout.params, *layout.all_random) for piece in r.between]
    return list(dict.fromkeys(names + [layout.outcomes[k].name for k in layout.among_groups]))


def read_rows(
    layout: Layout,
    columns: Columns,
    overall: Mapping[CentredInteraction, float] | None = None,
    complete: bool = False,
) -> SufficientStatistics:
    """Summarise the rows. `overall` fixes the grand means, as resampling must."""
    products, leading = moment_columns(layout, complete)
    groups, weights, first = columns.factors[0], columns.precisions, centred_first(products)
    known = Centres({}, overall or {}).including(
        first, (groups.means(columns.product(piece)) for piece in first), groups.sizes
    )
    readers = [functools.partial(known.product, product, columns) for product in products]
    moments = summarise(readers, leading, groups, weights)
    means = moments.means if weights is None else summarise(readers, 0, groups).means
    values = {name: columns.pieces[name].at(groups.example_row) for name in group_pieces(layout)}
    statistics = statistics_of(products, moments, means, groups.sizes, values, known)
    return (
        statistics if weights is None else replace(statistics, log_precisions=np.log(weights).sum())
    )


def statistics_of(
    products: Sequence[CentredInteraction],
    moments: Moments,
    means: Array,
    sizes: Array,
    group_values: Mapping[str, Array],
    known: Centres | None = None,
) -> SufficientStatistics:
    """`means` are the columns' unweighted group means; `known` are centres found earlier."""
    centres = (known or Centres()).including(products, means, sizes)
    places = {product: place for place, product in enumerate(products)}
    return SufficientStatistics(moments, places, sizes, centres, group_values)
