"""Parametric simulation of new outcomes from a fitted model, on its own rows and predictors."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from mlpath.arrays import Array
from mlpath.data.tables import plain
from mlpath.design.predictor import PredictionRows, centres_on, linear_predictor, with_values
from mlpath.design.record import Design
from mlpath.design.scenario import altered
from mlpath.errors import FormulaError
from mlpath.fitting.estimates import Estimates
from mlpath.formula.expressions import Lag
from mlpath.likelihood.correlated_errors import conditioning_sets
from mlpath.optimise.variances import matrix_root
from mlpath.specification.group_level import units_of
from mlpath.terms.columns import Columns, EncodedColumn


def simulate(design: Design, estimates: Estimates, rng: np.random.Generator) -> dict[str, Array]:
    """Each outcome by row, with new random effects and errors. Mediators and lags feed forward."""
    layout, groups = design.layout, design.rows.groups
    _require_columns(design)
    effects = {
        name: _draw(estimates.tau[rows, rows], len(level.sizes), rng)
        for (name, level), rows in zip(design.levels.items(), layout.space.factors, strict=True)
    }
    errors = _draw(estimates.psi, design.nobs, rng)
    if design.columns.precisions is not None:
        errors[layout.individual] /= np.sqrt(design.columns.precisions)
    for k, outcome in enumerate(layout.outcomes):
        if outcome.group_level:
            units = units_of(layout, k, design.columns)
            errors[k] = errors[k, units.example_row][units.codes]
        elif outcome.deviation:
            errors[k] -= groups.means(errors[k])[groups.codes]

    def draw(k: int, frame: PredictionRows, rows: Array | slice) -> Array:
        eta = linear_predictor(design, k, frame, estimates.gamma, effects)
        layout.outcomes[k].family.check_predictor(layout.outcomes[k].name, eta)
        return outcome_from(design, k, eta, errors[:, rows], estimates.psi)

    order, outcomes = design.graph.order, {}
    dynamic = [k for k in order if k in design.graph.dynamic]
    frame = PredictionRows.fitted(design)
    for k in order:
        if k not in dynamic:
            outcomes[layout.outcomes[k].name] = draw(k, frame, slice(None))
            frame = _frame_with(design, outcomes)
    if dynamic:
        outcomes |= {layout.outcomes[k].name: np.zeros(design.nobs) for k in dynamic}
        for rows in _waves(design.rows.earlier.values(), design.nobs):
            changes = _lag_values(design, outcomes, rows)
            for k in dynamic:
                name = layout.outcomes[k].name
                changes[name] = outcomes[name][rows] = draw(
                    k, altered(design, k, frame, rows, changes), rows
                )
    return outcomes


def outcome_from(design: Design, k: int, eta: Array, errors: Array, psi: Array) -> Array:
    """Equation k's (..., n) outcomes, from its linear predictor and every equation's errors.

    The (..., K, n) `errors` are N(0, Ψ). One that is not normal has a standard normal deviate.
    """
    layout, own = design.layout, errors[..., k, :]
    outcome = layout.outcomes[k]
    if (copula := outcome.family.copula) is None:
        return outcome.family.draw(eta, own)
    given = conditioning_sets([o.family for o in layout.outcomes], layout.space)[k]
    covariances = psi[..., given, k, None]
    slopes = np.linalg.solve(psi[..., given[:, None], given], covariances)
    shared = np.sum(slopes * errors[..., given, :], axis=-2)
    share = np.sum(slopes * covariances, axis=-2)
    mean = design.centres.overall[outcome.name,]
    return copula.draw(eta, shared, own - shared, share, mean)


def columns_with(design: Design, outcomes: Mapping[str, Array]) -> Columns:
    """A design's columns after its outcomes, and all that is made from them, are replaced."""
    sample, names = design.rows, set(outcomes)
    for name, values in {**outcomes, **_lag_values(design, outcomes, slice(None))}.items():
        sample = with_values(sample, name, values)
    moved = [
        piece
        for piece in design.layout.sources.keys() - names
        if names & (design.expression_of(piece).names | design.expression_of(piece).lagged)
    ]
    pieces = {
        **design.columns.pieces,
        **{name: EncodedColumn(values) for name, values in outcomes.items()},
    }
    if moved:
        pieces |= design.evaluate(sample, moved, fresh_statistics=True).pieces
    return replace(design.columns, pieces=pieces)


