"""The cluster bootstrap and the parametric bootstrap."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from mlpath.arrays import Array
from mlpath.data.grouping import Grouping
from mlpath.design.record import Design
from mlpath.errors import DataError, FormulaError
from mlpath.fitting import Fit, estimate
from mlpath.fitting.draws import Seed
from mlpath.fitting.estimates import Estimates
from mlpath.identification.outcomes import refuse_separation
from mlpath.inference.variance_intervals import variance_labels
from mlpath.prediction.simulation import columns_with, simulate
from mlpath.progress import Progress
from mlpath.specification import needs
from mlpath.terms.columns import Columns


def refit(fit: Fit, columns: Columns) -> Estimates | None:
    """The same model on other rows; None if they cannot support it or it does not converge."""
    options = fit.options.for_refit(quadrature=fit.nodes)
    try:
        design = fit.design.with_columns(columns)
        if not design.layout.gaussian:
            refuse_separation(design)
        estimates = estimate(design, options)
    except (DataError, np.linalg.LinAlgError):
        return None
    return estimates if estimates.converged else None


def replicates(count: int, seed: Seed, work: str) -> Iterator[np.random.Generator]:
    """One generator for each replicate, so that more replicates extend fewer."""
    if not isinstance(count, int | np.integer) or count < 2:
        raise FormulaError(f"The number of replicates must be at least 2, not {count!r}.")
    with Progress(work, count) as progress:
        for rng in np.random.default_rng(seed).spawn(count):
            yield rng
            progress.step()


def bootstrap(fit: Fit, count: int, kind: str, seed: Seed) -> list[Estimates]:
    """The replicates that could be fitted."""
    design = fit.design

    def simulated(rng: np.random.Generator) -> Columns:
        return columns_with(design, simulate(design, fit.estimates, rng))

    _ = design.rows  # Their absence is an error, not a failed replicate.
    draw = simulated if kind == "parametric" else _group_resampler(design)
    found = []
    for rng in replicates(count, seed, "Bootstrap"):
        with suppress(DataError):
            found.append(refit(fit, draw(rng)))
    return [estimates for estimates in found if estimates is not None]


def variance_replicates(found: Sequence[Estimates]) -> pd.DataFrame:
    """The free variances and correlations, with a row for each replicate."""
    table = found[0].table
    values = table.with_correlations(np.array([each.values for each in found]))
    columns = {label: values[:, place] for label, place in variance_labels(table).items()}
    return pd.DataFrame(columns).rename_axis(columns=["factor", "parameter"])


def percentiles(estimate: Array, draws: Array, alpha: float) -> Array:
    """(n, 5): estimates, standard errors, percentile limits and p-values, from (S, n) draws."""
    table = pd.DataFrame(draws)
    error, limits = table.std().to_numpy(), table.quantile([alpha / 2, 1 - alpha / 2]).to_numpy()
    beyond = np.minimum((draws <= 0).sum(axis=0), (draws >= 0).sum(axis=0))
    pvalue = np.minimum(2 * (beyond + 1) / (len(draws) + 1), 1)
    return np.column_stack([estimate, error, *limits, np.where(error > 0, pvalue, np.nan)])


def _group_resampler(design: Design) -> Callable[[np.random.Generator], Columns]:
    """Draws whole groups of the outermost factor; each copy of a group is a new group."""
    if design.clusters is None:
        raise needs.GROUP_BOOTSTRAP.refusal(needs.Need.CLUSTERS)
    columns = design.columns
    top = columns.factors[list(design.levels).index(design.clusters)]
    order, starts = np.argsort(top.codes, kind="stable"), np.cumsum(top.sizes) - top.sizes

    def draw(rng: np.random.Generator) -> Columns:
        chosen = rng.integers(len(top), size=len(top))
        sizes = top.sizes[chosen]
        copy = np.repeat(np.arange(len(top)), sizes)
        rows = order[np.arange(len(copy)) + (starts[chosen] - np.cumsum(sizes) + sizes)[copy]]
        factors = []
        for factor in columns.factors:
            codes = (
                copy if factor is top else pd.factorize(copy * len(factor) + factor.codes[rows])[0]
            )
            factors.append(Grouping(factor.name, codes, pd.RangeIndex(codes.max() + 1)))
        pieces = {name: piece.restricted(rows) for name, piece in columns.pieces.items()}
        return Columns(
            len(rows),
            pieces,
            factors,
            None if columns.precisions is None else columns.precisions[rows],
        )

    return draw