def as_table(design: Design, outcomes: Mapping[str, Array]) -> pd.DataFrame:
    """The user's data with new outcomes on the analysed rows."""
    sample = design.rows
    rows = np.arange(len(sample)) if sample.positions is None else sample.positions
    if design.sources is None:
        table = pd.DataFrame(
            {n: sample.values(v).array for n, v in sample.variables.items()}, sample.index[rows]
        )
        for grouping in sample.groupings.values():
            for name in grouping.labels.names:
                table[name] = grouping.labels.get_level_values(name)[grouping.codes]
        rows = np.arange(len(sample))
    else:
        table = design.sources.data.frame.copy(deep=False)
    for name, values in outcomes.items():
        labels = design.events.get(name)
        new = pd.Series(values if labels is None else pd.Index(labels)[values.astype(int)], rows)
        if len(rows) < len(table):
            old = plain(table[name].reset_index(drop=True)) if name in table else np.nan
            new = new.reindex(range(len(table))).where(np.isin(range(len(table)), rows), old)
        dtype = table[name].dtype if labels is not None and name in table else None
        if isinstance(dtype, pd.CategoricalDtype) or pd.api.types.is_bool_dtype(dtype):
            new = new.astype(dtype)
        table[name] = new.array
    return table


def _draw(cov: Array, count: int, rng: np.random.Generator) -> Array:
    scale = np.sqrt(np.maximum(np.diag(cov), 1e-300))
    root = scale[:, None] * matrix_root(cov / scale / scale[:, None])
    return root @ rng.standard_normal((len(cov), count))


def _frame_with(design: Design, outcomes: Mapping[str, Array]) -> PredictionRows:
    columns = columns_with(design, outcomes)
    centres = centres_on(design, design.layout.coefficients, columns)
    return replace(PredictionRows.fitted(design), columns=columns, centres=centres)


def _lag_values(
    design: Design, outcomes: Mapping[str, Array], rows: Array | slice
) -> dict[str, Array]:
    """Lags of new outcomes. One that reaches outside the analysed rows keeps its observed value."""
    sample, values = design.rows, {}
    for lag in {s for e in design.expressions.values() for s in e.walk() if isinstance(s, Lag)}:
        if not lag.initial and lag.column in outcomes:
            earlier, observed = (
                sample.earlier[lag.text][rows],
                sample.variables[lag.text].values.to_numpy(),
            )
            values[lag.text] = np.where(earlier >= 0, outcomes[lag.column][earlier], observed[rows])
    return values


def _waves(earlier: Iterable[Array], count: int) -> Iterator[Array]:
    """The rows in topological order: sets whose lags all come from earlier sets."""
    sources, waiting = np.array(list(earlier)), np.arange(count)
    done = np.append(np.zeros(count, dtype=bool), True)
    while len(waiting):
        ready = done[sources[:, waiting]].all(axis=0)
        yield waiting[ready]
        done[waiting[ready]], waiting = True, waiting[~ready]


def _require_columns(design: Design) -> None:
    system = design.specification.system
    for equation in system.equations:
        others = [
            f for other in system.equations for f in other.predictors if f != equation.outcome
        ]
        if not equation.outcome.bare and any(
            (f.names | f.lagged) & equation.explained for f in others
        ):
            raise FormulaError(
                f"A simulation gives '{equation.name}', but not the column that other terms read. "
                "Store the transformed outcome as a column, and write those terms in it: "
                "np.exp(log_m) in place of m, for instance."
            )
